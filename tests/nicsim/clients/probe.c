/*
 * Makes the verbs calls that a test asks for, a line each, and answers with a line of JSON. It
 * posts, arms and polls through libmlx5, so the library itself judges the model's CQEs.
 *
 *	probe [-d DEVICE] [-p PORT] [-w]	-w asks for wall-clock stamps instead of ticks
 *
 *	qp FIELDS			an RSS QP over one new WQ; FIELDS are IBV_RX_HASH_ bits
 *	flow QP TYPE PRIORITY FLAGS COUNTED SPECS HEX
 *	unflow FLOW			QPs and flows are numbered as they are made
 *	unqp QP
 *	count				the one flow counter's packets and bytes
 *	pin BYTES			registers that much more memory
 *	poll				the frames received since the last poll
 *	arm, event			arms the CQ; waits for its event
 *	clock				the adapter's time of day
 *	port N				its state, link layer and number of GIDs
 *	async				the events since the last such command
 *	restart QP FAILED		takes its WQ through RESET to RDY, and posts again;
 *					with FAILED, it says that the WQ is in ERR
 *	unwq QP				destroys its table and WQ, after unqp
 *	close
 *
 * The answer is 0 or an errno unless the command has a result.
 */
#include <err.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { QPS_MAX = 8, FLOWS_MAX = 16384, WQES = 64, WQE_BYTES = 9216, SPEC_BYTES_MAX = 1024 };
enum { NUMBERS_MAX = 6, CQE_RSS_HASH = 12, CQE_BYTES = 64 };

struct probe {
	const char *device_name; /* NULL for the first */
	unsigned port;
	uint64_t stamp_flag;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq_ex *cq;
	struct ibv_counters *counters;
	struct ibv_qp *qps[QPS_MAX];
	struct ibv_rwq_ind_table *tables[QPS_MAX];
	struct ibv_wq *wqs[QPS_MAX];
	struct ibv_mr *mrs[QPS_MAX];
	struct ibv_flow *flows[FLOWS_MAX];
	unsigned qp_count, flow_count, cqes;
};

/* The key of Microsoft's RSS verification suite. */
static uint8_t key[40] = { 0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
			   0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
			   0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
			   0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa };

static void *need(void *made, const char *what)
{
	if (!made)
		err(1, "cannot %s", what);
	return made;
}

static void probe_open(struct probe *probe)
{
	struct ibv_device **list = need(ibv_get_device_list(NULL), "list devices");
	struct ibv_cq_init_attr_ex attr = { .cqe = QPS_MAX * WQES,
					    .wc_flags = IBV_WC_EX_WITH_BYTE_LEN |
							IBV_WC_EX_WITH_FLOW_TAG |
							probe->stamp_flag };
	struct ibv_device **at = list;

	while (*at && probe->device_name &&
	       strcmp(ibv_get_device_name(*at), probe->device_name) != 0)
		at++;
	probe->context = need(ibv_open_device(need(*at, "find a device")), "open the device");
	ibv_free_device_list(list);
	probe->pd = need(ibv_alloc_pd(probe->context), "make a PD");
	attr.channel = probe->channel = need(ibv_create_comp_channel(probe->context), "get events");
	probe->cq = need(ibv_create_cq_ex(probe->context, &attr), "make a CQ");
	probe->counters =
		need(ibv_create_counters(probe->context, &(struct ibv_counters_init_attr){ 0 }),
		     "count");
	for (unsigned i = 0; i < 2; i++) {
		struct ibv_counter_attach_attr point = { i ? IBV_COUNTER_BYTES
							   : IBV_COUNTER_PACKETS,
							 i, 0 };

		if (ibv_attach_counters_point_flow(probe->counters, &point, NULL))
			errx(1, "cannot attach a counter");
	}
}

static struct ibv_mr *memory_register(const struct probe *probe, size_t bytes)
{
	void *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return ibv_reg_mr(probe->pd, memory, bytes, IBV_ACCESS_LOCAL_WRITE);
}

static int wq_move(struct ibv_wq *wq, enum ibv_wq_state state)
{
	return ibv_modify_wq(
		wq, &(struct ibv_wq_attr){ .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state });
}

static int wq_start(const struct probe *probe, unsigned number)
{
	const struct ibv_mr *mr = probe->mrs[number];
	int code = wq_move(probe->wqs[number], IBV_WQS_RDY);

	for (unsigned i = 0; i < WQES && !code; i++) {
		struct ibv_sge part = { (uintptr_t)mr->addr + i * WQE_BYTES, WQE_BYTES, mr->lkey };
		struct ibv_recv_wr request = { number * WQES + i, NULL, &part, 1 }, *bad;

		code = ibv_post_wq_recv(probe->wqs[number], &request, &bad);
	}
	return code;
}

