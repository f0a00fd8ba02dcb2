/*
 * Finds where packets are lost. A lost ACK looks like a lost request, so the two directions between
 * a pair of hosts are judged together. Loss that one host's paths have in common is put down to its
 * link; then come the pairs that stand out, and what is left is spread over the fabric.
 */
#include <stdlib.h>

#include "decode/rdma/diagnosis/checks.h"

/* Where nothing is acknowledged, as on UC, fewer gaps may be the capture's doing. */
enum { BARE_GAPS_MIN = 3 };

struct loss {
	struct incidence incidence;
	uint64_t gaps, naks, retransmits;
	uint32_t pairs; /* that lose packets */
};

struct lossy_pair {
	const struct rdma_path *path; /* the worse direction */
	struct loss loss;
	bool is_explained;
};

struct loss_survey {
	struct rdma_diagnosis *diagnosis;
	struct lossy_pair *pairs; /* the worst first */
	uint32_t count;
	uint64_t losses;
	struct loss rest; /* what no finding explains yet, among the packets of all other paths */
};

/* A resend with no NAK is explained by a timeout, or by a capture that has only one direction. */
static bool resent_for_loss(const struct rdma_traffic *way, const struct rdma_traffic *back)
{
	return way->retransmits && (way->timeouts || !back->packets);
}

/* A lost READ response draws no NAK: the other end asks again. */
static uint64_t losses_on(const struct rdma_traffic *way, const struct rdma_traffic *back)
{
	bool is_borne_out = way->sequence_naks || resent_for_loss(way, back) || back->retransmits ||
			    (way->gaps >= BARE_GAPS_MIN && !way->delays);

	return is_borne_out ? MAX(way->gaps, way->sequence_naks) : 0;
}

/* A lost last packet, or a lost ACK, leaves no gap. */
static uint64_t timeouts_on(const struct rdma_hosts *hosts, const struct rdma_path *path,
			    const struct rdma_traffic *back)
{
	const struct rdma_traffic *way = &path->traffic;
	bool has_other_cause =
		way->rnr_naks || way->failed || hosts->hosts[path->to].inbound.unanswered;

	return resent_for_loss(way, back) && !has_other_cause ? MAX(way->timeouts, 1) : 0;
}

static struct lossy_pair pair_of(const struct rdma_hosts *hosts, const struct rdma_path *paths)
{
	const struct rdma_traffic *there = &paths[0].traffic, *back = &paths[1].traffic;
	uint64_t losses[] = { losses_on(there, back), losses_on(back, there) };

	if (!losses[0] && !losses[1])
		for (unsigned i = 0; i < 2; i++)
			losses[i] = timeouts_on(hosts, &paths[i], &paths[!i].traffic);
	return (struct lossy_pair){
		.path = &paths[losses[1] > losses[0]],
		.loss = { .incidence = { losses[0] + losses[1], there->packets + back->packets },
			  .gaps = there->gaps + back->gaps,
			  .naks = there->sequence_naks + back->sequence_naks,
			  .retransmits = there->retransmits + back->retransmits,
			  .pairs = 1 },
	};
}

static void loss_add(struct loss *sum, const struct loss *more)
{
	sum->incidence.events += more->incidence.events;
	sum->incidence.packets += more->incidence.packets;
	sum->gaps += more->gaps;
	sum->naks += more->naks;
	sum->retransmits += more->retransmits;
	sum->pairs += more->pairs;
}

static int compare_pairs(const void *left, const void *right)
{
	const struct lossy_pair *a = left, *b = right;

	return COMPARE(b->loss.incidence.events, a->loss.incidence.events)
		       ?: COMPARE(a->path, b->path);
}

static void add_finding(struct loss_survey *survey, const struct rdma_host *host,
			const struct rdma_host *peer, const struct loss *loss, uint32_t out_of)
{
	uint32_t other_paths = survey->diagnosis->hosts.path_count / 2 - out_of;
	struct rdma_finding finding = {
		.kind = FINDING_LOSSY_PATH,
		.host = host,
		.peer = peer,
		.weight = host ? (double)loss->incidence.events : 0,
		.evidence = { FIGURE("losses", loss->incidence.events),
			      FIGURE("packets", loss->incidence.packets),
			      FIGURE("psn_gaps", loss->gaps), FIGURE("naks", loss->naks),
			      FIGURE("retransmits", loss->retransmits),
			      FIGURE("lossy_paths", loss->pairs), FIGURE("paths", out_of),
			      FIGURE("other_paths", other_paths),
			      FIGURE("losses_elsewhere", survey->losses - loss->incidence.events) },
	};

	rdma_diagnosis_add(survey->diagnosis, &finding);
}

static void explain(struct loss_survey *survey, struct lossy_pair *pair)
{
	pair->is_explained = true;
	survey->rest.incidence.events -= pair->loss.incidence.events;
	survey->rest.incidence.packets -= pair->loss.incidence.packets;
	survey->rest.pairs--;
}

