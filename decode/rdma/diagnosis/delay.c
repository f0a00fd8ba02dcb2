/*
 * Finds the hosts and paths that are slow to acknowledge. A collective waits for its slowest
 * member, so all rates are alike, and only the delays show which one that is.
 *
 * Delays differ honestly too: with the distance from the capture point, and between data and
 * clear-to-send. So the measure is the upper quartile of the other hosts, with a wide margin.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "decode/rdma/diagnosis/checks.h"

enum {
	SAMPLES_MIN = 3,
	SAMPLES_AMPLE = 8,
	MANY_HOSTS = 6, /* enough for their spread to mean something */
	MANY_QPS = 4,
	HOP_NS = 4 * NS_PER_US,
	STALLS_NS = 150 * NS_PER_US, /* a few brief ones, which weigh most among few samples */
};

struct host_delay {
	const struct rdma_host *host;
	uint8_t hops;
	uint64_t samples;
	double bytes, mean_ns; /* its paths weigh by their bytes, so that data counts most */
	double slow_bytes;
	bool is_slow;
	/* It answers some peer in good time, and is slow to one that is not slower still. */
	bool has_fast_path, has_own_slow_path;
	uint32_t rank; /* among the references, or NO_RANK */
};

#define NO_RANK UINT32_MAX

struct delay_survey {
	struct host_delay *hosts;
	struct host_delay **references; /* the fastest first */
	uint32_t count;
	bool has_hub;
};

/* What a host is held to. */
struct delay_norm {
	uint32_t hosts;
	double median_ns, limit_ns;
};

/* Each QP may take its own way through the fabric, so one can be slow while the host is not. */
static bool has_slow_qp(const struct rdma_path *path)
{
	return path->timed_connections >= MANY_QPS && path->slowest.samples >= SAMPLES_AMPLE &&
	       path->slowest_qp != QP_UNKNOWN &&
	       steady_mean_ns(path->slowest) > 4 * path->next_slowest_ns + 40 * NS_PER_US;
}

static double path_delay_ns(const struct rdma_path *path)
{
	struct steady_delays delays = path->steady;

	if (has_slow_qp(path)) {
		delays.samples -= path->slowest.samples;
		delays.sum_ns -= path->slowest.sum_ns;
	}
	return steady_mean_ns(delays);
}

static int compare_delays(const void *left, const void *right)
{
	const struct host_delay *a = *(struct host_delay *const *)left;
	const struct host_delay *b = *(struct host_delay *const *)right;

	return COMPARE(a->mean_ns, b->mean_ns) ?: COMPARE(a, b);
}

/* The host of the capture answers with no network between, so it is no measure for the others. */
static void rank_hosts(struct delay_survey *survey, const struct rdma_hosts *hosts)
{
	for (uint32_t i = 0; i < hosts->path_count; i++) {
		const struct rdma_path *path = &hosts->paths[i];
		struct host_delay *delay = &survey->hosts[path->to];

		if (!path->steady.samples)
			continue;
		delay->samples += path->steady.samples;
		delay->bytes += (double)path->traffic.bytes;
		delay->mean_ns += (double)path->traffic.bytes * path_delay_ns(path);
	}
	for (uint32_t i = 0; i < hosts->host_count; i++) {
		struct host_delay *delay = &survey->hosts[i];

		delay->host = &hosts->hosts[i];
		delay->hops = delay->host->hops;
		delay->mean_ns /= MAX(delay->bytes, 1);
		delay->rank = NO_RANK;
		if (rdma_host_is_hub(hosts, delay->host))
			survey->has_hub = true;
		else if (delay->samples >= SAMPLES_MIN && hosts->host_count > 2)
			survey->references[survey->count++] = delay;
	}
	qsort(survey->references, survey->count, sizeof(struct host_delay *), compare_delays);
	for (uint32_t i = 0; i < survey->count; i++)
		survey->references[i]->rank = i;
}

static const struct host_delay *other_at(const struct delay_survey *survey,
					 const struct host_delay *judged, uint32_t rank)
{
	return survey->references[rank + (rank >= judged->rank)];
}

/* `last` is the rank of the slowest of the other hosts. */
static double limit_among_many(const struct delay_survey *survey, const struct host_delay *judged,
			       uint32_t last)
{
	double lower_ns = other_at(survey, judged, last / 4)->mean_ns;
	double upper_ns = other_at(survey, judged, last * 3 / 4)->mean_ns;
	double far_ns = other_at(survey, judged, last - last / 32)->mean_ns;
	double margin_ns = MAX(upper_ns, 3 * (upper_ns - lower_ns));
	/* A few hosts may be a spine further away than the rest, but that costs only so much. */
	double distance_ns = MIN(1.75 * far_ns - upper_ns, 25 * NS_PER_US);

	return upper_ns + MAX(MAX(margin_ns, distance_ns), 10 * NS_PER_US);
}

static double limit_among_few(const struct delay_survey *survey, const struct host_delay *judged,
			      uint32_t last)
{
	/* With no hub among them, all but the slowest may be next to the capture point. */
	uint32_t upper = !survey->has_hub && last < 3 ? last : last * 3 / 4;
	double upper_ns = other_at(survey, judged, upper)->mean_ns;

	if (last)
		return upper_ns + MAX(2 * upper_ns, 20 * NS_PER_US);
	/* A single other host is a poor measure, the more so if they have no peer in common. */
	return upper_ns + MAX((survey->has_hub ? 3 : 7) * upper_ns, 40 * NS_PER_US);
}

