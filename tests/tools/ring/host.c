/* What a host does: its adapter's RC transport, and NCCL above that. */
#include <stdlib.h>

#include "tests/tools/ring/simulation.h"

/* The requester. */

/* With adaptive routing, NCCL sends the immediate data in an empty WRITE of its own. */
unsigned slice_packets(const struct qp *qp)
{
	return qp->sends_data ? plan.data_packets + !plan.is_in_order : 1;
}

static struct roce_packet request(const struct qp *qp, uint64_t psn)
{
	struct roce_packet packet = { .psn = psn, .wants_ack = true };
	unsigned place = psn % slice_packets(qp);

	if (!qp->sends_data) {
		packet.opcode = WRITE_ONLY;
		packet.message_bytes = packet.payload_bytes = CLEAR_TO_SEND_BYTES;
	} else if (place == plan.data_packets) {
		packet.opcode = WRITE_ONLY_IMMEDIATE;
	} else {
		packet.message_bytes = plan.data_packets * MTU;
		packet.payload_bytes = MTU;
		packet.wants_ack = place == plan.data_packets - 1;
		packet.opcode = place ? WRITE_MIDDLE : WRITE_FIRST;
		if (packet.wants_ack)
			packet.opcode = plan.is_in_order ? WRITE_LAST_IMMEDIATE : WRITE_LAST;
	}
	return packet;
}

static void check_timeout(void *subject);

static void restart_timer(struct qp *qp)
{
	qp->deadline_ns =
		agenda.now_ns + MIN(plan.first_timeout_ns << 2 * qp->retries, plan.timeout_ns);
	if (!qp->has_timer)
		at(qp->deadline_ns, check_timeout, qp);
	qp->has_timer = true;
}

/* The adapter serves its QPs in turn, a packet each. */
static void send_next(void *subject)
{
	struct host *host = subject;

	host->is_sending = false;
	for (unsigned i = 0; i < CHANNELS * SPLIT_MAX * 2 && !host->is_dead; i++) {
		unsigned turn = host->turn++;
		struct channel *channel = &host->channels[turn % CHANNELS];
		struct qp *qps = turn / CHANNELS % 2 ? channel->in : channel->out;
		struct qp *qp = &qps[turn / CHANNELS / 2 % SPLIT_MAX];

		if (qp->next == qp->posted || qp->retries > RETRIES)
			continue;
		if (qp->next == qp->acked)
			restart_timer(qp);
		transmit(qp, request(qp, qp->next++));
		host->is_sending = true;
		at(host->uplink_ns, send_next, host);
		return;
	}
}

void ring_doorbell(struct host *host)
{
	if (!host->is_sending)
		at(agenda.now_ns + draw(300, 900), send_next, host);
	host->is_sending = true;
}

static void check_timeout(void *subject)
{
	struct qp *qp = subject;

	if (agenda.now_ns < qp->deadline_ns) {
		at(qp->deadline_ns, check_timeout, qp);
		return;
	}
	qp->has_timer = false;
	if (qp->acked == qp->next || qp->host->is_dead)
		return;
	tally.timeouts += is_capturing();
	qp->retries++;
	qp->next = qp->acked;
	ring_doorbell(qp->host);
}

/* NCCL. */

static void post_slices(struct channel *channel)
{
	uint64_t limit = MIN(channel->out[0].expected, channel->reduced + CHUNK_SLICES);

	for (unsigned i = 0; i < plan.split; i++)
		limit = MIN(limit,
			    channel->out[i].acked / slice_packets(channel->out) + FIFO_SLICES);
	if (limit <= channel->posted)
		return;
	channel->posted = limit;
	for (unsigned i = 0; i < plan.split; i++)
		channel->out[i].posted = limit * slice_packets(channel->out);
	ring_doorbell(channel->out[0].host);
}

static void finish_reducing(void *subject)
{
	struct channel *channel = subject;

	channel->in[0].posted = ++channel->reduced + FIFO_SLICES;
	ring_doorbell(channel->in[0].host);
	post_slices(channel);
}

