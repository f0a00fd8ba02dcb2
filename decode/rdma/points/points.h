/*
 * Compares captures that were made at several points of a fabric, each by its own clock. It finds
 * between which two points packets were lost, and makes one capture of them all for the analysis.
 *
 * The packets wait until all have been read (spool.h), since only then are the clocks known
 * (clocks.h). A first pass over them finds the order of the points along each path (tracks.h). A
 * second judges the packets that a point lacks (losses.h), and passes on one point's copy of each.
 *
 * The caller owns it, and one thread at a time may use it.
 */
#ifndef RCAP_DECODE_RDMA_POINTS_POINTS_H
#define RCAP_DECODE_RDMA_POINTS_POINTS_H

#include "decode/rdma/points/comparison.h"
#include "decode/rdma/rdma.h"

struct points;

/* Points of different families are never taken for parts of one recording. */
struct points *points_new(unsigned count, const uint64_t *families, uint64_t seed,
			  struct error *err);
void points_free(struct points *points);

/* Each point's packets in their order. */
int points_add(struct points *points, unsigned point, uint32_t linktype,
	       const struct packet *packet, struct error *err);

/* Once. Adds the packets to the analysis, by one clock. The result lasts as long as `points`. */
struct point_comparison *points_finish(struct points *points, struct rdma *rdma, struct error *err);

#endif
