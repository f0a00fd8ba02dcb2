/*
 * A striding RQ receiver that knows nothing of the model or of rcap, and so can check a card too.
 * It prints "ready", takes pktblast's UDP stream, checks every byte, and prints its totals.
 * It prints each error CQE's syndrome, and recovers as DPDK does.
 *
 *	-d		become user 65534, with no capability, after the set-up
 *	-T		take the frames from the host instead of copying them
 *	-F MISUSE	commit one of the misuses below, and then wait to be ended
 */
#include <endian.h>
#include <err.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "tests/tools/support/stream.h"

#define CHECK(condition) check((condition), #condition)

enum { LOG_QUEUES = 1, QUEUES = 1 << LOG_QUEUES, WQES = 4, LOG_STRIDE = 6, LOG_STRIDES = 9 };
enum { STRIDES = 1 << LOG_STRIDES, WQE_BYTES = STRIDES << LOG_STRIDE, BYTES = WQES * WQE_BYTES };
enum { TAG = 0x1234, SMALL_CQ = 7, NOBODY = 65534, LIFE_S = 120, STAMP_AGE_MAX_S = 60 };

enum misuse {
	NONE,
	EARLY_DOORBELL, /* posts before the move to RDY */
	SMALL_RING,
	VERBS_POST,
	EXTRA_WQE,
	EARLY_INDEX,
	EARLY_DEREGISTER,
	EARLY_UNMAP,
	HALF_ARMED, /* arms without the store to the UAR */
	MISUSES
};

static const char *const misuse_names[MISUSES] = {
	"none",	       "early-doorbell",   "small-cq",	  "verbs-post", "extra-wqe",
	"early-index", "early-deregister", "early-unmap", "half-armed",
};

struct queue {
	struct ibv_cq *cq;
	struct ibv_wq *wq;
	struct ibv_mr *mr;
	struct mlx5dv_cq ring;
	struct mlx5dv_rwq work;
	uint8_t *buffer;
	uint32_t posted, done, stride, cqes, events;
	uint64_t next_frame, last_ticks;
};

struct client {
	struct stream stream;
	enum misuse misuse;
	bool traps, drops_root;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_rwq_ind_table *table;
	struct ibv_qp *qp;
	struct ibv_flow *flow;
	struct mlx5dv_clock_info clock;
	struct queue queues[QUEUES];
	uint64_t packets, others, fillers;
};

static void check(bool holds, const char *text)
{
	if (!holds)
		errx(1, "%s failed (errno %d)", text, errno);
}

static void device_open(struct client *client)
{
	struct mlx5dv_context caps = { .comp_mask = MLX5DV_CONTEXT_MASK_STRIDING_RQ };
	struct ibv_device **list = ibv_get_device_list(NULL);

	CHECK(list && list[0] && mlx5dv_is_supported(list[0]));
	CHECK(client->context = ibv_open_device(list[0]));
	ibv_free_device_list(list);
	CHECK(!mlx5dv_query_device(client->context, &caps));
	CHECK(ibv_is_qpt_supported(caps.striding_rq_caps.supported_qpts, IBV_QPT_RAW_PACKET));
	CHECK(!mlx5dv_get_clock_info(client->context, &client->clock));
	CHECK(client->pd = ibv_alloc_pd(client->context));
	CHECK(client->channel = ibv_create_comp_channel(client->context));
}

static void doorbell_store(__be32 *record, uint32_t value)
{
	__atomic_store_n(record, htobe32(value), __ATOMIC_RELEASE);
}

static void wqe_post(struct queue *queue)
{
	uint32_t slot = queue->posted++ % WQES;
	struct mlx5_mprq_wqe *wqe = (struct mlx5_mprq_wqe *)queue->work.buf + slot;

	memset(&wqe->nseg, 0, sizeof(wqe->nseg));
	mlx5dv_set_data_seg(&wqe->dseg, WQE_BYTES, queue->mr->lkey,
			    (uintptr_t)queue->buffer + slot * WQE_BYTES);
	doorbell_store(queue->work.dbrec, queue->posted & 0xffff);
}

