/* What comes of comparing the captures of several points. See points.h. */
#ifndef RCAP_DECODE_RDMA_POINTS_COMPARISON_H
#define RCAP_DECODE_RDMA_POINTS_COMPARISON_H

#include "base/net/link.h"
#include "decode/rdma/findings.h"

enum { POINTS_MAX = LINKS_MAX, SEGMENTS_MAX = 1 << 16 };

struct capture_point {
	uint16_t part_of;   /* itself, or the point that has its counts */
	uint16_t reference; /* whose clock the report uses for it */
	bool is_compared;   /* it shares packets with another point */
	int64_t clock_lead_ns;
	uint64_t packets;
	uint64_t shared; /* another point saw them too */
	uint64_t missed; /* they passed it, and are not in its capture */
};

/* The way from one point to the next, for the packets from one host to another. */
struct path_segment {
	char source[RDMA_ADDRESS_TEXT_MAX], destination[RDMA_ADDRESS_TEXT_MAX];
	uint16_t from, to;
	uint64_t packets; /* that the first point saw */
	uint64_t lost;
	uint64_t uncertain;   /* those of them that go-back-N would have sent again anyway */
	uint64_t unconfirmed; /* lost, or else missed by the second capture */
};

struct point_comparison {
	unsigned point_count, segment_count;
	uint64_t left_out; /* packets that were not compared, or whose segment had no room */
	struct capture_point points[POINTS_MAX];
	struct path_segment segments[SEGMENTS_MAX]; /* those that lack packets, the worst first */
};

/* Takes back the uncertain losses that a point's own stated loss can explain. */
void comparison_note_loss(struct point_comparison *comparison, unsigned point, uint64_t packets);
void comparison_sort(struct point_comparison *comparison);

#endif
