/* Commands on completion channels, CQs, WQs, indirection tables and QPs. */
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/nicsim/verbs/events.h"
#include "tests/nicsim/verbs/verbs.h"

enum { LOG_STRIDING_WQE_BYTES = 5, LOG_WQE_BYTES_MIN = 4, LOG_WQE_BYTES_MAX = 9 };

/* MLX5_IB_CREATE_CQ_FLAGS_REAL_TIME_TS, of Linux 5.14. */
enum { CQ_REAL_TIME = 1 << 2 };

/* The plain create_cq and create_qp are the extended ones behind a response pointer. */
static void *extended_request(struct call *call)
{
	return call->in.data + (call->is_extended ? 0 : sizeof(uint64_t));
}

static void channel_release(struct object *object)
{
	close(((struct channel *)object)->fd);
}

int create_comp_channel(struct call *call)
{
	VIEW(out, ib_uverbs_create_comp_channel_resp, out);
	int ours, theirs = events_open(call->caller, &ours);
	struct channel *channel;
	struct stat status;

	if (theirs < 0)
		return refuse(call, -theirs, "no descriptor is free");
	fstat(ours, &status);
	channel = object_new(call->context, CHANNEL, sizeof(*channel));
	channel->object.release = channel_release;
	channel->fd = ours;
	channel->inode = status.st_ino;
	out->fd = theirs;
	return 0;
}

static struct channel *channel_find(const struct call *call, int fd)
{
	struct channel *channel = NULL;
	struct stat status;

	if (!caller_stat_fd(call->caller, fd, &status) || !S_ISFIFO(status.st_mode))
		return NULL;
	while ((channel = object_next(call->context, CHANNEL, channel)))
		if (channel->inode == status.st_ino)
			break;
	return channel;
}

/* As the driver's create_cq_user() does. */
static int compression_check(struct call *call, const struct mlx5_ib_create_cq *request)
{
	if (!request->cqe_comp_en)
		return 0;
	if (call->nic->switches[SW_NO_CQE_COMPRESSION])
		return refuse(call, EOPNOTSUPP, "the card has no CQE compression");
	if (request->cqe_comp_res_format != MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX)
		return refuse(call, EOPNOTSUPP, "only the format CSUM_STRIDX is modelled");
	if (call->nic->switches[SW_NO_STRIDE_INDEX])
		return refuse(call, EOPNOTSUPP, "the card's compressed CQEs have no stride index");
	return 0;
}

/* A thread's policy shows on each mapping that has none of its own, such as the program's text. */
static int node_preferred(int tid)
{
	static const char label[] = " prefer:";
	char line[64];
	const char *found = NULL;
	FILE *stream;

	snprintf(line, sizeof(line), "/proc/%d/numa_maps", tid);
	stream = fopen(line, "re");
	if (!stream)
		return -1;
	if (fgets(line, sizeof(line), stream))
		found = strstr(line, label);
	fclose(stream);
	return found ? (int)strtol(found + strlen(label), NULL, 10) : -1;
}

