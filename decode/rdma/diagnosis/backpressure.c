/*
 * Finds who holds the senders back, with RNR NAKs, congestion marks or pause frames. A busy fabric
 * that is healthy has some of each, so a little is no finding.
 */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "decode/rdma/diagnosis/checks.h"

#define RNR_SHARE_MIN 0.01   /* of the capture's time */
#define MARKED_SHARE_MIN 0.1 /* of the packets */

enum {
	RNR_NAKS_MIN = 8,
	MARKS_MIN = 16,
	/*
	 * A capture near the sender has only the CNPs, and a receiver sends one for several marks.
	 */
	MARKS_PER_CNP = 4,
};

/* A trouble that shows in what a host receives. */
struct symptom {
	uint64_t (*events)(const struct rdma_traffic *traffic);
	bool (*matters)(const struct rdma_diagnosis *diagnosis, const struct rdma_traffic *traffic);
	struct rdma_finding (*describe)(const struct rdma_traffic *traffic, uint32_t hosts);
};

static uint64_t rnr_events(const struct rdma_traffic *traffic)
{
	return traffic->rnr_naks;
}

static bool rnr_matters(const struct rdma_diagnosis *diagnosis, const struct rdma_traffic *traffic)
{
	return traffic->rnr_naks >= RNR_NAKS_MIN ||
	       (double)traffic->rnr_wait_us * NS_PER_US >
		       RNR_SHARE_MIN * (double)diagnosis->span_ns;
}

static struct rdma_finding describe_rnr(const struct rdma_traffic *traffic, uint32_t hosts)
{
	return (struct rdma_finding){
		.kind = FINDING_SLOW_HOST,
		.weight = (double)traffic->rnr_wait_us * NS_PER_US,
		.evidence = { FIGURE("rnr_naks", traffic->rnr_naks),
			      FIGURE("rnr_wait_us", traffic->rnr_wait_us), FIGURE("hosts", hosts) },
	};
}

static uint64_t mark_events(const struct rdma_traffic *traffic)
{
	return MAX(traffic->ecn_ce, traffic->cnps);
}

static bool marks_matter(const struct rdma_diagnosis *diagnosis, const struct rdma_traffic *traffic)
{
	/* A CNP takes a mark, so those past the marks seen answer marks made further along. */
	uint64_t marks = traffic->ecn_ce + MARKS_PER_CNP * (mark_events(traffic) - traffic->ecn_ce);

	(void)diagnosis;
	return mark_events(traffic) >= MARKS_MIN &&
	       (double)marks >= MARKED_SHARE_MIN * (double)traffic->packets;
}

static struct rdma_finding describe_marks(const struct rdma_traffic *traffic, uint32_t hosts)
{
	return (struct rdma_finding){
		.kind = FINDING_CONGESTED,
		.weight = (double)mark_events(traffic),
		.evidence = { FIGURE("ecn_ce", traffic->ecn_ce), FIGURE("cnps", traffic->cnps),
			      FIGURE("packets", traffic->packets), FIGURE("hosts", hosts) },
	};
}

static void check_symptom(struct rdma_diagnosis *diagnosis, const struct symptom *symptom)
{
	const struct rdma_host *hosts = diagnosis->hosts.hosts, *host;
	const struct rdma_host *end = hosts + diagnosis->hosts.host_count;
	struct rdma_traffic spread = { 0 };
	struct incidence whole = { 0 };
	struct rdma_finding finding;
	uint32_t affected = 0, unnamed = 0;

	for (host = hosts; host < end; host++) {
		whole.events += symptom->events(&host->inbound);
		whole.packets += host->inbound.packets;
		affected += symptom->events(&host->inbound) != 0;
	}
	for (host = hosts; host < end; host++) {
		struct incidence part = { symptom->events(&host->inbound), host->inbound.packets };

		if (!symptom->matters(diagnosis, &host->inbound))
			continue;
		if (affected > NAMED_ANYWAY_MAX && !incidence_stands_out(part, whole)) {
			rdma_traffic_add(&spread, &host->inbound);
			unnamed++;
			continue;
		}
		finding = symptom->describe(&host->inbound, 1);
		finding.host = host;
		rdma_diagnosis_add(diagnosis, &finding);
	}
	/* A few that are just past the threshold, among many just short of it, are chance. */
	if (4 * unnamed <= affected)
		return;
	finding = symptom->describe(&spread, unnamed);
	finding.weight = 0;
	rdma_diagnosis_add(diagnosis, &finding);
}