static int wq_restart(const struct probe *probe, unsigned number, bool has_failed)
{
	struct ibv_wq_attr attr = {
		.attr_mask = IBV_WQ_ATTR_STATE | (has_failed ? IBV_WQ_ATTR_CURR_STATE : 0),
		.wq_state = IBV_WQS_RESET,
		.curr_wq_state = IBV_WQS_ERR,
	};
	int code = ibv_modify_wq(probe->wqs[number], &attr);

	return code ? code : wq_start(probe, number);
}

static int wq_destroy(const struct probe *probe, unsigned number)
{
	int code = ibv_destroy_rwq_ind_table(probe->tables[number]);

	return code ? code : ibv_destroy_wq(probe->wqs[number]);
}

static struct ibv_wq *wq_create(struct probe *probe)
{
	struct ibv_wq_init_attr attr = {
		.max_wr = WQES, .max_sge = 1, .pd = probe->pd, .cq = ibv_cq_ex_to_cq(probe->cq)
	};
	struct ibv_wq *wq = ibv_create_wq(probe->context, &attr);

	if (!wq)
		return NULL;
	probe->wqs[probe->qp_count] = wq;
	probe->mrs[probe->qp_count] =
		need(memory_register(probe, WQES * WQE_BYTES), "register memory");
	if (wq_start(probe, probe->qp_count))
		errx(1, "cannot start a WQ");
	return wq;
}

static int qp_add(struct probe *probe, uint64_t fields)
{
	struct ibv_wq *wq = wq_create(probe);
	struct ibv_rwq_ind_table_init_attr table = { .ind_tbl = &wq };
	struct ibv_qp_init_attr_ex attr = { .qp_type = IBV_QPT_RAW_PACKET, .pd = probe->pd };

	if (!wq)
		return errno;
	attr.comp_mask =
		IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH;
	attr.rx_hash_conf =
		(struct ibv_rx_hash_conf){ IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key, fields };
	attr.rwq_ind_tbl = need(ibv_create_rwq_ind_table(probe->context, &table), "make a table");
	probe->tables[probe->qp_count] = attr.rwq_ind_tbl;
	probe->qps[probe->qp_count] = ibv_create_qp_ex(probe->context, &attr);
	if (!probe->qps[probe->qp_count])
		return errno;
	probe->qp_count++;
	return 0;
}

static int flow_add(struct probe *probe, const uint64_t *numbers, const char *hex)
{
	struct ibv_flow_spec_counter_action count = { IBV_FLOW_SPEC_ACTION_COUNT, sizeof(count),
						      probe->counters };
	struct {
		struct ibv_flow_attr attr;
		uint8_t specs[SPEC_BYTES_MAX + sizeof(count)];
	} rule = { .attr = { .type = numbers[1],
			     .priority = numbers[2],
			     .flags = numbers[3],
			     .num_of_specs = numbers[4] + numbers[5],
			     .port = probe->port } };
	size_t bytes = 0;

	for (; bytes < SPEC_BYTES_MAX && hex[0] && hex[1]; hex += 2)
		rule.specs[bytes++] = strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	memcpy(rule.specs + bytes, &count, sizeof(count));
	probe->flows[probe->flow_count] = ibv_create_flow(probe->qps[numbers[0]], &rule.attr);
	if (!probe->flows[probe->flow_count])
		return errno;
	probe->flow_count++;
	return 0;
}

static uint64_t ticks_to_ns(const struct probe *probe, uint64_t ticks)
{
	struct mlx5dv_clock_info clock;

	while (mlx5dv_get_clock_info(probe->context, &clock) == EBUSY)
		;
	return mlx5dv_ts_to_ns(&clock, ticks);
}

/* No verb reads the hash. Nothing is posted twice, so the ring never wraps. */
static uint32_t hash_read(const struct probe *probe, const struct mlx5dv_cq *ring)
{
	uint32_t hash;

	memcpy(&hash, (char *)ring->buf + probe->cqes * CQE_BYTES + CQE_RSS_HASH, sizeof(hash));
	return be32toh(hash);
}

static void frames_print(struct probe *probe)
{
	struct ibv_cq_ex *cq = probe->cq;
	struct mlx5dv_cq ring = { 0 };
	struct mlx5dv_obj view = { .cq = { ibv_cq_ex_to_cq(cq), &ring } };
	const char *comma = "";

	mlx5dv_init_obj(&view, MLX5DV_OBJ_CQ);
	putchar('[');
	for (; !ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }); probe->cqes++) {
		const uint8_t *data = probe->mrs[cq->wr_id / WQES]->addr;
		uint64_t stamp = probe->stamp_flag == IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
					 ? ibv_wc_read_completion_ts(cq)
					 : ibv_wc_read_completion_wallclock_ns(cq);

		if (cq->status)
			errx(1, "%s", ibv_wc_status_str(cq->status));
		printf("%s{\"qp\": %" PRIu64 ", \"tag\": %u, \"hash\": %u, \"time_ns\": %" PRIu64
		       ", \"stamp\": %" PRIu64 ", \"data\": \"",
		       comma, cq->wr_id / WQES, ibv_wc_read_flow_tag(cq), hash_read(probe, &ring),
		       ticks_to_ns(probe, stamp), stamp);
		for (uint32_t i = 0; i < ibv_wc_read_byte_len(cq); i++)
			printf("%02x", data[cq->wr_id % WQES * WQE_BYTES + i]);
		printf("\"}");
		comma = ", ";
		ibv_end_poll(cq);
	}
	puts("]");
}

