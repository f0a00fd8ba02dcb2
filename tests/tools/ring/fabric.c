/* The links and switches that carry each packet, and the recorders that see it pass. */
#include <err.h>
#include <stdlib.h>

#include "tests/tools/ring/simulation.h"

static uint64_t start_ns = NEVER;
static unsigned burst_left;

/* The recorder. */

bool is_capturing(void)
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

void transmit(struct qp *qp, struct roce_packet packet)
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
