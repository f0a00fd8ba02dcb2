/*
 * The adapters' own counters, which stand beside a live report as their rise over the capture. For
 * the control thread.
 */
#ifndef RCAP_CLI_RDMA_COUNTERS_H
#define RCAP_CLI_RDMA_COUNTERS_H

#include <stdio.h>

#include "capture/netdev/rdma_counters.h"
#include "decode/rdma/diagnosis.h"
#include "engine/session.h"

/* Starts as all zeroes, and stays so for files. */
struct rdma_readings {
	struct namespace_adapters {
		struct netns *netns; /* the session's */
		struct rdma_adapters adapters;
	} namespaces[SOURCES_MAX];
	unsigned count;
	uint64_t first_ns, last_ns;
};

/* Takes the first reading, before the capture starts. Destroy it even after a failure. */
int rdma_readings_start(struct rdma_readings *readings, const struct session *session,
			struct error *err);
void rdma_readings_destroy(struct rdma_readings *readings);
void rdma_readings_take(struct rdma_readings *readings);
/* Takes one often enough that no counter wraps unseen. Call it at each turn. */
void rdma_readings_service(struct rdma_readings *readings);

/* Counts through the adapters of all namespaces. NULL past the last. */
const struct rdma_adapter *rdma_readings_adapter(const struct rdma_readings *readings, size_t at);
/* The speed that all the links have; or 0 if they differ, or have none. */
uint64_t rdma_readings_bits_per_s(const struct rdma_readings *readings);
/* Adds a finding for each long pause, since an adapter may keep pause frames from the capture. */
void rdma_readings_diagnose(const struct rdma_readings *readings, struct rdma_diagnosis *diagnosis);

struct rdma_report;

/* From counters_report.c. Lines of plain text. */
void rdma_word_counters(FILE *out, const struct rdma_report *report);
/* The value of "adapters". */
void rdma_write_counters_json(FILE *out, const struct rdma_report *report);

#endif