static void wqe_post_with_verbs(struct queue *queue)
{
	struct ibv_sge part = { (uintptr_t)queue->buffer, WQE_BYTES, queue->mr->lkey };
	struct ibv_recv_wr request = { .sg_list = &part, .num_sge = 1 }, *bad;

	CHECK(!ibv_post_wq_recv(queue->wq, &request, &bad));
}

static void queue_create(struct client *client, struct queue *queue)
{
	struct ibv_wq_init_attr attr = { .max_wr = WQES, .max_sge = 1, .pd = client->pd };
	struct mlx5dv_wq_init_attr striding = { MLX5DV_WQ_INIT_ATTR_MASK_STRIDING_RQ,
						{ LOG_STRIDE, LOG_STRIDES, 0 } };
	struct ibv_wq_attr ready = { .attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY };
	int cqes = client->misuse == SMALL_RING ? SMALL_CQ : WQES * STRIDES - 1;
	struct mlx5dv_obj view = { .cq.out = &queue->ring, .rwq.out = &queue->work };

	queue->buffer =
		mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(queue->mr = ibv_reg_mr(client->pd, queue->buffer, BYTES, IBV_ACCESS_LOCAL_WRITE));
	CHECK(queue->cq = ibv_create_cq(client->context, cqes, queue, client->channel, 0));
	view.cq.in = attr.cq = queue->cq;
	CHECK(view.rwq.in = queue->wq = mlx5dv_create_wq(client->context, &attr, &striding));
	CHECK(!mlx5dv_init_obj(&view, MLX5DV_OBJ_CQ | MLX5DV_OBJ_RWQ));
	CHECK(queue->work.stride == sizeof(struct mlx5_mprq_wqe) && queue->work.wqe_cnt == WQES);
	while (client->misuse == EARLY_DOORBELL && queue->posted < WQES)
		wqe_post(queue);
	CHECK(!ibv_modify_wq(queue->wq, &ready));
	if (client->misuse == VERBS_POST)
		wqe_post_with_verbs(queue);
	while (client->misuse != VERBS_POST && queue->posted < WQES)
		wqe_post(queue);
}

static void qp_create(struct client *client)
{
	struct ibv_wq *wqs[QUEUES];
	struct ibv_rwq_ind_table_init_attr table = { LOG_QUEUES, wqs, 0 };
	uint8_t key[40];
	struct ibv_qp_init_attr_ex attr = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.pd = client->pd,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, sizeof(key), key,
				  IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 |
					  IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP },
	};

	for (int i = 0; i < QUEUES; i++)
		wqs[i] = client->queues[i].wq;
	for (size_t i = 0; i < sizeof(key); i++)
		key[i] = i * 73 + 41;
	CHECK(attr.rwq_ind_tbl = client->table = ibv_create_rwq_ind_table(client->context, &table));
	CHECK(client->qp = ibv_create_qp_ex(client->context, &attr));
}

static struct ibv_flow *flow_create(const struct client *client)
{
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_ipv4 ip;
		struct ibv_flow_spec_tcp_udp udp;
		struct ibv_flow_spec_action_tag tag;
	} rule = {
		{ .size = sizeof(rule), .num_of_specs = 3, .port = 1 },
		{ .type = IBV_FLOW_SPEC_IPV4, .size = sizeof(rule.ip) },
		{ .type = IBV_FLOW_SPEC_UDP, .size = sizeof(rule.udp), .mask.dst_port = 0xffff },
		{ IBV_FLOW_SPEC_ACTION_TAG, sizeof(rule.tag), TAG },
	};

	rule.attr.flags = client->traps ? 0 : IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	rule.udp.val.dst_port = htobe16(client->stream.port);
	return ibv_create_flow(client->qp, &rule.attr);
}

static void packet_check(struct client *client, struct queue *queue, const struct mlx5_cqe64 *cqe)
{
	const uint8_t *data =
		queue->buffer + queue->done % WQES * WQE_BYTES + (queue->stride << LOG_STRIDE);
	uint64_t time_ns = mlx5dv_ts_to_ns(&client->clock, be64toh(cqe->timestamp)), n;
	unsigned length = be32toh(cqe->byte_cnt) & 0xffff;
	uint8_t expected[STREAM_FRAME_MAX];

	if (!stream_read_stamp(&client->stream, data, length, &n)) {
		client->others++;
		return;
	}
	CHECK(n >= queue->next_frame && n < client->stream.count);
	CHECK(stream_build_frame(&client->stream, n, expected) == length);
	CHECK(!memcmp(data, expected, length));
	CHECK((be32toh(cqe->sop_drop_qpn) & 0xffffff) == TAG);
	CHECK(llabs((int64_t)(time_ns / 1000000000) - time(NULL)) < STAMP_AGE_MAX_S);
	queue->next_frame = n + 1;
	client->packets++;
}