static bool is_open_for(const struct lossy_pair *pair, uint32_t host)
{
	return !pair->is_explained && (pair->path->from == host || pair->path->to == host);
}

/* Its worst path alone proves nothing against a host, so the others must stand out without it. */
static bool blame_host(struct loss_survey *survey, uint32_t index)
{
	const struct rdma_hosts *hosts = &survey->diagnosis->hosts;
	const struct rdma_host *host = &hosts->hosts[index];
	struct incidence worst = { 0 }, others, whole = survey->rest.incidence;
	struct loss loss = { 0 };

	for (uint32_t i = 0; i < survey->count; i++) {
		if (!is_open_for(&survey->pairs[i], index))
			continue;
		if (!loss.pairs)
			worst = survey->pairs[i].loss.incidence;
		loss_add(&loss, &survey->pairs[i].loss);
	}
	if (loss.pairs < (rdma_host_is_hub(hosts, host) ? host->peers : host->peers > 3 ? 3 : 2))
		return false;
	others = (struct incidence){ loss.incidence.events - worst.events,
				     loss.incidence.packets - worst.packets };
	whole = (struct incidence){ whole.events - worst.events, whole.packets - worst.packets };
	if (!incidence_stands_out(others, whole))
		return false;
	loss.incidence.packets = host->inbound.packets + host->outbound.packets;
	add_finding(survey, host, NULL, &loss, host->peers);
	for (uint32_t i = 0; i < survey->count; i++)
		if (is_open_for(&survey->pairs[i], index))
			explain(survey, &survey->pairs[i]);
	return true;
}

static uint64_t signs_of_loss(const struct rdma_host *host)
{
	return host->inbound.sequence_naks + host->inbound.retransmits +
	       host->outbound.sequence_naks + host->outbound.retransmits;
}

/* The suspects are the ends of the worst pairs. Each trial reads all pairs, hence the limit. */
static void blame_hosts(struct loss_survey *survey)
{
	const struct rdma_host *hosts = survey->diagnosis->hosts.hosts;

	for (uint32_t i = 0, trials = 0; i < survey->count && trials < 4 * FINDINGS_PER_KIND; i++) {
		uint32_t from = survey->pairs[i].path->from, to = survey->pairs[i].path->to;
		bool is_sender_worse = signs_of_loss(&hosts[from]) > signs_of_loss(&hosts[to]);

		if (survey->pairs[i].is_explained)
			continue;
		trials++;
		if (!blame_host(survey, is_sender_worse ? from : to))
			blame_host(survey, is_sender_worse ? to : from);
	}
}

/* Returns whether it named any. */
static bool name_pairs(struct loss_survey *survey)
{
	const struct rdma_host *hosts = survey->diagnosis->hosts.hosts;
	uint32_t unexplained = survey->rest.pairs;

	for (uint32_t i = 0; i < survey->count; i++) {
		struct lossy_pair *pair = &survey->pairs[i];

		if (pair->is_explained ||
		    (survey->rest.pairs > NAMED_ANYWAY_MAX &&
		     !incidence_stands_out(pair->loss.incidence, survey->rest.incidence)))
			continue;
		add_finding(survey, &hosts[pair->path->from], &hosts[pair->path->to], &pair->loss,
			    1);
		explain(survey, pair);
	}
	return survey->rest.pairs < unexplained;
}

/* A pair may stand out only once one with fewer losses, but a higher rate, is out of the way. */
static void blame_pairs(struct loss_survey *survey)
{
	struct loss spread = { 0 };

	for (unsigned round = 0; round < FINDINGS_PER_KIND; round++)
		if (!name_pairs(survey))
			break;
	for (uint32_t i = 0; i < survey->count; i++)
		if (!survey->pairs[i].is_explained)
			loss_add(&spread, &survey->pairs[i].loss);
	spread.incidence.packets = survey->rest.incidence.packets;
	if (spread.pairs)
		add_finding(survey, NULL, NULL, &spread, survey->diagnosis->hosts.path_count / 2);
}

bool check_loss(struct rdma_diagnosis *diagnosis)
{
	const struct rdma_hosts *hosts = &diagnosis->hosts;
	struct loss_survey survey = { .diagnosis = diagnosis };

	if (!(survey.pairs = calloc(hosts->path_count / 2 + 1, sizeof(*survey.pairs))))
		return false;
	for (uint32_t i = 0; i < hosts->path_count; i += 2) {
		struct lossy_pair pair = pair_of(hosts, &hosts->paths[i]);

		pair.loss.pairs = pair.loss.incidence.events != 0;
		loss_add(&survey.rest, &pair.loss);
		if (pair.loss.pairs)
			survey.pairs[survey.count++] = pair;
	}
	survey.losses = survey.rest.incidence.events;
	qsort(survey.pairs, survey.count, sizeof(*survey.pairs), compare_pairs);
	blame_hosts(&survey);
	blame_pairs(&survey);
	free(survey.pairs);
	return true;
}