static struct delay_norm norm_for(const struct delay_survey *survey,
				  const struct host_delay *judged)
{
	struct delay_norm norm = { .hosts = survey->count - (judged->rank != NO_RANK) };
	const struct host_delay *median;

	if (!norm.hosts)
		return norm;
	median = other_at(survey, judged, (norm.hosts - 1) / 2);
	norm.median_ns = median->mean_ns;
	norm.limit_ns = norm.hosts >= MANY_HOSTS ? limit_among_many(survey, judged, norm.hosts - 1)
						 : limit_among_few(survey, judged, norm.hosts - 1);
	norm.limit_ns += HOP_NS * MAX(judged->hops - median->hops, 0);
	norm.limit_ns += STALLS_NS / (double)MAX(judged->samples, 1);
	return norm;
}

static void add_finding(struct rdma_diagnosis *diagnosis, const struct rdma_host *host,
			const struct rdma_host *peer, double delay_ns, uint64_t samples,
			const struct delay_norm *norm)
{
	struct rdma_finding finding = {
		.kind = peer ? FINDING_SLOW_PATH : FINDING_SLOW_HOST,
		.host = host,
		.peer = peer,
		.weight = delay_ns,
		.evidence = { FIGURE("ack_delay_ns", delay_ns), FIGURE("samples", samples),
			      FIGURE("others_ack_delay_ns", norm->median_ns),
			      FIGURE("other_hosts", norm->hosts) },
	};

	rdma_diagnosis_add(diagnosis, &finding);
}

static bool is_slow_path(const struct delay_survey *survey, const struct rdma_path *path)
{
	struct delay_norm norm = norm_for(survey, &survey->hosts[path->to]);

	return norm.hosts && path->steady.samples && path_delay_ns(path) > norm.limit_ns;
}

/* A slow host's pauses hold up the ACKs that come to it, which makes its peer look slow too. */
static void judge_hosts(struct rdma_diagnosis *diagnosis, const struct delay_survey *survey)
{
	const struct rdma_hosts *hosts = &diagnosis->hosts;

	for (const struct rdma_path *path = hosts->paths; path < hosts->paths + hosts->path_count;
	     path++) {
		struct host_delay *to = &survey->hosts[path->to];

		if (is_slow_path(survey, path)) {
			to->slow_bytes += (double)path->traffic.bytes;
			to->has_own_slow_path |= survey->hosts[path->from].mean_ns <= to->mean_ns;
		} else {
			to->has_fast_path |= path->steady.samples != 0;
		}
	}
	for (uint32_t i = 0; i < hosts->host_count; i++) {
		struct host_delay *delay = &survey->hosts[i];
		struct delay_norm norm = norm_for(survey, delay);

		delay->is_slow = delay->samples >= SAMPLES_MIN && delay->mean_ns > norm.limit_ns &&
				 2 * delay->slow_bytes > delay->bytes &&
				 (delay->has_own_slow_path || !delay->has_fast_path);
		if (delay->is_slow)
			add_finding(diagnosis, delay->host, NULL, delay->mean_ns, delay->samples,
				    &norm);
	}
}

static void add_slow_qp(struct rdma_diagnosis *diagnosis, const struct rdma_path *path)
{
	struct rdma_finding finding = {
		.kind = FINDING_SLOW_PATH,
		.host = &diagnosis->hosts.hosts[path->from],
		.peer = &diagnosis->hosts.hosts[path->to],
		.weight = steady_mean_ns(path->slowest),
		.evidence = { FIGURE("qp", path->slowest_qp),
			      FIGURE("ack_delay_ns", steady_mean_ns(path->slowest)),
			      FIGURE("samples", path->slowest.samples),
			      FIGURE("others_ack_delay_ns", path_delay_ns(path)),
			      FIGURE("other_qps", path->timed_connections - 1) },
	};

	rdma_diagnosis_add(diagnosis, &finding);
}

/* There are far more paths than hosts, so more of them are slow by chance. */
static void judge_paths(struct rdma_diagnosis *diagnosis, const struct delay_survey *survey)
{
	const struct rdma_hosts *hosts = &diagnosis->hosts;

	for (const struct rdma_path *path = hosts->paths; path < hosts->paths + hosts->path_count;
	     path++) {
		const struct host_delay *to = &survey->hosts[path->to],
					*from = &survey->hosts[path->from];
		struct delay_norm norm = norm_for(survey, to);

		if (has_slow_qp(path) && !from->is_slow)
			add_slow_qp(diagnosis, path);
		if (norm.hosts && path->steady.samples >= SAMPLES_AMPLE && !to->is_slow &&
		    !from->is_slow && path_delay_ns(path) > 2 * norm.limit_ns)
			add_finding(diagnosis, from->host, to->host, path_delay_ns(path),
				    path->steady.samples, &norm);
	}
}

bool check_delay(struct rdma_diagnosis *diagnosis)
{
	size_t count = diagnosis->hosts.host_count + 1;
	struct delay_survey survey = { .hosts = calloc(count, sizeof(*survey.hosts)),
				       .references = calloc(count, sizeof(struct host_delay *)) };
	bool has_memory = survey.hosts && survey.references;

	if (has_memory) {
		rank_hosts(&survey, &diagnosis->hosts);
		judge_hosts(diagnosis, &survey);
		judge_paths(diagnosis, &survey);
		diagnosis->timed_hosts = survey.count;
	}
	free(survey.hosts);
	free(survey.references);
	return has_memory;
}
