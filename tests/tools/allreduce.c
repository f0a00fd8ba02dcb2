/*
 * allreduce: simulates NCCL's ring all-reduce on a leaf-and-spine RoCE fabric with one planted
 * fault, and writes what a mirror of every host's switch port would capture. It prints the truth as
 * JSON. All that the options leave open is drawn from the seed. It shares no code with rcap.
 *
 * NCCL: each host sends slices to the next, on several channels, as WRITEs split over the channel's
 * QPs. A slice waits for the receiver's clear-to-send, and for an earlier slice from the previous
 * host, so one slow host slows all. Every QP started at PSN 0, long before the capture.
 *
 * RC: go-back-N after a NAK or a timeout, with seven retries. With adaptive routing, data between
 * leaves takes any spine, and the responder lets a gap stand for a while before it sends the NAK.
 *
 * The capture ends after ten seconds or, unless a host dies, after -n packets. With -e the mirror
 * makes no copies and the recorder loses nothing; -o turns adaptive routing off; -u puts all QPs on
 * one UDP port. With -d there is no mirror: FILE is a directory, into which each host writes a
 * capture of its own, by its own clock.
 */
#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "tests/tools/support/agenda.h"
#include "tests/tools/support/roce_capture.h"
#include "tests/tools/support/stream.h"

#define USAGE "usage: allreduce [-s SEED] [-f FAULT] [-n PACKETS] [-H HOSTS] [-deou] FILE"
#define US 1000ULL
#define MS (1000 * US)
#define EPOCH_NS (1790000000000 * MS)
#define CAPTURE_NS (10000 * MS)
#define NEVER UINT64_MAX

enum { HOSTS_MAX = 4096, HOSTS_PER_LEAF = 8, SPINES = 4, CHANNELS = 2, SPLIT_MAX = 2 };
enum { FIFO_SLICES = 4, CHUNK_SLICES = 2, CLEAR_TO_SEND_BYTES = 64 };
enum { MTU = 4096, OVERHEAD_BYTES = 82, RETRIES = 7, CNP_DSCP = 48, PPM = 1000000 };
/* A capture that is shorter than the slow host's answers would hold nothing to find. */
enum { TRIPS_MIN = 8 };
enum { CABLE_NS = 300, SWITCH_NS = 600, GAP_PATIENCE_NS = 150 * US, CNP_INTERVAL_NS = 50 * US };

enum fault { NONE, LOSSY_LINK, SLOW_RECEIVER, WRONG_PRIORITY, DEAD_PEER, FAULTS };
static const char *const fault_names[] = { "none", "lossy_link", "slow_receiver", "wrong_priority",
					   "dead_peer" };

/* One end of a connection. PSNs do not wrap here. */
struct qp {
	struct host *host;
	struct qp *peer;
	struct channel *channel;
	uint32_t number;
	bool sends_data; /* or else clear-to-send */
	/* As the requester. */
	uint64_t posted, next, acked, deadline_ns, arrival_ns;
	unsigned retries;
	bool has_timer;
	/* As the responder. Bit n of `early` is PSN expected + n. */
	uint64_t expected, early, gap_ns, cnp_ns;
	bool has_refused;
};

/* Counts are of slices. */
struct channel {
	struct qp out[SPLIT_MAX], in[SPLIT_MAX];
	uint64_t posted, received, reduced, reduced_ns;
};

struct host {
	unsigned number, turn;
	struct channel channels[CHANNELS];
	uint64_t latency_ns, delivered_ns;
	uint64_t uplink_ns, downlink_ns; /* when each is next free */
	uint64_t paused_ns, pausing_ns;	 /* until when it is paused, and pauses its switch port */
	unsigned uplink_loss_ppm, downlink_loss_ppm, mark_ppm;
	bool is_sending, is_dead;
	struct roce_capture capture;
	uint64_t epoch_ns,
		late_ns; /* its clock, and how long after the others it starts to capture */
};