int create_cq(struct call *call)
{
	const struct ib_uverbs_ex_create_cq *in = extended_request(call);
	VIEW(request, mlx5_ib_create_cq, driver_in);
	VIEW(out, ib_uverbs_ex_create_cq_resp, out);
	VIEW(driver, mlx5_ib_create_cq_resp, driver_out);
	struct channel *channel = channel_find(call, in->comp_channel);
	uint32_t size = in->cqe + 1; /* libmlx5 passes a power of two, less one */
	struct cq *cq;
	int result;

	if (request->cqe_size != sizeof(struct cqe) || request->flags & ~CQ_REAL_TIME)
		return refuse(call, EOPNOTSUPP, "only 64-byte CQEs are modelled");
	result = compression_check(call, request);
	if (result)
		return result;
	if (in->cqe >= CQES_MAX || !powerof2(size))
		return refuse(call, EINVAL, "the size is above max_cqe");
	if (in->comp_vector >= sysconf(_SC_NPROCESSORS_ONLN))
		return refuse(call, EINVAL, "no such completion vector");
	if (in->comp_channel >= 0 && !channel)
		return refuse(call, EBADF, "no such completion channel");
	cq = object_new(call->context, CQ, sizeof(*cq));
	result = pin_ring(call, &cq->object, request->buf_addr, size * sizeof(struct cqe),
			  request->db_addr);
	if (result)
		return result;
	cq->channel = channel;
	cq->buffer = request->buf_addr;
	cq->cookie = in->user_handle;
	cq->size = size;
	cq->compresses = request->cqe_comp_en;
	cq->node = node_preferred(call->caller->tid);
	cq->ignores_overrun = call->is_extended && in->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
	cq->wants_real_time = request->flags & CQ_REAL_TIME;
	cq->wants_ticks = !cq->wants_real_time && call->is_extended &&
			  in->flags & IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;
	cq_start(cq);
	driver->cqn = cq->number;
	out->base.cq_handle = cq->object.handle;
	out->base.cqe = in->cqe;
	out->response_length = part_fit(&call->out, sizeof(*out));
	return 0;
}

int destroy_cq(struct call *call)
{
	VIEW(in, ib_uverbs_destroy_cq, in);
	VIEW(out, ib_uverbs_destroy_cq_resp, out);
	struct cq *cq = object_find(call->context, in->cq_handle, CQ);
	int result = destroy_check(call, in->cq_handle, CQ);

	if (result)
		return result;
	/* libibverbs blocks until this many are acknowledged, so only those read count. */
	if (cq->channel)
		out->comp_events_reported =
			cq->events - events_withdraw(cq->channel->fd, cq->cookie,
						     sizeof(struct ib_uverbs_comp_event_desc));
	out->async_events_reported =
		cq->async_events - events_withdraw(call->context->async_fd, cq->cookie,
						   sizeof(struct ib_uverbs_async_event_desc));
	object_destroy(&cq->object);
	return 0;
}

static int ring_check(struct call *call, const struct rq *rq)
{
	if (!rq->pd || !rq->cq)
		return refuse(call, EINVAL, "no such PD or CQ");
	if (rq->cq->wants_ticks && call->nic->switches[SW_NO_FREE_RUNNING])
		return refuse(call, EOPNOTSUPP, "the card has no free-running timestamps");
	if (!rq->wqe_count || !powerof2(rq->wqe_count) || rq->wqe_count > WQES_MAX)
		return refuse(call, EINVAL, "the number of WQEs is 0 or above max_qp_wr");
	if (rq->log_wqe_bytes < LOG_WQE_BYTES_MIN || rq->log_wqe_bytes > LOG_WQE_BYTES_MAX)
		return refuse(call, EINVAL, "the size of a WQE is out of range");
	return 0;
}

/* Gives a new WQ or QP the queue that `rq` describes. On refusal, destroys the object. */
static int ring_start(struct call *call, struct object *object, struct rq *rq)
{
	int result = pin_ring(call, object, rq->buffer, rq->wqe_count << rq->log_wqe_bytes,
			      rq->doorbell);

	if (result)
		return result;
	object_use(object, object_find(call->context, rq->pd->handle, PD));
	object_use(object, &rq->cq->object);
	rq->context = call->context;
	rq_start(rq);
	return 0;
}

static int strides_read(struct call *call, struct rq *rq)
{
	VIEW(request, mlx5_ib_create_wq, driver_in);
	uint32_t log_bytes = request->single_stride_log_num_of_bytes;
	uint32_t log_strides = request->single_wqe_log_num_of_strides;

	if (!(request->comp_mask & MLX5_IB_CREATE_WQ_STRIDING_RQ))
		return 0;
	if (call->nic->switches[SW_NO_STRIDING])
		return refuse(call, EOPNOTSUPP, "the card has no striding RQ");
	if (log_bytes < call->nic->switches[SW_LOG_STRIDE_MIN] ||
	    log_bytes > LOG_STRIDE_BYTES_MAX || log_strides < LOG_STRIDES_MIN ||
	    log_strides > LOG_STRIDES_MAX)
		return refuse(call, EINVAL, "the size or number of strides is out of range");
	if (rq->log_wqe_bytes != LOG_STRIDING_WQE_BYTES)
		return refuse(call, EOPNOTSUPP, "only striding WQEs of one segment are modelled");
	rq->log_stride_bytes = log_bytes;
	rq->strides = 1u << log_strides;
	return 0;
}