/* The GPU takes each slice in turn. After an all-reduce's last, it computes for a while. */
static void reduce_slices(struct channel *channel)
{
	uint64_t whole = NEVER, collective = 2ULL * (plan.hosts - 1) * CHUNK_SLICES;

	for (unsigned i = 0; i < plan.split; i++)
		whole = MIN(whole, channel->in[i].expected / slice_packets(channel->out));
	for (; channel->received < whole; channel->received++) {
		channel->reduced_ns =
			MAX(channel->reduced_ns, agenda.now_ns) + draw(2 * US, 6 * US);
		if ((channel->received + CHUNK_SLICES) % collective == 0)
			channel->reduced_ns += plan.compute_ns * draw(98, 102) / 100;
		at(channel->reduced_ns, finish_reducing, channel);
	}
}

/* The responder. */

static void respond(struct qp *qp, unsigned syndrome)
{
	unsigned packets = slice_packets(qp->peer);
	uint64_t messages = qp->expected / packets;

	if (qp->peer->sends_data && !plan.is_in_order)
		messages = 2 * messages + (qp->expected % packets == plan.data_packets);
	transmit(qp, (struct roce_packet){ .opcode = ACKNOWLEDGE,
					   .syndrome = syndrome,
					   .psn = qp->expected - (syndrome == SYNDROME_ACK),
					   .msn = messages });
}

/* Once for each gap. What follows the gap is dropped. */
static void refuse(struct qp *qp)
{
	qp->early = 0;
	qp->has_refused = true;
	respond(qp, SYNDROME_SEQUENCE_NAK);
}

static void check_gap(void *subject)
{
	struct qp *qp = subject;

	if (qp->early && agenda.now_ns >= qp->gap_ns && !qp->host->is_dead)
		refuse(qp);
}

static void wait_for_gap(struct qp *qp)
{
	qp->gap_ns = agenda.now_ns + GAP_PATIENCE_NS + qp->host->latency_ns;
	at(qp->gap_ns, check_gap, qp);
}

static void take_request(struct qp *qp, const struct roce_packet *packet)
{
	bool wants_ack = false;

	if (packet->psn < qp->expected) {
		if (packet->wants_ack)
			respond(qp, SYNDROME_ACK);
		return;
	}
	if (packet->psn > qp->expected && plan.is_in_order) {
		if (!qp->has_refused)
			refuse(qp);
		return;
	}
	if (packet->psn > qp->expected && !qp->early && !qp->has_refused)
		wait_for_gap(qp);
	qp->early |= 1ULL << (packet->psn - qp->expected);
	if (!(qp->early & 1))
		return;
	for (; qp->early & 1; qp->early >>= 1)
		wants_ack |= request(qp->peer, qp->expected++).wants_ack;
	qp->has_refused = false;
	if (qp->early)
		wait_for_gap(qp);
	if (wants_ack)
		respond(qp, SYNDROME_ACK);
	(qp->sends_data ? post_slices : reduce_slices)(qp->channel);
}

static void take_response(struct qp *qp, const struct roce_packet *packet)
{
	bool is_nak = packet->syndrome == SYNDROME_SEQUENCE_NAK;
	uint64_t acked = packet->psn + !is_nak;

	if (acked < qp->acked + !is_nak)
		return;
	qp->acked = acked;
	qp->next = is_nak ? acked : MAX(qp->next, acked);
	qp->retries = 0;
	restart_timer(qp);
	if (is_nak)
		ring_doorbell(qp->host);
	post_slices(qp->channel);
}

void receive(void *subject)
{
	struct flight flight = *(struct flight *)subject;
	struct qp *qp = flight.to;

	free(subject);
	if (qp->host->is_dead)
		return;
	if (flight.packet.is_marked && agenda.now_ns >= qp->cnp_ns) {
		qp->cnp_ns = agenda.now_ns + CNP_INTERVAL_NS;
		transmit(qp, (struct roce_packet){ .opcode = CONGESTION_NOTICE });
	}
	if (flight.packet.opcode == CONGESTION_NOTICE)
		qp->host->uplink_ns = MAX(qp->host->uplink_ns, agenda.now_ns) + 2 * US;
	else if (flight.packet.opcode == ACKNOWLEDGE)
		take_response(qp, &flight.packet);
	else
		take_request(qp, &flight.packet);
}