/*
 * NULL for a switch. A router's address is on the packets of many hosts, but with hops behind them.
 */
static const struct rdma_host *owner_of(const struct rdma_hosts *hosts, const struct pauser *pauser)
{
	static const uint8_t unknown[MAC_BYTES];
	const struct rdma_host *owner = NULL;

	if (!memcmp(pauser->key.mac, unknown, MAC_BYTES))
		return NULL;
	for (uint32_t i = 0; i < hosts->host_count; i++) {
		if (hosts->hosts[i].hops ||
		    memcmp(hosts->hosts[i].mac, pauser->key.mac, MAC_BYTES) != 0)
			continue;
		if (owner)
			return NULL;
		owner = &hosts->hosts[i];
	}
	return owner;
}

static void add_pauser(struct rdma_paused *paused, const struct pauser *pauser, unsigned priority,
		       uint64_t end_ns)
{
	if (!paused->pausers++)
		paused->bits_per_s = pauser->bits_per_s;
	else if (paused->bits_per_s != pauser->bits_per_s)
		paused->bits_per_s = 0;
	for (enum pause_speed speed = 0; speed < PAUSE_SPEEDS; speed++)
		paused->time_ns[speed] += pauser_time_ns(pauser, priority, speed, end_ns);
}

static double likely_ns(const struct rdma_paused *paused)
{
	return paused->time_ns[isnan(paused->time_ns[AT_LINK_SPEED]) ? AT_REFERENCE_SPEED
								     : AT_LINK_SPEED];
}

/* With no pauser, it is of several ports, and the times are their mean. */
static void add_paused(struct rdma_diagnosis *diagnosis, const struct pauser *pauser,
		       unsigned priority, const struct rdma_paused *paused)
{
	double divisor = (double)paused->pausers * NS_PER_US;
	struct rdma_finding finding = {
		.kind = FINDING_PAUSED,
		.pauser = pauser,
		.weight = pauser ? likely_ns(paused) : 0,
		.evidence = { FIGURE("priority", priority == WHOLE_LINK ? NAN : priority),
			      FIGURE("paused_us", paused->time_ns[AT_LINK_SPEED] / divisor),
			      FIGURE("paused_us_at_100_gbit",
				     paused->time_ns[AT_REFERENCE_SPEED] / divisor),
			      FIGURE("ports", paused->pausers) },
	};

	rdma_diagnosis_add(diagnosis, &finding);
}

static void check_pauses(struct rdma_diagnosis *diagnosis, unsigned priority)
{
	const struct pauser *first = diagnosis->pauses->pausers, *pauser;
	const struct pauser *end = first + diagnosis->pauses->count;
	struct rdma_paused *all = &diagnosis->paused[priority], spread = { 0 };

	for (pauser = first; pauser < end; pauser++)
		if (pauser->timers[priority].pauses)
			add_pauser(all, pauser, priority, diagnosis->end_ns);
	for (pauser = first; pauser < end; pauser++) {
		struct rdma_paused one = { 0 };

		add_pauser(&one, pauser, priority, diagnosis->end_ns);
		/* What a single frame can ask for may be only a resume that the capture missed. */
		if (likely_ns(&one) <= PAUSED_SHARE_MIN * (double)diagnosis->span_ns ||
		    likely_ns(&one) <=
			    pause_length_ns(UINT16_MAX, pauser->bits_per_s ?: REFERENCE_BITS_PER_S))
			continue;
		if (all->pausers <= NAMED_ANYWAY_MAX ||
		    likely_ns(&one) * (all->pausers - 1) >= 4 * (likely_ns(all) - likely_ns(&one)))
			add_paused(diagnosis, pauser, priority, &one);
		else
			add_pauser(&spread, pauser, priority, diagnosis->end_ns);
	}
	if (4 * spread.pausers > all->pausers)
		add_paused(diagnosis, NULL, priority, &spread);
}

bool check_backpressure(struct rdma_diagnosis *diagnosis)
{
	check_symptom(diagnosis, &(struct symptom){ rnr_events, rnr_matters, describe_rnr });
	check_symptom(diagnosis, &(struct symptom){ mark_events, marks_matter, describe_marks });
	for (unsigned priority = 0; priority < PAUSE_CLASSES; priority++)
		check_pauses(diagnosis, priority);
	for (unsigned i = 0; i < diagnosis->finding_count; i++)
		if (diagnosis->findings[i].pauser)
			diagnosis->findings[i].host =
				owner_of(&diagnosis->hosts, diagnosis->findings[i].pauser);
	return true;
}