struct flight {
	struct roce_packet packet;
	struct qp *to;
};

static struct host hosts[HOSTS_MAX];

static struct {
	enum fault fault;
	unsigned hosts, split, data_packets, gbits;
	unsigned dscp, fifo_dscp, wrong_dscp, pause_ppm, burst_ppm;
	bool is_exact, is_in_order, has_one_port, hosts_capture, copies;
	bool slow_host_pauses, both_ways_wrong, dies_before;
	uint64_t packets, skipped, death; /* in packets that passed the mirror */
	uint64_t spread_ns, compute_ns, first_timeout_ns, timeout_ns;
	struct host *culprit;
} plan = { .hosts = 64, .packets = 100000, .culprit = hosts };

/* Of what is in the file, but for `passed` and `dropped`. */
static struct {
	uint64_t passed, packets, copies, naks, cnps, marks, pauses, dropped, timeouts;
} tally;

static struct agenda agenda;
static struct roce_capture capture;
static uint64_t random_state, start_ns = NEVER, end_ns = NEVER;
static unsigned burst_left;

/* SplitMix64, from low to high inclusive. */
static uint64_t draw(uint64_t low, uint64_t high)
{
	uint64_t bits = random_state += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return low + (bits ^ bits >> 31) % (high - low + 1);
}

static bool one_in(unsigned count)
{
	return draw(1, count) == 1;
}

static bool happens(unsigned ppm)
{
	return ppm && draw(1, PPM) <= ppm;
}

/* Each doubling from `low` is as likely as the others. */
static uint64_t draw_scale(uint64_t low, unsigned doublings)
{
	low <<= draw(0, doublings - 1);
	return draw(low, 2 * low);
}

static void at(uint64_t time_ns, void (*happen)(void *), void *subject)
{
	agenda_add(&agenda, MAX(time_ns, agenda.now_ns), happen, subject);
}

/* The recorder. */

static bool is_capturing(void)
{
	return agenda.now_ns >= start_ns;
}

/* It loses packets in bursts. */
static bool recorder_keeps(void)
{
	if (!is_capturing())
		return false;
	if (!burst_left && happens(plan.burst_ppm))
		burst_left = draw_scale(1, 7);
	if (burst_left) {
		burst_left--;
		capture.lost++;
		return false;
	}
	if (++tally.packets == plan.packets && plan.fault != DEAD_PEER)
		end_ns = MAX(agenda.now_ns, start_ns + TRIPS_MIN * plan.culprit->latency_ns);
	return true;
}

static void start_capture(uint64_t time_ns)
{
	start_ns = time_ns;
	end_ns = time_ns + CAPTURE_NS;
}

static void record(const struct roce_packet *packet, bool is_copy)
{
	if (!recorder_keeps())
		return;
	if (capture.file)
		roce_capture_packet(&capture, EPOCH_NS + agenda.now_ns, packet);
	tally.copies += is_copy;
	tally.naks += !is_copy && packet->syndrome == SYNDROME_SEQUENCE_NAK;
	tally.cnps += !is_copy && packet->opcode == CONGESTION_NOTICE;
	tally.marks += !is_copy && packet->is_marked;
}

static void record_at_host(struct host *host, const struct roce_packet *packet)
{
	if (host->capture.file && is_capturing() && agenda.now_ns - start_ns >= host->late_ns)
		roce_capture_packet(&host->capture, host->epoch_ns + agenda.now_ns, packet);
}

static void record_pause(struct host *host, bool from_switch, unsigned quanta)
{
	if (!recorder_keeps())
		return;
	roce_capture_pause(capture.file ? &capture : &host->capture, host->epoch_ns + agenda.now_ns,
			   host->number, from_switch, plan.dscp / 8, quanta);
	tally.pauses++;
}

/* The fabric. */

static void receive(void *subject);

static uint64_t wire_ns(const struct roce_packet *packet)
{
	return (packet->payload_bytes + OVERHEAD_BYTES) * 8 / plan.gbits;
}