static struct mlx5_cqe64 *cqe_peek(const struct queue *queue)
{
	struct mlx5_cqe64 *cqe =
		(struct mlx5_cqe64 *)queue->ring.buf + (queue->cqes & (queue->ring.cqe_cnt - 1));
	uint8_t op_own = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE);

	if (op_own >> 4 == MLX5_CQE_INVALID ||
	    (op_own & 1) != !!(queue->cqes & queue->ring.cqe_cnt))
		return NULL;
	return cqe;
}

/* Returns whether it has stopped the queue. */
static bool error_print(const struct mlx5_cqe64 *cqe)
{
	uint8_t syndrome = ((const struct mlx5_err_cqe *)cqe)->syndrome;

	CHECK(cqe->op_own >> 4 == MLX5_CQE_RESP_ERR);
	printf("syndrome %u\n", syndrome);
	return syndrome == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR ||
	       syndrome == MLX5_CQE_SYNDROME_LOCAL_PROT_ERR ||
	       syndrome == MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
}

static void queue_recover(struct queue *queue)
{
	struct ibv_wq_attr state = { .attr_mask = IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE,
				     .wq_state = IBV_WQS_RESET,
				     .curr_wq_state = IBV_WQS_ERR };
	const struct mlx5_cqe64 *cqe;

	CHECK(!ibv_modify_wq(queue->wq, &state));
	for (queue->cqes++; (cqe = cqe_peek(queue)); queue->cqes++)
		error_print(cqe);
	doorbell_store(queue->ring.dbrec, queue->cqes & 0xffffff);
	state.curr_wq_state = IBV_WQS_RESET;
	state.wq_state = IBV_WQS_RDY;
	CHECK(!ibv_modify_wq(queue->wq, &state));
	queue->posted = queue->done = queue->stride = 0;
	while (queue->posted < WQES)
		wqe_post(queue);
	puts("recovered");
}

static void completion_check(struct client *client, struct queue *queue,
			     const struct mlx5_cqe64 *cqe)
{
	uint32_t count = be32toh(cqe->byte_cnt), strides = count >> 16 & 0x3fff,
		 length = count & 0xffff;

	CHECK(!(cqe->op_own & 0x0c));
	CHECK(be16toh(cqe->wqe_counter) == queue->stride);
	CHECK(be16toh(cqe->wqe_id) % WQES == queue->done % WQES);
	CHECK(be64toh(cqe->timestamp) >= queue->last_ticks);
	queue->last_ticks = be64toh(cqe->timestamp);
	if (count >> 31) {
		client->fillers++;
		return;
	}
	CHECK(strides && strides <= STRIDES);
	CHECK(length && length <= strides << LOG_STRIDE);
	packet_check(client, queue, cqe);
}

/* Handles one CQE, if there is one. */
static bool queue_poll(struct client *client, struct queue *queue)
{
	const struct mlx5_cqe64 *cqe = cqe_peek(queue);
	uint32_t count;

	if (!cqe)
		return false;
	if (cqe->op_own >> 4 == MLX5_CQE_RESP_SEND) {
		completion_check(client, queue, cqe);
	} else if (error_print(cqe)) {
		queue_recover(queue);
		return true;
	}
	count = be32toh(cqe->byte_cnt);
	doorbell_store(queue->ring.dbrec, ++queue->cqes & 0xffffff);
	queue->stride += count >> 16 & 0x3fff;
	CHECK(count >> 31 ? queue->stride == STRIDES : queue->stride <= STRIDES);
	if (queue->stride == STRIDES) {
		queue->stride = 0;
		queue->done++;
		wqe_post(queue);
	}
	return true;
}