static void wq_release(struct object *object)
{
	rq_stop(&((struct wq *)object)->rq);
}

int create_wq(struct call *call)
{
	VIEW(in, ib_uverbs_ex_create_wq, in);
	VIEW(request, mlx5_ib_create_wq, driver_in);
	VIEW(out, ib_uverbs_ex_create_wq_resp, out);
	struct rq rq = { .pd = object_find(call->context, in->pd_handle, PD),
			 .cq = object_find(call->context, in->cq_handle, CQ),
			 .buffer = request->buf_addr,
			 .doorbell = request->db_addr,
			 .cookie = in->user_handle,
			 .user_index = request->user_index,
			 .wqe_count = request->rq_wqe_count,
			 .log_wqe_bytes = request->rq_wqe_shift,
			 .pads_end = in->create_flags & IBV_WQ_FLAGS_PCI_WRITE_END_PADDING };
	struct wq *wq;
	int result;

	if (in->create_flags & IBV_WQ_FLAGS_DELAY_DROP &&
	    !caller_is_capable(call->caller, CAP_SYS_RAWIO))
		return refuse(call, EPERM, "delay drop needs CAP_SYS_RAWIO");
	if (in->create_flags & ~IBV_WQ_FLAGS_PCI_WRITE_END_PADDING || request->flags ||
	    request->two_byte_shift_en)
		return refuse(call, EOPNOTSUPP,
			      "WQ flags other than end padding, and the two-byte shift, are not "
			      "modelled");
	if (rq.pads_end && call->nic->switches[SW_NO_END_PADDING])
		return refuse(call, EOPNOTSUPP, "the card has no end padding");
	result = ring_check(call, &rq);
	if (!result)
		result = strides_read(call, &rq);
	if (result)
		return result;
	wq = object_new(call->context, WQ, sizeof(*wq));
	wq->rq = rq;
	result = ring_start(call, &wq->object, &wq->rq);
	if (result)
		return result;
	wq->object.release = wq_release;
	out->wq_handle = wq->object.handle;
	out->wqn = wq->rq.number;
	out->max_wr = in->max_wr;
	out->max_sge = in->max_sge;
	out->response_length = sizeof(*out);
	return 0;
}

static int state_change(struct call *call, struct rq *rq, enum rq_state state)
{
	return rq_set_state(rq, state) ? 0 : refuse(call, EINVAL, "no such state transition");
}

int modify_wq(struct call *call)
{
	static const enum rq_state states[] = {
		[IBV_WQS_RESET] = RQ_RESET, [IBV_WQS_RDY] = RQ_READY, [IBV_WQS_ERR] = RQ_ERROR
	};
	VIEW(in, ib_uverbs_ex_modify_wq, in);
	struct wq *wq = object_find(call->context, in->wq_handle, WQ);
	bool names_current = in->attr_mask & IBV_WQ_ATTR_CURR_STATE;
	int result;

	if (in->attr_mask & IBV_WQ_ATTR_FLAGS)
		return refuse(call, EOPNOTSUPP, "WQ flags are not modelled");
	if (!wq || !(in->attr_mask & IBV_WQ_ATTR_STATE) || in->wq_state >= COUNT_OF(states) ||
	    (names_current && in->curr_wq_state >= COUNT_OF(states)))
		return refuse(call, EINVAL, "no such WQ or state");
	/* The driver's mlx5_ib_modify_wq() gives firmware the old state as well as the new. */
	if ((names_current ? states[in->curr_wq_state] : wq->last_set) != wq->rq.state)
		return refuse(call, EINVAL, "the queue is not in the state that it is to leave");
	result = state_change(call, &wq->rq, states[in->wq_state]);
	if (!result)
		wq->last_set = wq->rq.state;
	return result;
}