static bool is_dropped(struct flight *flight, unsigned ppm)
{
	if (!happens(ppm))
		return false;
	tally.dropped += is_capturing();
	free(flight);
	return true;
}

static void switch_resumes(void *host)
{
	record_pause(host, true, 0);
}

static void host_resumes(void *host)
{
	record_pause(host, false, 0);
}

static void count_passing(void)
{
	if (++tally.passed == plan.death) {
		plan.culprit->is_dead = true;
		if (plan.dies_before)
			start_capture(agenda.now_ns + plan.timeout_ns * draw(10, 90) / 100);
	}
	if (tally.passed == plan.skipped && !plan.dies_before)
		start_capture(agenda.now_ns);
}

static void leave_leaf(void *subject)
{
	struct flight *flight = subject;
	struct host *host = flight->to->host;
	uint64_t latency_ns = host->latency_ns * draw(80, 120) / 100;

	count_passing();
	flight->packet.ttl--;
	flight->packet.is_marked = flight->packet.payload_bytes == MTU && happens(host->mark_ppm);
	record(&flight->packet, false);
	if (is_dropped(flight, host->downlink_loss_ppm))
		return;
	record_at_host(host, &flight->packet);
	/* Any host is held up now and then. */
	if (one_in(5000))
		latency_ns += draw(5 * US, 50 * US);
	host->delivered_ns = MAX(host->delivered_ns, agenda.now_ns + CABLE_NS + latency_ns);
	at(host->delivered_ns, receive, flight);
	if (host == plan.culprit && plan.slow_host_pauses && agenda.now_ns > host->pausing_ns &&
	    one_in(16)) {
		record_pause(host, false, UINT16_MAX);
		host->pausing_ns = agenda.now_ns + MIN(host->latency_ns / 2, 80 * US);
		at(host->pausing_ns, host_resumes, host);
	}
}

static void reach_leaf(void *subject)
{
	struct flight *flight = subject;
	struct host *host = flight->to->host;

	if (plan.copies)
		record(&flight->packet, true);
	host->downlink_ns =
		MAX(MAX(host->downlink_ns, host->pausing_ns), agenda.now_ns + SWITCH_NS);
	host->downlink_ns += wire_ns(&flight->packet);
	at(host->downlink_ns, leave_leaf, flight);
}

/* The queue in each spine changes every 50 us. */
static uint64_t spine_ns(unsigned spine, unsigned leaf)
{
	uint64_t key = (agenda.now_ns / (50 * US) * SPINES + spine) * HOSTS_MAX + leaf;

	return (key * 0x9e3779b97f4a7c15 >> 32) % plan.spread_ns;
}

static unsigned dscp_of(const struct qp *qp, unsigned opcode)
{
	if (opcode == CONGESTION_NOTICE)
		return CNP_DSCP;
	if (plan.fault == WRONG_PRIORITY &&
	    (qp->host == plan.culprit || (plan.both_ways_wrong && qp->peer->host == plan.culprit)))
		return plan.wrong_dscp;
	return qp->sends_data ? plan.dscp : plan.fifo_dscp;
}

/* Linux folds the product of the QP numbers. UCX asks for one port. */
static unsigned port_of(const struct qp *qp)
{
	uint64_t product = (uint64_t)qp->number * qp->peer->number;
	unsigned label = (product ^ product >> 20 ^ product >> 40) & 0xfffff;

	return 0xc000 | (plan.has_one_port ? 0 : (label & 0x3fff) ^ label >> 14);
}

