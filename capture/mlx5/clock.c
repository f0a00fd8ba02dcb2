/*
 * About ten times a second the control thread reads the card's clock and then the host's, which
 * makes a pair. The host's half can only be late, never early, so of the recent pairs the one that
 * implies the earliest present is the truest. The slope comes from two such pairs far apart.
 *
 * Pairs are kept on the steady clock, which runs at the rate of UTC but never steps.
 */
#include "capture/mlx5/clock.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

enum {
	READINGS_MIN = 8,
	DOUBT_SMALL_NS = 20000,
	HOST_STEP_MIN_NS = 100000,
	CARD_JUMP_MIN_NS = 1000000000,
	CARD_STEP_MIN_NS = 1000000,
	SLEW_PERIOD_NS = 100000000,
	SLEW_MAX_NS = SLEW_PERIOD_NS / 100,
	/* A crystal's error, and the 500 ppm by which NTP may bend the host's clock. */
	DRIFT_MAX_PPM = 1000,
	DRIFT_DOUBT_MAX_PPM = 20,
	MILLION = 1000000,
};

#define FIXED_ONE (INT64_C(1) << TICK_FRACTION_BITS)

uint64_t tick_scale_invert(const struct tick_scale *scale, uint64_t time_ns)
{
	__int128 span_ns = (int64_t)(time_ns - scale->time_ns);

	return scale->ticks + (uint64_t)(span_ns * FIXED_ONE / scale->slope);
}

struct tick_scale tick_scale_between(const struct tick_scale *from, const struct tick_scale *to)
{
	/* Where the slew ends, `from` has worked off the error that it knows of. */
	uint64_t ticks = from->ticks + (uint64_t)from->slew_ticks;

	return (struct tick_scale){
		.ticks = tick_scale_apply(from, ticks),
		.time_ns = tick_scale_apply(to, ticks),
		.slope = (int64_t)((__int128)to->slope * FIXED_ONE / from->slope),
	};
}

/*
 * UTC less the steady clock. A delay between the two reads makes it too small, so the largest wins.
 */
static uint64_t measure_utc_offset(void)
{
	int64_t best = INT64_MIN;

	for (int i = 0; i < READINGS_MIN; i++) {
		uint64_t utc_ns = clock_utc_ns();
		int64_t offset = (int64_t)(utc_ns - clock_steady_ns());

		best = MAX(best, offset);
	}
	return (uint64_t)best;
}

bool clock_pair_measure(struct clock_pair *pair, bool (*read_ticks)(void *, uint64_t *),
			void *context, uint64_t patience_ns)
{
	uint64_t start_ns = clock_steady_ns(), previous_began_ns = start_ns, previous, ticks;

	if (!read_ticks(context, &previous))
		return false;
	*pair = (struct clock_pair){ previous, clock_steady_ns(), DOUBT_UNBOUNDED, 0 };
	for (unsigned readings = 1;; readings++) {
		uint64_t began_ns = clock_steady_ns(), ended_ns;

		if (!read_ticks(context, &ticks))
			return false;
		ended_ns = clock_steady_ns();
		/*
		 * The register may show a stale value. One that has changed is known to date from
		 * after the previous read began, which bounds the doubt.
		 */
		if (ticks != previous && ended_ns - previous_began_ns < pair->doubt_ns)
			*pair = (struct clock_pair){ ticks, ended_ns, ended_ns - previous_began_ns,
						     0 };
		if (readings >= READINGS_MIN &&
		    (pair->doubt_ns <= DOUBT_SMALL_NS || ended_ns - start_ns >= patience_ns))
			break;
		previous = ticks;
		previous_began_ns = began_ns;
	}
	pair->utc_offset_ns = measure_utc_offset();
	return true;
}

struct clock_pair clock_pair_from_phc(const struct phc_reading *reading, uint64_t ticks)
{
	uint64_t utc_offset_ns = measure_utc_offset();

	return (struct clock_pair){ ticks, reading->utc_ns - utc_offset_ns,
				    MIN(reading->doubt_ns, DOUBT_UNBOUNDED), utc_offset_ns };
}

/* The writing half of a sequence lock. The words are atomic, so a torn read is no data race. */
static void publish(struct card_clock *clock)
{
	uint64_t words[ARRAY_SIZE(clock->words)];

	memcpy(words, &clock->scale, sizeof(words));
	atomic_fetch_add(&clock->version, 1);
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		atomic_store(&clock->words[i], words[i]);
	atomic_fetch_add(&clock->version, 1);
}

/* The reading half. It does not retry: the old scale is good for another batch. */
void card_clock_refresh(const struct card_clock *clock, struct tick_scale *scale, uint64_t *version)
{
	uint64_t words[ARRAY_SIZE(clock->words)];
	uint64_t latest = atomic_load(&clock->version);

	if (LIKELY(latest == *version) || latest & 1)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = atomic_load(&clock->words[i]);
	if (atomic_load(&clock->version) != latest)
		return;
	memcpy(scale, words, sizeof(words));
	*version = latest;
}

void card_clock_set(struct card_clock *clock, const struct tick_scale *scale, int64_t lead_ns)
{
	clock->scale = *scale;
	atomic_store(&clock->lead_ns, lead_ns);
	publish(clock);
}

uint64_t card_clock_now_ns(const struct card_clock *clock)
{
	return clock_utc_ns() + (clock ? (uint64_t)atomic_load(&clock->lead_ns) : 0);
}

