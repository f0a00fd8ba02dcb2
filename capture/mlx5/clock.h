/*
 * Turns the card's ticks into UTC. The control thread pairs the two clocks and publishes a scale;
 * each worker keeps a copy, which it refreshes once a batch and never waits for.
 *
 * Successive scales join up: an error is worked off gradually. Only a jump of one of the clocks
 * themselves makes a step.
 */
#ifndef RCAP_CAPTURE_MLX5_CLOCK_H
#define RCAP_CAPTURE_MLX5_CLOCK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"
#include "capture/netdev/phc.h"

enum { TICK_FRACTION_BITS = 32, CLOCK_HISTORY = 32 };

/*
 * A line through (ticks, time_ns). The slew adds to its slope for slew_ticks and no longer, so a
 * scale that nobody renews does not overshoot. Slopes are ns per tick, in fixed point.
 */
struct tick_scale {
	uint64_t ticks, time_ns;
	int64_t slope, slew, slew_ticks;
	uint64_t spare_bits; /* how far short of 64 bits the card's counter is */
	uint64_t steps;	     /* stamps may go backwards only when this changes */
};

/* Signed, across the counter's wrap. */
static inline int64_t tick_scale_span(const struct tick_scale *scale, uint64_t from, uint64_t to)
{
	return (int64_t)((to - from) << scale->spare_bits) >> scale->spare_bits;
}

static inline uint64_t tick_scale_apply(const struct tick_scale *scale, uint64_t ticks)
{
	int64_t span = tick_scale_span(scale, scale->ticks, ticks);
	int64_t slewed = MIN(MAX(span, 0), scale->slew_ticks) * scale->slew;

	return scale->time_ns +
	       (uint64_t)(((__int128)span * scale->slope + slewed) >> TICK_FRACTION_BITS);
}

/* The ticks at a time, for a scale with no slew. */
uint64_t tick_scale_invert(const struct tick_scale *scale, uint64_t time_ns);

/*
 * Given two scales of one counter, returns the scale that converts times of `from` to those of
 * `to`.
 */
struct tick_scale tick_scale_between(const struct tick_scale *from, const struct tick_scale *to);

/* A straight stretch of a scale, short enough for 64-bit arithmetic to give the same times. */
struct tick_line {
	uint64_t time_ns, fraction, slope;
	uint64_t span_limit; /* it holds for fewer ticks than this from its start */
};

static inline struct tick_line tick_scale_line(const struct tick_scale *scale, uint64_t ticks)
{
	/* Under a second of nanoseconds, and room for a slope of 256 ns a tick. */
	enum { LINE_SPAN_BITS = 23, LINE_SLOPE_BITS = 63 - LINE_SPAN_BITS };
	int64_t span = tick_scale_span(scale, scale->ticks, ticks);
	bool slews = span >= 0 && span < scale->slew_ticks;
	/* Where the line next bends: at the slew's start or end, or where the span would wrap. */
	uint64_t bend = span < 0 ? 0
			: slews	 ? (uint64_t)scale->slew_ticks
				 : INT64_MAX >> scale->spare_bits;
	uint64_t slope = (uint64_t)(scale->slope + (slews ? scale->slew : 0));
	uint64_t slewed = (uint64_t)(MIN(MAX(span, 0), scale->slew_ticks) * scale->slew);

	return (struct tick_line){
		.time_ns = tick_scale_apply(scale, ticks),
		.fraction = (uint32_t)((uint64_t)span * (uint64_t)scale->slope + slewed),
		.slope = slope,
		.span_limit = slope >> LINE_SLOPE_BITS
				      ? 0
				      : MIN(bend - (uint64_t)span, UINT64_C(1) << LINE_SPAN_BITS),
	};
}

static inline uint64_t tick_line_apply(const struct tick_line *line, uint64_t span)
{
	return line->time_ns + ((span * line->slope + line->fraction) >> TICK_FRACTION_BITS);
}

/* The card showed `ticks` no later than `steady_ns`, and probably not doubt_ns before that. */
struct clock_pair {
	uint64_t ticks, steady_ns, doubt_ns;
	uint64_t utc_offset_ns; /* UTC less the steady clock: it changes only if UTC is stepped */
};

#define DOUBT_UNBOUNDED UINT32_MAX

struct card_clock {
	/* Shared, as a sequence lock: the version is odd during a change. */
	_Atomic uint64_t version;
	_Atomic uint64_t words[sizeof(struct tick_scale) / sizeof(uint64_t)];
	_Atomic int64_t lead_ns; /* how far the scale is ahead of UTC; 0 unless it is set */

	/* The control thread's own. */
	struct tick_scale scale;
	int64_t nominal_slope;
	uint64_t utc_offset_ns;
	struct clock_pair history[CLOCK_HISTORY]; /* oldest first */
	unsigned history_count;
};

/*
 * The best of several readings of the card's clock. While that clock seems to stand still, it goes
 * on for up to patience_ns. False if read_ticks() fails.
 */
bool clock_pair_measure(struct clock_pair *pair, bool (*read_ticks)(void *, uint64_t *),
			void *context, uint64_t patience_ns);

/* A pair for `ticks`, which is the reading's card_ns on the scale that the caller stamps by. */
struct clock_pair clock_pair_from_phc(const struct phc_reading *reading, uint64_t ticks);

void card_clock_init(struct card_clock *clock, uint64_t rate_khz, uint64_t tick_mask,
		     const struct clock_pair *pair);

/* To be called about ten times a second. */
void card_clock_update(struct card_clock *clock, const struct clock_pair *pair);

/* The same for a time of day, which ptp4l may set. A step of a millisecond is followed at once. */
void card_clock_update_settable(struct card_clock *clock, const struct clock_pair *pair);

/* For a clock that follows a given scale, instead of the calls above. It starts zeroed. */
void card_clock_set(struct card_clock *clock, const struct tick_scale *scale, int64_t lead_ns);

/* For any thread: the present on the clock's scale. With no clock, that is UTC. */
uint64_t card_clock_now_ns(const struct card_clock *clock);

/* For any thread. Copies the scale if it is not that of *version (first 0) nor being changed. */
void card_clock_refresh(const struct card_clock *clock, struct tick_scale *scale,
			uint64_t *version);

#endif