static void counters_print(const struct probe *probe)
{
	uint64_t values[2];
	int code = ibv_read_counters(probe->counters, values, 2, 0);

	if (code)
		printf("%d\n", code);
	else
		printf("[%" PRIu64 ", %" PRIu64 "]\n", values[0], values[1]);
}

static void clock_print(const struct probe *probe)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	if (ibv_query_rt_values_ex(probe->context, &values))
		errx(1, "cannot read the clock");
	printf("%" PRIu64 "\n", ticks_to_ns(probe, values.raw_clock.tv_nsec));
}

static void port_print(const struct probe *probe, unsigned number)
{
	struct ibv_port_attr port = { 0 };
	int code = ibv_query_port(probe->context, number, &port);

	if (code)
		printf("%d\n", code);
	else
		printf("[%d, %d, %d]\n", port.state, port.link_layer, port.gid_tbl_len);
}

static void async_events_print(const struct probe *probe)
{
	struct pollfd source = { .fd = probe->context->async_fd, .events = POLLIN };
	struct ibv_async_event event;
	const char *comma = "";

	putchar('[');
	while (poll(&source, 1, 0) > 0 && !ibv_get_async_event(probe->context, &event)) {
		printf("%s\"%s\"", comma, ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
		comma = ", ";
	}
	puts("]");
}

static int event_take(const struct probe *probe)
{
	struct ibv_cq *cq;
	void *cookie;

	if (ibv_get_cq_event(probe->channel, &cq, &cookie))
		return errno;
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static int call_make(struct probe *probe, const char *name, const uint64_t *numbers,
		     const char *hex)
{
	if (!strcmp(name, "qp") && probe->qp_count < QPS_MAX)
		return qp_add(probe, numbers[0]);
	if (!strcmp(name, "flow") && numbers[0] < probe->qp_count && probe->flow_count < FLOWS_MAX)
		return flow_add(probe, numbers, hex ? hex : "");
	if (!strcmp(name, "unflow") && numbers[0] < probe->flow_count)
		return ibv_destroy_flow(probe->flows[numbers[0]]);
	if (!strcmp(name, "unqp") && numbers[0] < probe->qp_count)
		return ibv_destroy_qp(probe->qps[numbers[0]]);
	if (!strcmp(name, "unwq") && numbers[0] < probe->qp_count)
		return wq_destroy(probe, numbers[0]);
	if (!strcmp(name, "restart") && numbers[0] < probe->qp_count)
		return wq_restart(probe, numbers[0], numbers[1]);
	if (!strcmp(name, "pin"))
		return memory_register(probe, numbers[0]) ? 0 : errno;
	if (!strcmp(name, "arm"))
		return ibv_req_notify_cq(ibv_cq_ex_to_cq(probe->cq), 0);
	if (!strcmp(name, "event"))
		return event_take(probe);
	if (!strcmp(name, "close"))
		return ibv_close_device(probe->context);
	errx(2, "bad command: %s", name);
}

static void options_parse(struct probe *probe, int argc, char **argv)
{
	int option;

	probe->port = 1;
	probe->stamp_flag = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
	while ((option = getopt(argc, argv, "d:p:w")) != -1) {
		if (option == 'd')
			probe->device_name = optarg;
		else if (option == 'p')
			probe->port = strtoul(optarg, NULL, 10);
		else if (option == 'w')
			probe->stamp_flag = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
		else
			errx(2, "usage: probe [-d DEVICE] [-p PORT] [-w]");
	}
}

int main(int argc, char **argv)
{
	static struct probe probe;
	char line[4 * SPEC_BYTES_MAX];

	options_parse(&probe, argc, argv);
	setlinebuf(stdout);
	probe_open(&probe);
	while (fgets(line, sizeof(line), stdin)) {
		const char *name = need(strtok(line, " \n"), "read a command"), *word;
		uint64_t numbers[NUMBERS_MAX] = { 0 };

		for (int i = 0; i < NUMBERS_MAX && (word = strtok(NULL, " \n")); i++)
			numbers[i] = strtoull(word, NULL, 10);
		if (!strcmp(name, "poll"))
			frames_print(&probe);
		else if (!strcmp(name, "count"))
			counters_print(&probe);
		else if (!strcmp(name, "clock"))
			clock_print(&probe);
		else if (!strcmp(name, "port"))
			port_print(&probe, numbers[0]);
		else if (!strcmp(name, "async"))
			async_events_print(&probe);
		else
			printf("%d\n", call_make(&probe, name, numbers, strtok(NULL, " \n")));
	}
	return 0;
}
