/*
 * Answers "why is the job slow": finds the hosts and paths that stand out from their peers. The
 * caller owns a diagnosis. It is a copy, and does not change with the analysis.
 */
#ifndef RCAP_DECODE_RDMA_DIAGNOSIS_H
#define RCAP_DECODE_RDMA_DIAGNOSIS_H

#include "decode/rdma/hosts.h"

/* The gravest first. */
enum finding_kind {
	FINDING_DEAD_PEER,
	FINDING_FAILED,
	FINDING_LOSSY_PATH,
	FINDING_SLOW_HOST,
	FINDING_SLOW_PATH,
	FINDING_WRONG_PRIORITY,
	FINDING_PAUSED,
	FINDING_CONGESTED,
	FINDING_KINDS,
};

enum { FINDINGS_PER_KIND = 32, FINDING_FIGURES_MAX = 10 };

struct rdma_figure {
	const char *name; /* static text, and its key in JSON */
	double value;
};

struct rdma_finding {
	enum finding_kind kind;
	/*
	 * The host is the one to look at, or NULL if none stands out. There is a peer if only one is
	 * concerned. A lossy or slow path runs from the host to the peer.
	 */
	const struct rdma_host *host, *peer;
	double weight;					  /* orders the findings of one kind */
	struct rdma_figure evidence[FINDING_FIGURES_MAX]; /* up to the first with no name */
};

struct rdma_diagnosis {
	struct rdma_hosts hosts;
	struct rdma_finding findings[FINDING_KINDS * FINDINGS_PER_KIND]; /* the gravest first */
	unsigned finding_count;
	uint64_t found[FINDING_KINDS]; /* with those past the limit */
};

/* Call it after rdma_finish(). */
struct rdma_diagnosis *rdma_diagnose(const struct rdma *rdma, struct error *err);
void rdma_diagnosis_free(struct rdma_diagnosis *diagnosis);
/* Puts a copy in its place. Past the limit, the lightest of its kind is dropped. */
void rdma_diagnosis_add(struct rdma_diagnosis *diagnosis, const struct rdma_finding *finding);

const char *rdma_finding_name(enum finding_kind kind);
/* NAN if the finding has no such evidence. */
double rdma_finding_figure(const struct rdma_finding *finding, const char *name);

#endif
