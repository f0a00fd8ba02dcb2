/*
 * Finds which capture points saw the same packets, and how their clocks differ. It keeps a sample
 * that is chosen by fingerprint, so that all points keep the same packets. For one thread at a
 * time.
 */
#ifndef RCAP_DECODE_RDMA_POINTS_CLOCKS_H
#define RCAP_DECODE_RDMA_POINTS_CLOCKS_H

#include "base/clock.h"
#include "decode/rdma/points/identity.h"

/* The longest that a packet may take from one point to another, by the corrected clocks. */
#define TRANSIT_MAX_NS (200 * NS_PER_MS)

struct point_clock {
	/* The caller's: the span of its stamps, and a number that similar file names share. */
	uint64_t first_ns, last_ns, family;

	uint16_t part_of;   /* itself, or the point of which it is a stripe or a rotated file */
	uint16_t reference; /* whose clock is used by all that share packets, directly or not */
	bool is_compared;   /* it shares packets with another */
	double lead_ns;	    /* over the reference, at first_ns */
	double drift;	    /* how much the lead grows in a nanosecond */
};

struct clock_samples;

/* NULL for want of memory. Free it with free(). */
struct clock_samples *clock_samples_new(void);
void clock_samples_add(struct clock_samples *samples, const struct packet_identity *identity,
		       unsigned point, uint64_t time_ns);

/* Once, at the end. False for want of memory. */
bool clocks_align(struct point_clock *clocks, unsigned points, struct clock_samples *samples);

static inline double point_clock_lead_ns(const struct point_clock *clock, uint64_t time_ns)
{
	return clock->lead_ns + clock->drift * (double)(int64_t)(time_ns - clock->first_ns);
}

static inline uint64_t point_clock_correct(const struct point_clock *clock, uint64_t time_ns)
{
	const double limit_ns = 0x1p62;
	double lead_ns = MAX(MIN(point_clock_lead_ns(clock, time_ns), limit_ns), -limit_ns);

	return time_ns -
	       (lead_ns < 0 ? (uint64_t)(int64_t)lead_ns : MIN((uint64_t)lead_ns, time_ns));
}

#endif
