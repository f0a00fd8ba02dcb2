/*
 * A stage that changes nothing. It reads the sequence numbers of ERSPAN before `decap` takes them
 * off, and notes the copies that were lost between a switch and the capture. A session must reach
 * one worker. The caller owns the notes, and reads them once the workers have ended.
 */
#ifndef RCAP_ENGINE_STAGE_MIRROR_GAPS_H
#define RCAP_ENGINE_STAGE_MIRROR_GAPS_H

#include "engine/stage/stage.h"
#include "format/pcap/drops.h"

/* Starts as zeroes. */
struct mirror_gaps {
	struct mirror_worker *workers;
	unsigned worker_count;
};

extern const struct stage_kind stage_mirror_gaps;

void mirror_gaps_visit(const struct mirror_gaps *gaps,
		       void (*visit)(void *context, struct drop drop), void *context);
void mirror_gaps_destroy(struct mirror_gaps *gaps);

#endif
