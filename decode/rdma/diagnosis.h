/*
 * Answers "why is the job slow": finds the hosts and paths that stand out from their peers. The
 * caller owns a diagnosis. It points into the analysis, which must take no packets meanwhile.
 */
#ifndef RCAP_DECODE_RDMA_DIAGNOSIS_H
#define RCAP_DECODE_RDMA_DIAGNOSIS_H

#include "decode/rdma/hosts.h"

/* The gravest first. */
enum finding_kind {
	FINDING_DEAD_PEER,
	FINDING_FAILED,
	FINDING_LOST_BETWEEN, /* two capture points; the caller adds it */
	FINDING_LOSSY_PATH,
	FINDING_SLOW_HOST,
	FINDING_SLOW_PATH,
	FINDING_WRONG_PRIORITY,
	FINDING_PAUSED,
	FINDING_CONGESTED,
	FINDING_KINDS,
};

enum { FINDINGS_PER_KIND = 32, FINDING_FIGURES_MAX = 10 };

#define PAUSED_SHARE_MIN 0.05 /* of the capture's time; a shorter pause is no finding */

struct rdma_figure {
	const char *name; /* static text, and its key in JSON */
	double value;
};

struct rdma_finding {
	enum finding_kind kind;
	/*
	 * The host is the one to look at, or NULL if none stands out. There is a peer if only one
	 * is concerned. A lossy or slow path runs from the host to the peer.
	 */
	const struct rdma_host *host, *peer;
	const struct pauser *pauser; /* the sender of pause frames, or NULL */
	const char *interface;	     /* whose adapter's counters are the evidence, or NULL */
	double weight;		     /* orders the findings of one kind */
	struct rdma_figure evidence[FINDING_FIGURES_MAX]; /* up to the first with no name */
};

/* Of a priority, or of the whole link: the sum over the ports that paused it. */
struct rdma_paused {
	uint32_t pausers;
	uint64_t bits_per_s;	      /* 0 unless all their links have one known speed */
	double time_ns[PAUSE_SPEEDS]; /* NAN if a speed is not known */
};

struct rdma_diagnosis {
	struct rdma_hosts hosts;
	uint64_t end_ns, span_ns; /* of the capture */
	const struct pauses *pauses;
	const struct markings *markings;
	struct rdma_paused paused[PAUSE_CLASSES];
	uint32_t timed_hosts; /* those whose ACK delays could be compared */
	struct rdma_finding findings[FINDING_KINDS * FINDINGS_PER_KIND]; /* the gravest first */
	unsigned finding_count;
	uint64_t found[FINDING_KINDS]; /* with those past the limit */
};

/* Call it after rdma_finish(). */
struct rdma_diagnosis *rdma_diagnose(const struct rdma *rdma, struct error *err);
void rdma_diagnosis_free(struct rdma_diagnosis *diagnosis);
/* Puts a copy in its place. Past the limit, the lightest of its kind is dropped. */
void rdma_diagnosis_add(struct rdma_diagnosis *diagnosis, const struct rdma_finding *finding);

/* Lists the connections of the hosts that are slow or in the wrong priority early. */
void rdma_diagnosis_rank(const struct rdma_diagnosis *diagnosis, struct rdma *rdma);

const char *rdma_finding_name(enum finding_kind kind);
/* NAN if the finding has no such evidence. */
double rdma_finding_figure(const struct rdma_finding *finding, const char *name);

#endif
