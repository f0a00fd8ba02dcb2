/*
 * Gathers what a capture states of its own losses, for the RDMA analysis: the counts of a live
 * session, of pcapng files and of sidecars, and the gaps in a mirror's sequence numbers. A loss
 * that several of these state counts once. For the control thread.
 */
#ifndef RCAP_CLI_RDMA_LOSSES_H
#define RCAP_CLI_RDMA_LOSSES_H

#include "cli/rdma/report.h"
#include "engine/session.h"
#include "engine/stage/mirror_gaps.h"

/*
 * Once, before rdma_finish(). Tells the analysis, and sets what the report says of the loss. For
 * files, file_source_keep_drops() must have been called before the start.
 */
int rdma_state_losses(struct rdma *rdma, struct rdma_report *report, struct session *session,
		      const struct mirror_gaps *gaps, struct error *err);

#endif