static void transmit(struct qp *qp, struct roce_packet packet)
{
	struct host *host = qp->host;
	unsigned leaf = qp->peer->host->number / HOSTS_PER_LEAF;
	bool is_sprayed = !plan.is_in_order && packet.payload_bytes == MTU;
	struct flight *flight = malloc(sizeof(*flight));
	uint64_t arrival_ns;

	if (!flight)
		err(2, "cannot hold a packet");
	packet.from = host->number;
	packet.to = qp->peer->host->number;
	packet.qp = qp->peer->number;
	packet.port = port_of(qp);
	packet.dscp = dscp_of(qp, packet.opcode);
	packet.ttl = FIRST_TTL;
	record_at_host(host, &packet);
	host->uplink_ns = MAX(MAX(host->uplink_ns, host->paused_ns), agenda.now_ns);
	host->uplink_ns += wire_ns(&packet);
	arrival_ns = host->uplink_ns + CABLE_NS;
	if (leaf != host->number / HOSTS_PER_LEAF) {
		packet.ttl -= 2;
		arrival_ns +=
			2ULL * (CABLE_NS + SWITCH_NS) +
			spine_ns(is_sprayed ? draw(0, SPINES - 1) : packet.port % SPINES, leaf);
	}
	qp->arrival_ns = MAX(qp->arrival_ns, arrival_ns);
	*flight = (struct flight){ packet, qp->peer };
	if (!is_dropped(flight, host->uplink_loss_ppm))
		at(is_sprayed ? arrival_ns : qp->arrival_ns, reach_leaf, flight);
	if (agenda.now_ns > host->paused_ns && happens(plan.pause_ppm)) {
		record_pause(host, true, UINT16_MAX);
		host->paused_ns = agenda.now_ns + draw(1 * US, 5 * US);
		at(host->paused_ns, switch_resumes, host);
	}
}

/* The requester. */

/* With adaptive routing, NCCL sends the immediate data in an empty WRITE of its own. */
static unsigned slice_packets(const struct qp *qp)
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

static void ring_doorbell(struct host *host)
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

static void receive(void *subject)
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

/* Setting up. */

static void draw_job(void)
{
	static const unsigned dscps[] = { 26, 26, 24, 40 }, timeouts[] = { 20, 20, 18, 14 };

	plan.split = draw(1, SPLIT_MAX);
	/* What may be in flight has to fit qp.early. */
	plan.data_packets = draw(4, 64 / FIFO_SLICES - 1);
	plan.gbits = 100 << draw(0, 2);
	plan.dscp = dscps[draw(0, 3)];
	plan.fifo_dscp = one_in(5) ? 46 : plan.dscp;
	plan.spread_ns = draw_scale(1 * US, 3);
	plan.compute_ns = draw_scale(2 * MS, 7);
	plan.timeout_ns = 4096ULL << timeouts[draw(0, 3)];
	/* Adaptive retransmission tries sooner at first. */
	plan.first_timeout_ns = one_in(2) ? draw_scale(4 * MS, 3) : plan.timeout_ns;
	plan.pause_ppm = one_in(3) ? 0 : draw_scale(100, 4);
}

static void draw_recorder(void)
{
	plan.skipped = draw(500, 1000) * plan.hosts;
	plan.copies = one_in(5) && !plan.is_exact;
	plan.burst_ppm = one_in(4) && !plan.is_exact ? draw_scale(20, 4) : 0;
	capture.statement = draw(STATES_NOTHING, STATES_IN_DROPCOUNTS);
	capture.is_ipv6 = one_in(4);
	capture.is_tagged = one_in(4);
	capture.in_microseconds = one_in(4);
	capture.bits_per_s = plan.gbits * 1000000000ULL;
}

static void connect_qp(struct qp *qp, struct host *host, struct channel *channel, struct qp *peer,
		       uint64_t slices)
{
	qp->host = host;
	qp->channel = channel;
	qp->peer = peer;
	/* Only a channel's first QP carries clear-to-send. */
	if (qp->sends_data || qp == channel->in)
		qp->posted = qp->next = qp->acked = peer->expected = slices * slice_packets(qp);
}