int destroy_wq(struct call *call)
{
	VIEW(in, ib_uverbs_ex_destroy_wq, in);
	VIEW(out, ib_uverbs_ex_destroy_wq_resp, out);
	struct wq *wq = object_find(call->context, in->wq_handle, WQ);
	int result = destroy_check(call, in->wq_handle, WQ);

	if (result)
		return result;
	out->events_reported =
		wq->rq.async_events - events_withdraw(call->context->async_fd, wq->rq.cookie,
						      sizeof(struct ib_uverbs_async_event_desc));
	out->response_length = sizeof(*out);
	object_destroy(&wq->object);
	return 0;
}

int create_rwq_ind_table(struct call *call)
{
	VIEW(in, ib_uverbs_ex_create_rwq_ind_table, in);
	VIEW(out, ib_uverbs_ex_create_rwq_ind_table_resp, out);
	struct object *table;

	if (in->log_ind_tbl_size > LOG_TABLE_MAX)
		return refuse(call, EINVAL, "the table is above max_rwq_indirection_table_size");
	table = object_new(call->context, TABLE, sizeof(*table));
	for (unsigned i = 0; i < 1u << in->log_ind_tbl_size; i++) {
		struct object *wq = object_find(call->context, in->wq_handles[i], WQ);

		if (!wq) {
			object_destroy(table);
			return refuse(call, EINVAL, "no such WQ");
		}
		object_use(table, wq);
	}
	out->ind_tbl_handle = table->handle;
	out->ind_tbl_num = ++call->nic->last_number;
	out->response_length = sizeof(*out);
	return 0;
}

int destroy_rwq_ind_table(struct call *call)
{
	VIEW(in, ib_uverbs_ex_destroy_rwq_ind_table, in);

	return destroy(call, in->ind_tbl_handle, TABLE);
}

static int rss_qp_new(struct call *call, const struct ib_uverbs_ex_create_qp *in, struct qp **made)
{
	VIEW(request, mlx5_ib_create_qp_rss, driver_in);
	struct object *table = object_find(call->context, in->rwq_ind_tbl_handle, TABLE);
	struct object *pd = object_find(call->context, in->pd_handle, PD);
	uint64_t fields = request->rx_hash_fields_mask & ~(uint64_t)MLX5_RX_HASH_INNER;
	bool inner = fields != request->rx_hash_fields_mask;
	struct qp *qp;

	if (!pd || !table)
		return refuse(call, EINVAL, "no such PD or indirection table");
	if (in->max_recv_wr || in->max_recv_sge || in->max_send_wr)
		return refuse(call, EINVAL, "an RSS QP has no queues of its own");
	if (request->flags & ~MLX5_QP_FLAG_TUNNEL_OFFLOADS)
		return refuse(call, EOPNOTSUPP, "no flag but TUNNEL_OFFLOADS is modelled");
	if (request->flags && !call->nic->switches[SW_TUNNEL_OFFLOADS])
		return refuse(call, EOPNOTSUPP, "the card parses no tunnels");
	if (inner && !request->flags)
		return refuse(call, EOPNOTSUPP, "inner RSS needs TUNNEL_OFFLOADS");
	if (request->rx_hash_function != MLX5_RX_HASH_FUNC_TOEPLITZ ||
	    fields & ~(uint64_t)(HASH_IPV4 | HASH_IPV6 | HASH_TCP | HASH_UDP))
		return refuse(call, EOPNOTSUPP,
			      "only Toeplitz on addresses and ports is supported");
	if (request->rx_key_len != RSS_KEY_BYTES)
		return refuse(call, EINVAL, "the key must have 40 bytes");
	if (!fields && table->use_count > 1)
		return refuse(call, EINVAL,
			      "with no fields to hash, the table must have one entry");
	if ((fields & HASH_IPV4 && fields & HASH_IPV6) || (fields & HASH_TCP && fields & HASH_UDP))
		return refuse(call, EINVAL, "one QP hashes one IP version and one transport");
	*made = qp = object_new(call->context, QP, sizeof(*qp));
	object_use(&qp->object, pd);
	object_use(&qp->object, table);
	qp->table = table;
	qp->hash_fields = fields;
	qp->hashes_inner = inner;
	qp_set_key(qp, request->rx_hash_key);
	return 0;
}