/* Forgets everything but the slope, and takes the pair as true. Timestamps step here. */
static void restart(struct card_clock *clock, const struct clock_pair *pair)
{
	clock->history[0] = *pair;
	clock->history_count = 1;
	clock->utc_offset_ns = pair->utc_offset_ns;
	clock->scale.ticks = pair->ticks;
	clock->scale.time_ns = pair->steady_ns + pair->utc_offset_ns;
	clock->scale.slew = 0;
	clock->scale.steps++;
	publish(clock);
}

void card_clock_init(struct card_clock *clock, uint64_t rate_khz, uint64_t tick_mask,
		     const struct clock_pair *pair)
{
	memset(clock, 0, sizeof(*clock));
	clock->nominal_slope = (int64_t)(NS_PER_MS * FIXED_ONE / rate_khz);
	clock->scale.slope = clock->nominal_slope;
	clock->scale.slew_ticks = (int64_t)(SLEW_PERIOD_NS / NS_PER_MS * rate_khz);
	clock->scale.spare_bits = (uint64_t)__builtin_clzll(tick_mask);
	restart(clock, pair);
}

/* The steady time at `ticks`, going by one pair. */
static int64_t project(const struct card_clock *clock, const struct clock_pair *pair,
		       uint64_t ticks)
{
	__int128 span = tick_scale_span(&clock->scale, pair->ticks, ticks);

	return (int64_t)pair->steady_ns +
	       (int64_t)(span * clock->scale.slope >> TICK_FRACTION_BITS);
}

/* The least late of `count` pairs. */
static const struct clock_pair *truest(const struct card_clock *clock,
				       const struct clock_pair *pairs, unsigned count)
{
	const struct clock_pair *best = pairs;

	for (unsigned i = 1; i < count; i++)
		if (project(clock, &pairs[i], best->ticks) <= (int64_t)best->steady_ns)
			best = &pairs[i];
	return best;
}

static void remember(struct card_clock *clock, const struct clock_pair *pair)
{
	const struct clock_pair *best = truest(clock, clock->history, clock->history_count);

	/* A doubtful pair must not push out good ones, unless it proves them late. */
	if (pair->doubt_ns > MAX(DOUBT_SMALL_NS, 2 * best->doubt_ns) &&
	    project(clock, best, pair->ticks) <= (int64_t)pair->steady_ns)
		return;
	if (clock->history_count == CLOCK_HISTORY)
		memmove(clock->history, clock->history + 1, --clock->history_count * sizeof(*pair));
	clock->history[clock->history_count++] = *pair;
}

/*
 * Measures the card's rate between the best pairs of the oldest and the newest quarter of the
 * history. The result is ignored if their doubt is too large for their distance, or no crystal
 * could be so far off.
 */
static void measure_slope(struct card_clock *clock)
{
	unsigned count = clock->history_count, quarter = (count + 3) / 4;
	const struct clock_pair *from = truest(clock, clock->history, quarter);
	const struct clock_pair *to = truest(clock, clock->history + count - quarter, quarter);
	int64_t span = tick_scale_span(&clock->scale, from->ticks, to->ticks);
	uint64_t span_ns = to->steady_ns - from->steady_ns;
	__int128 slope, leeway = clock->nominal_slope * DRIFT_MAX_PPM / MILLION;

	if (span <= 0 || from->doubt_ns + to->doubt_ns > span_ns * DRIFT_DOUBT_MAX_PPM / MILLION)
		return;
	slope = (__int128)span_ns * FIXED_ONE / span;
	if (slope >= clock->nominal_slope - leeway && slope <= clock->nominal_slope + leeway)
		clock->scale.slope = (int64_t)slope;
}

void card_clock_update(struct card_clock *clock, const struct clock_pair *pair)
{
	uint64_t shown_ns = tick_scale_apply(&clock->scale, pair->ticks);
	int64_t shown_steady_ns = (int64_t)(shown_ns - clock->utc_offset_ns), error_ns;
	bool host_stepped =
		llabs((int64_t)(pair->utc_offset_ns - clock->utc_offset_ns)) >= HOST_STEP_MIN_NS;
	bool card_jumped = pair->doubt_ns <= DOUBT_SMALL_NS &&
			   llabs((int64_t)pair->steady_ns - shown_steady_ns) >= CARD_JUMP_MIN_NS;

	if (host_stepped || card_jumped) {
		restart(clock, pair);
		return;
	}
	remember(clock, pair);
	measure_slope(clock);
	/*
	 * Start from the time that the old scale shows, so that the two join up, and work the error
	 * off over the next period, at no more than 1% of the clock's rate.
	 */
	error_ns =
		project(clock, truest(clock, clock->history, clock->history_count), pair->ticks) -
		shown_steady_ns;
	error_ns = MIN(MAX(error_ns, -SLEW_MAX_NS), SLEW_MAX_NS);
	clock->scale.ticks = pair->ticks;
	clock->scale.time_ns = shown_ns;
	clock->scale.slew = error_ns * FIXED_ONE / clock->scale.slew_ticks;
	publish(clock);
}

void card_clock_update_settable(struct card_clock *clock, const struct clock_pair *pair)
{
	uint64_t shown_ns = tick_scale_apply(&clock->scale, pair->ticks);
	int64_t error_ns = (int64_t)(pair->steady_ns + pair->utc_offset_ns - shown_ns);

	if ((uint64_t)llabs(error_ns) >= CARD_STEP_MIN_NS + pair->doubt_ns)
		restart(clock, pair);
	else
		card_clock_update(clock, pair);
}
