/* Finds the hosts that do not answer, and those at which connections end in an error. */
#include <stdlib.h>

#include "base/clock.h"
#include "decode/rdma/diagnosis/checks.h"

/* A little over NCCL's timeout, which is 4.29 s. */
#define TIMEOUT_NS (5 * NS_PER_S)

enum { LOSSY_NAKS_MIN = 3 };

/* The peers with which a host has some trouble. */
struct troubled {
	uint32_t peers, last_peer;
	uint64_t connections, retransmits, since_ns;
};

struct failures {
	struct troubled waiting;  /* it gets no answer from them */
	struct troubled silent;	  /* they get none from it */
	struct troubled refusing; /* their connections to it failed */
	bool has_dead_peer;	  /* one that others too wait for */
};

static void add_peer(struct troubled *troubled, uint32_t peer, uint64_t connections,
		     const struct rdma_path *path)
{
	if (!troubled->peers++ || path->unanswered_ns < troubled->since_ns)
		troubled->since_ns = path->unanswered_ns;
	troubled->last_peer = peer;
	troubled->connections += connections;
	troubled->retransmits += path->traffic.retransmits;
}

static const struct rdma_host *only_peer(const struct rdma_hosts *hosts,
					 const struct troubled *troubled)
{
	return troubled->peers == 1 ? &hosts->hosts[troubled->last_peer] : NULL;
}

/* If none of its peers answers a host, it is more likely its own link than all of them. */
static bool is_cut_off(const struct rdma_host *host, const struct failures *failures)
{
	return host->peers > 1 && failures->waiting.peers == host->peers &&
	       !failures->has_dead_peer;
}

static void add_dead_peer(struct rdma_diagnosis *diagnosis, const struct rdma_host *host,
			  const struct troubled *troubled, bool cut_off)
{
	uint64_t silent_ns = diagnosis->end_ns - MIN(diagnosis->end_ns, troubled->since_ns);
	struct rdma_finding finding = {
		.kind = FINDING_DEAD_PEER,
		.host = host,
		.peer = only_peer(&diagnosis->hosts, troubled),
		.weight = (double)troubled->connections,
		.evidence = { FIGURE("unanswered", troubled->connections),
			      FIGURE(cut_off ? "silent_peers" : "waiting_peers", troubled->peers),
			      FIGURE("retransmits", troubled->retransmits),
			      FIGURE("silent_ns", MIN(silent_ns, diagnosis->span_ns)) },
	};

	rdma_diagnosis_add(diagnosis, &finding);
}

static void add_failed(struct rdma_diagnosis *diagnosis, const struct rdma_host *host,
		       const struct troubled *troubled)
{
	struct rdma_finding finding = {
		.kind = FINDING_FAILED,
		.host = host,
		.peer = only_peer(&diagnosis->hosts, troubled),
		.weight = (double)troubled->connections,
		.evidence = { FIGURE("failed", troubled->connections),
			      FIGURE("peers", troubled->peers),
			      FIGURE("error_naks",
				     host->inbound.naks - host->inbound.sequence_naks) },
	};

	rdma_diagnosis_add(diagnosis, &finding);
}

/* On a lossy path, a few connections that wait for their first timeout show only more loss. */
static bool is_dead(const struct rdma_diagnosis *diagnosis, const struct rdma_path *path)
{
	const struct rdma_path *paths = diagnosis->hosts.paths;
	const struct rdma_path *back = &paths[(path - paths) ^ 1];

	return path->traffic.unanswered &&
	       (path->traffic.sequence_naks + back->traffic.sequence_naks < LOSSY_NAKS_MIN ||
		2 * path->traffic.unanswered > path->connections ||
		diagnosis->end_ns > path->unanswered_ns + TIMEOUT_NS);
}

static void gather(const struct rdma_diagnosis *diagnosis, struct failures *all)
{
	const struct rdma_hosts *hosts = &diagnosis->hosts;
	const struct rdma_path *end = hosts->paths + hosts->path_count, *path;

	for (path = hosts->paths; path < end; path++) {
		const struct rdma_traffic *traffic = &path->traffic;

		if (traffic->failed)
			add_peer(&all[path->to].refusing, path->from, traffic->failed, path);
		if (!is_dead(diagnosis, path))
			continue;
		add_peer(&all[path->from].waiting, path->to, traffic->unanswered, path);
		all[path->from].has_dead_peer |=
			hosts->hosts[path->to].inbound.unanswered > traffic->unanswered;
	}
	for (path = hosts->paths; path < end; path++)
		if (is_dead(diagnosis, path) &&
		    !is_cut_off(&hosts->hosts[path->from], &all[path->from]))
			add_peer(&all[path->to].silent, path->from, path->traffic.unanswered, path);
}

bool check_failures(struct rdma_diagnosis *diagnosis)
{
	const struct rdma_hosts *hosts = &diagnosis->hosts;
	struct failures *all = calloc(hosts->host_count + 1, sizeof(*all));

	if (!all)
		return false;
	gather(diagnosis, all);
	for (uint32_t i = 0; i < hosts->host_count; i++) {
		const struct rdma_host *host = &hosts->hosts[i];

		if (all[i].silent.peers)
			add_dead_peer(diagnosis, host, &all[i].silent, false);
		else if (is_cut_off(host, &all[i]))
			add_dead_peer(diagnosis, host, &all[i].waiting, true);
		if (all[i].refusing.peers)
			add_failed(diagnosis, host, &all[i].refusing);
	}
	free(all);
	return true;
}