static void connect_hosts(struct host *from, struct host *to, uint64_t slices)
{
	for (unsigned c = 0; c < CHANNELS; c++) {
		struct channel *out = &from->channels[c], *in = &to->channels[c];

		for (unsigned i = 0; i < plan.split; i++) {
			out->out[i].sends_data = true;
			connect_qp(&out->out[i], from, out, &in->in[i], slices);
			connect_qp(&in->in[i], to, in, &out->out[i], slices);
		}
		out->posted = in->received = in->reduced = slices;
		in->in[0].posted += FIFO_SLICES;
	}
	ring_doorbell(to);
}

/* Hosts are alike, so they hand out much the same QP numbers. */
static void draw_host(struct host *host, unsigned mark_ppm)
{
	uint32_t number = 0x100 + (one_in(2) ? 0 : draw(0, 0x400));

	host->number = host - hosts;
	host->epoch_ns = EPOCH_NS;
	host->latency_ns = draw(1200, 2400);
	host->mark_ppm = mark_ppm * draw(50, 150) / 100;
	for (unsigned c = 0; c < CHANNELS; c++) {
		for (unsigned i = 0; i < plan.split; i++) {
			host->channels[c].out[i].number = number + i;
			host->channels[c].in[i].number = number + plan.split + i;
		}
		number += 2 * plan.split;
	}
}

/* Some schedulers give hosts in rack order, and others in none. Some jobs are near a PSN's wrap. */
static void draw_ring(void)
{
	static unsigned ring[HOSTS_MAX];
	unsigned mark_ppm = one_in(3) ? 0 : draw_scale(500, 4);
	uint64_t slices = draw(100, 1000000);
	bool is_shuffled = one_in(2);

	if (one_in(5))
		slices = (1 << 24) / (plan.data_packets + !plan.is_in_order) - draw(20, 60);
	for (unsigned i = 0; i < plan.hosts; i++) {
		unsigned other = is_shuffled ? draw(0, i) : i;

		draw_host(&hosts[i], mark_ppm);
		ring[i] = ring[other];
		ring[other] = i;
	}
	for (unsigned i = 0; i < plan.hosts; i++)
		connect_hosts(&hosts[ring[i]], &hosts[ring[(i + 1) % plan.hosts]], slices);
}

static void plant_fault(void)
{
	struct host *host = plan.culprit = &hosts[draw(0, plan.hosts - 1)];

	if (plan.fault == LOSSY_LINK) {
		unsigned ppm = draw_scale(5000, 3), ways = draw(1, 3);

		host->uplink_loss_ppm = ways & 1 ? ppm : 0;
		host->downlink_loss_ppm = ways & 2 ? ppm : 0;
	} else if (plan.fault == SLOW_RECEIVER) {
		host->latency_ns = draw_scale(40 * US, 4);
		plan.slow_host_pauses = one_in(2);
	} else if (plan.fault == WRONG_PRIORITY) {
		plan.wrong_dscp = one_in(4) ? 10 : 0;
		plan.both_ways_wrong = one_in(2);
	} else if (plan.fault == DEAD_PEER) {
		plan.dies_before = one_in(3);
		plan.death = plan.skipped + draw(1, plan.packets / 2 + 1);
	}
}

static void print_pairs(void)
{
	char address[HOST_ADDRESS_MAX], other[HOST_ADDRESS_MAX];

	for (unsigned n = 0; n < plan.hosts * CHANNELS * plan.split; n++) {
		const struct host *host = &hosts[n / plan.split / CHANNELS];
		const struct qp *qp =
			&host->channels[n / plan.split % CHANNELS].out[n % plan.split];

		printf("%s[[\"%s\", %u], [\"%s\", %u]]", n ? ", " : "",
		       roce_capture_address(&capture, host->number, address), qp->number,
		       roce_capture_address(&capture, qp->peer->host->number, other),
		       qp->peer->number);
	}
}