static void plain_qp_release(struct object *object)
{
	rq_stop(&((struct qp *)object)->rq);
}

static int plain_qp_new(struct call *call, const struct ib_uverbs_ex_create_qp *in,
			struct qp **made)
{
	VIEW(request, mlx5_ib_create_qp, driver_in);
	struct rq rq = { .pd = object_find(call->context, in->pd_handle, PD),
			 .cq = object_find(call->context, in->recv_cq_handle, CQ),
			 .buffer = request->buf_addr,
			 .doorbell = request->db_addr,
			 .user_index = request->uidx,
			 .wqe_count = request->rq_wqe_count,
			 .log_wqe_bytes = request->rq_wqe_shift };
	int result = ring_check(call, &rq);
	struct qp *qp;

	if (result)
		return result;
	qp = object_new(call->context, QP, sizeof(*qp));
	qp->rq = rq;
	result = ring_start(call, &qp->object, &qp->rq);
	if (result)
		return result;
	qp->object.release = plain_qp_release;
	*made = qp;
	return 0;
}

int create_qp(struct call *call)
{
	const struct ib_uverbs_ex_create_qp *in = extended_request(call);
	VIEW(out, ib_uverbs_ex_create_qp_resp, out);
	struct qp *qp;
	int result;

	if (in->qp_type != IBV_QPT_RAW_PACKET)
		return refuse(call, EOPNOTSUPP, "only raw packet QPs are modelled");
	result = require_net_raw(call);
	if (result)
		return result;
	if (call->nic->switches[SW_NO_RAW_QP])
		return refuse(call, EOPNOTSUPP, "the device has no raw packet QPs");
	if (call->nic->switches[SW_INFINIBAND])
		return refuse(call, EINVAL,
			      "firmware refuses a raw packet QP on an InfiniBand port");
	if (in->is_srq || in->create_flags)
		return refuse(call, EOPNOTSUPP, "SRQs and QP flags are not modelled");
	if (in->comp_mask & IB_UVERBS_CREATE_QP_MASK_IND_TABLE)
		result = rss_qp_new(call, in, &qp);
	else
		result = plain_qp_new(call, in, &qp);
	if (result)
		return result;
	out->base = (struct ib_uverbs_create_qp_resp){
		.qp_handle = qp->object.handle,
		.qpn = qp->rq.number,
		.max_send_wr = in->max_send_wr,
		.max_send_sge = in->max_send_sge,
		.max_recv_wr = in->max_recv_wr,
		.max_recv_sge = in->max_recv_sge,
		.max_inline_data = in->max_inline_data,
	};
	out->response_length = part_fit(&call->out, sizeof(*out));
	return 0;
}

int modify_qp(struct call *call)
{
	VIEW(in, ib_uverbs_modify_qp, in);
	struct qp *qp = object_find(call->context, in->qp_handle, QP);

	if (!qp)
		return refuse(call, EINVAL, "no such QP");
	if (qp->table)
		return refuse(call, ENOSYS, "an RSS QP has no state");
	if (!(in->attr_mask & IBV_QP_STATE))
		return 0;
	if (in->qp_state == IBV_QPS_RESET)
		return state_change(call, &qp->rq, RQ_RESET);
	/* The queue of a raw packet QP receives from INIT on. */
	return state_change(call, &qp->rq, in->qp_state == IBV_QPS_ERR ? RQ_ERROR : RQ_READY);
}

int destroy_qp(struct call *call)
{
	VIEW(in, ib_uverbs_destroy_qp, in);

	return destroy(call, in->qp_handle, QP);
}
