/* Draws the job, the recorder, the ring and the fault from the seed. */
#include "tests/tools/ring/simulation.h"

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

void draw_plan(void)
{
	draw_job();
	draw_recorder();
	draw_ring();
	plant_fault();
}