static void print_truth(void)
{
	const struct host *host = plan.culprit;
	const struct {
		const char *name;
		uint64_t value;
	} figures[] = {
		{ "packets", tally.packets },
		{ "copies", tally.copies },
		{ "naks", tally.naks },
		{ "cnps", tally.cnps },
		{ "ecn_ce", tally.marks },
		{ "pfc_frames", tally.pauses },
		{ "dropped", tally.dropped },
		{ "timeouts", tally.timeouts },
		{ "capture_lost", capture.lost },
		{ "capture_lost_stated", capture.lost_stated },
		{ "uplink_loss_ppm", host->uplink_loss_ppm },
		{ "downlink_loss_ppm", host->downlink_loss_ppm },
		{ "latency_ns", host->latency_ns },
		{ "first_timeout_ns", plan.first_timeout_ns },
		{ "dies_before", plan.dies_before },
	};
	char address[HOST_ADDRESS_MAX];

	printf("{\"fault\": \"%s\", ", fault_names[plan.fault]);
	if (plan.fault != NONE)
		printf("\"host\": \"%s\", ", roce_capture_address(&capture, host->number, address));
	for (size_t i = 0; i < sizeof(figures) / sizeof(*figures); i++)
		printf("\"%s\": %" PRIu64 ", ", figures[i].name, figures[i].value);
	printf("\"pairs\": [");
	print_pairs();
	printf("]}\n");
}

static enum fault fault_named(const char *name)
{
	for (enum fault fault = NONE; fault < FAULTS; fault++)
		if (!strcmp(name, fault_names[fault]))
			return fault;
	errx(2, "-f takes none, lossy_link, slow_receiver, wrong_priority or dead_peer");
}

static void read_options(int argc, char **argv)
{
	for (int option; (option = getopt(argc, argv, "s:f:n:H:deou")) != -1;) {
		if (option == 's')
			random_state = option_number(option, optarg, 0, UINT32_MAX) << 32;
		else if (option == 'f')
			plan.fault = fault_named(optarg);
		else if (option == 'n')
			plan.packets = option_number(option, optarg, 1, UINT32_MAX);
		else if (option == 'H')
			plan.hosts = option_number(option, optarg, 2, HOSTS_MAX);
		else if (option == 'd')
			plan.hosts_capture = plan.is_exact = true;
		else if (option == 'e')
			plan.is_exact = true;
		else if (option == 'o')
			plan.is_in_order = true;
		else if (option == 'u')
			plan.has_one_port = true;
		else
			errx(2, USAGE);
	}
	if (optind != argc - 1)
		errx(2, USAGE);
}

static void begin_file(struct roce_capture *file, const char *path)
{
	file->file = fopen(path, "w");
	if (!file->file)
		err(2, "%s", path);
	roce_capture_begin(file);
}

/* Named after the host. Clocks are off by microseconds or by seconds. */
static void begin_host_file(struct host *host, const char *directory)
{
	char address[HOST_ADDRESS_MAX], path[PATH_MAX];
	uint64_t error_ns = draw_scale(1 * US, 22);

	host->epoch_ns += one_in(2) ? error_ns : -error_ns;
	host->late_ns = draw(0, 100 * US);
	host->capture = capture;
	snprintf(path, sizeof(path), "%s/%s.pcapng", directory,
		 roce_capture_address(&capture, host->number, address));
	begin_file(&host->capture, path);
}

int main(int argc, char **argv)
{
	unsigned host_files;

	read_options(argc, argv);
	draw_job();
	draw_recorder();
	draw_ring();
	plant_fault();
	host_files = plan.hosts_capture ? plan.hosts : 0;
	for (unsigned i = 0; i < host_files; i++)
		begin_host_file(&hosts[i], argv[optind]);
	if (!host_files)
		begin_file(&capture, argv[optind]);
	while (agenda_step(&agenda, end_ns))
		;
	for (unsigned i = 0; i < host_files; i++)
		roce_capture_end(&hosts[i].capture);
	if (!host_files)
		roce_capture_end(&capture);
	print_truth();
	return 0;
}
