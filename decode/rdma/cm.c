/*
 * The connection manager's messages, laid out as in Linux's ibta_vol1_c12.h. Each starts with its
 * sender's ID and, but for a REQ, the receiver's. A header-only capture cuts off the later fields.
 */
#include "base/bytes.h"
#include "decode/rdma/state.h"

enum {
	IDS_BYTES = 8,
	REQ_SERVICE = 8,
	REQ_QP = 32,
	REQ_MTU = 50,
	REP_QP = 12,
	REP_EE_CONTEXT = 16,
	REJ_REASON = 10,
	DREQ_REMOTE_QP = 8,
	/* Bytes 0 to 4 of a service ID that ends in an IP protocol and a port. */
	IP_SERVICE_PREFIX = 1,
	REQUESTS_COUNTED = 7,
};

static uint32_t qp_at(const struct slice *message, uint32_t offset)
{
	return slice_check(message, offset + 4) ? QP_UNKNOWN
						: load_be32(message->data + offset) >> 8;
}

static void read_request(struct rdma_half *half, struct rdma_half *peer,
			 const struct slice *message)
{
	const uint8_t *data = message->data;
	unsigned mtu_code = slice_check(message, REQ_MTU + 1) ? 0 : data[REQ_MTU] >> 4;

	if (!slice_check(message, REQ_SERVICE + 8) && !load_be32(data + REQ_SERVICE) &&
	    data[REQ_SERVICE + 4] == IP_SERVICE_PREFIX)
		half->roce.service_port = load_be16(data + REQ_SERVICE + 6);
	if (mtu_code >= 1 && mtu_code <= 5)
		half->roce.mtu = peer->roce.mtu = (uint16_t)(128 << mtu_code);
}

static struct rdma_half *follow_request(struct rdma *rdma, struct rdma_half *half,
					const struct half_key *hosts, const struct slice *message)
{
	uint32_t qp = qp_at(message, REQ_QP);

	if (!half || half->state > STATE_ESTABLISHED) {
		if (!(half = half_add_pair(rdma, hosts)))
			return NULL;
		read_request(half, &rdma->halves[half->peer], message);
		if (qp != QP_UNKNOWN)
			half_name(rdma, &rdma->halves[half->peer], qp);
		half_set_state(rdma, half, STATE_CONNECTING, 0);
		half->sequence.waiting_ns = rdma->now_ns;
	}
	half->roce.cm_requests += half->roce.cm_requests < REQUESTS_COUNTED;
	return half;
}

/* An XRC target leaves the QP's field at 0, and uses the next (Linux cm.c:cm_format_rep). */
static uint32_t replying_qp(const struct slice *message)
{
	uint32_t qp = qp_at(message, REP_QP);

	return qp ? qp : qp_at(message, REP_EE_CONTEXT);
}

/* A QP that was cut off is entered as unknown, for the first packet to it to fill in. */
static void follow_reply(struct rdma *rdma, struct rdma_half *half, const struct slice *message)
{
	struct rdma_half *peer = half_at(rdma, half->peer);

	if (!peer || half->state > STATE_CONNECTING)
		return;
	half_name(rdma, peer, replying_qp(message));
	if (half->key.to == QP_UNKNOWN)
		half_name(rdma, half, QP_UNKNOWN);
	half_set_state(rdma, half, STATE_ESTABLISHED, 0);
}

static struct rdma_half *find_half(struct rdma *rdma, const struct half_key *hosts,
				   const struct roce *roce)
{
	struct half_key key = key_reversed(hosts);
	struct rdma_half *peer = half_find_by_id(rdma, &key, load_be32(roce->cm.data + 4));

	if (peer && peer->peer)
		return half_at(rdma, peer->peer);
	if (peer) {
		half_set_state(rdma, peer, roce->cm_message == CM_DREP ? STATE_CLOSED : 0, 0);
		return NULL;
	}
	key = *hosts;
	if (roce->cm_message == CM_DREQ &&
	    (key.to = qp_at(&roce->cm, DREQ_REMOTE_QP)) != QP_UNKNOWN)
		return half_find(rdma, &key, NULL);
	return half_find_by_id(rdma, hosts, load_be32(roce->cm.data));
}

struct rdma_half *cm_follow(struct rdma *rdma, const struct half_key *hosts,
			    const struct roce *roce)
{
	const struct slice *message = &roce->cm;
	struct rdma_half *half;

	if (roce->cm_message < CM_REQ || roce->cm_message > CM_DREP)
		return NULL;
	rdma->totals.cm_messages[roce->cm_message - CM_REQ]++;
	if (slice_check(message, IDS_BYTES))
		return NULL;
	if (roce->cm_message == CM_REQ)
		half = follow_request(rdma, half_find_by_id(rdma, hosts, load_be32(message->data)),
				      hosts, message);
	else
		half = find_half(rdma, hosts, roce);
	if (!half)
		return NULL;
	/* In a REJ, either ID may be 0 for none (Linux cm.c:cm_format_rej). */
	if (roce->cm_message != CM_REJ)
		half_set_id(rdma, half, load_be32(message->data));
	if (roce->cm_message == CM_REP)
		follow_reply(rdma, half, message);
	else if (roce->cm_message == CM_REJ)
		half_set_state(rdma, half, STATE_REJECTED,
			       slice_check(message, REJ_REASON + 2)
				       ? 0
				       : load_be16(message->data + REJ_REASON));
	else if (roce->cm_message >= CM_DREQ)
		half_set_state(rdma, half,
			       roce->cm_message == CM_DREQ ? STATE_CLOSING : STATE_CLOSED, 0);
	return half;
}