static void queue_arm(const struct client *client, struct queue *queue)
{
	uint32_t record = (queue->events & 3) << 28 | (queue->cqes & 0xffffff);
	uint64_t *uar = (uint64_t *)((char *)queue->ring.cq_uar + MLX5_CQ_DOORBELL);

	doorbell_store(queue->ring.dbrec + 1, record);
	__atomic_thread_fence(__ATOMIC_SEQ_CST);
	if (client->misuse != HALF_ARMED)
		__atomic_store_n(uar, htobe64((uint64_t)record << 32 | queue->ring.cqn),
				 __ATOMIC_RELAXED);
}

/* It does not look again after arming, and has no timeout, so a lost event would hang it. */
static void event_wait(struct client *client)
{
	struct ibv_cq *cq;
	void *queue;

	for (int i = 0; i < QUEUES; i++)
		queue_arm(client, &client->queues[i]);
	CHECK(!ibv_get_cq_event(client->channel, &cq, &queue));
	ibv_ack_cq_events(cq, 1);
	((struct queue *)queue)->events++;
}

static void misuse_commit(struct client *client, struct queue *queue)
{
	if (client->misuse == EXTRA_WQE)
		wqe_post(queue);
	if (client->misuse == EARLY_INDEX)
		doorbell_store(queue->ring.dbrec, 1000);
	if (client->misuse == EARLY_DEREGISTER)
		CHECK(!ibv_dereg_mr(queue->mr));
	if (client->misuse == EARLY_UNMAP)
		CHECK(!munmap(queue->buffer, BYTES));
	queue_arm(client, queue);
}

static _Noreturn void async_events_print(const struct client *client)
{
	struct ibv_async_event event;

	for (;;) {
		CHECK(!ibv_get_async_event(client->context, &event));
		puts(ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
}

static void device_close(struct client *client)
{
	CHECK(!ibv_destroy_flow(client->flow) && !ibv_destroy_qp(client->qp));
	CHECK(!ibv_destroy_rwq_ind_table(client->table));
	for (struct queue *queue = client->queues; queue < client->queues + QUEUES; queue++) {
		CHECK(!ibv_destroy_wq(queue->wq) && !ibv_destroy_cq(queue->cq));
		CHECK(!ibv_dereg_mr(queue->mr) && !munmap(queue->buffer, BYTES));
	}
	CHECK(!ibv_destroy_comp_channel(client->channel) && !ibv_dealloc_pd(client->pd));
	CHECK(!ibv_close_device(client->context));
}

static enum misuse misuse_find(const char *name)
{
	for (enum misuse misuse = 0; misuse < MISUSES; misuse++)
		if (!strcmp(name, misuse_names[misuse]))
			return misuse;
	errx(2, "no such misuse: %s", name);
}

static void options_parse(struct client *client, int argc, char **argv)
{
	int option;

	stream_init(&client->stream);
	while ((option = getopt(argc, argv, STREAM_OPTIONS "dTF:")) != -1) {
		if (option == 'd')
			client->drops_root = true;
		else if (option == 'T')
			client->traps = true;
		else if (option == 'F')
			client->misuse = misuse_find(optarg);
		else if (!stream_set_option(&client->stream, option, optarg))
			errx(2, "usage: client " STREAM_USAGE " [-dT] [-F MISUSE]");
	}
}

int main(int argc, char **argv)
{
	static struct client client;

	options_parse(&client, argc, argv);
	setlinebuf(stdout);
	alarm(LIFE_S);
	device_open(&client);
	for (int i = 0; i < QUEUES; i++)
		queue_create(&client, &client.queues[i]);
	qp_create(&client);
	CHECK(client.flow = flow_create(&client));
	if (client.drops_root) {
		CHECK(!setgid(NOBODY) && !setuid(NOBODY));
		CHECK(!flow_create(&client) && errno == EPERM);
	}
	for (int i = 0; i < QUEUES && client.misuse; i++)
		misuse_commit(&client, &client.queues[i]);
	puts("ready");
	if (client.misuse)
		async_events_print(&client);
	while (client.packets < client.stream.count) {
		event_wait(&client);
		for (int i = 0; i < QUEUES; i++)
			while (queue_poll(&client, &client.queues[i]))
				;
	}
	printf("{\"packets\": %" PRIu64 ", \"others\": %" PRIu64 ", \"fillers\": %" PRIu64 "}\n",
	       client.packets, client.others, client.fillers);
	device_close(&client);
	return 0;
}
