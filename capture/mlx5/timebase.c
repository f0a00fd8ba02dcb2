#include "capture/mlx5/timebase.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

enum {
	/* How long a pairing may wait for a good reading of the card's clock. */
	FIRST_PAIRING_NS = 100000000,
	PAIRING_NS = 250000,
	BUSY_TRIES = 100,
	NANOSECOND_KHZ = 1000000,
	/* A time of day that moves this far from its own course has been set. */
	OWN_STEP_MIN_NS = 1000000,
};

/* From ticks to the card's time of day, as the driver publishes it (mlx5dv.h:mlx5dv_ts_to_ns). */
static bool read_own_scale(const struct timebase *timebase, struct tick_scale *scale)
{
	struct mlx5dv_clock_info info;
	int code = EBUSY;

	/* The driver shares a page with us, and EBUSY means that it is updating it. */
	for (int tries = 0; tries < BUSY_TRIES && code == EBUSY; tries++)
		code = mlx5dv_get_clock_info(timebase->device->context, &info);
	if (code || !info.mask || !info.mult || info.shift >= 64)
		return false;
	*scale = (struct tick_scale){
		.ticks = info.last_cycles,
		.time_ns = info.nsec + (info.frac >> info.shift),
		.slope = (int64_t)(((uint64_t)info.mult << TICK_FRACTION_BITS) >> info.shift),
		.spare_bits = (uint64_t)__builtin_clzll(info.mask),
	};
	return true;
}

/* Reads the clock that CQEs are stamped by. A time of day counts as ticks of a nanosecond. */
static bool read_stamp(void *context, uint64_t *stamp)
{
	const struct timebase *timebase = context;
	struct tick_scale own;

	if (!mlx5_device_read_ticks(timebase->device, stamp))
		return false;
	if (timebase->stamps == STAMPS_TICKS)
		return true;
	if (!read_own_scale(timebase, &own))
		return false;
	*stamp = tick_scale_apply(&own, *stamp);
	return true;
}

/*
 * With pages over 4 KiB, Linux does not map the register (hw/mlx5/main.c:mlx5_ib_mmap). But the PTP
 * clock shows the same time of day as the shared page, which thus leads back to the ticks. The page
 * is read on both sides, in case the clock is set in between.
 */
static bool pair_by_phc(const struct timebase *timebase, struct clock_pair *pair)
{
	struct tick_scale before, after;
	struct phc_reading reading;

	for (int tries = 0; tries < BUSY_TRIES; tries++) {
		if (!read_own_scale(timebase, &before) ||
		    !phc_read(&timebase->device->phc, &reading) ||
		    !read_own_scale(timebase, &after))
			return false;
		if (memcmp(&before, &after, sizeof(after)) != 0)
			continue;
		*pair = clock_pair_from_phc(&reading,
					    timebase->stamps == STAMPS_TICKS
						    ? tick_scale_invert(&after, reading.card_ns)
						    : reading.card_ns);
		return true;
	}
	return false;
}

static bool measure(struct timebase *timebase, struct clock_pair *pair, uint64_t patience_ns)
{
	return timebase->reads_phc ? pair_by_phc(timebase, pair)
				   : clock_pair_measure(pair, read_stamp, timebase, patience_ns);
}

/* Publishes the scales for the card's time of day, and notes how far that is from UTC. */
static void follow_own_clock(struct timebase *timebase, uint64_t stamp)
{
	struct tick_scale own = { .slope = INT64_C(1) << TICK_FRACTION_BITS }, utc_to_own;
	const struct tick_scale *before = &timebase->own.scale;
	uint64_t own_ns;

	if (timebase->stamps == STAMPS_TIME_OF_DAY)
		own.ticks = own.time_ns = stamp;
	else if (!read_own_scale(timebase, &own))
		return;
	own_ns = tick_scale_apply(&own, stamp);
	timebase->offset_ns = (int64_t)(own_ns - tick_scale_apply(&timebase->utc.scale, stamp));
	timebase->knows_offset = true;
	own.steps = before->steps +
		    (llabs((int64_t)(own_ns - tick_scale_apply(before, stamp))) >= OWN_STEP_MIN_NS);
	card_clock_set(&timebase->own, &own, timebase->offset_ns);
	utc_to_own = tick_scale_between(&timebase->utc.scale, &own);
	card_clock_set(&timebase->utc_to_own, &utc_to_own, timebase->offset_ns);
}

void timebase_start(struct timebase *timebase, const struct mlx5_device *device, enum stamps stamps,
		    bool keep_own)
{
	uint64_t rate_khz = stamps == STAMPS_TICKS ? device->attr.hca_core_clock : NANOSECOND_KHZ;
	uint64_t mask =
		stamps == STAMPS_TICKS ? device->attr.completion_timestamp_mask : UINT64_MAX;
	struct tick_scale own;
	struct clock_pair pair;
	uint64_t ticks;

	*timebase = (struct timebase){ .device = device,
				       .stamps = stamps,
				       .reads_phc = !mlx5_device_read_ticks(device, &ticks) };
	/* The page knows only the low bits of the ticks. */
	if (timebase->reads_phc && stamps == STAMPS_TICKS && read_own_scale(timebase, &own))
		mask &= UINT64_MAX >> own.spare_bits;
	if (stamps == STAMPS_NONE || !rate_khz || !mask ||
	    !measure(timebase, &pair, FIRST_PAIRING_NS)) {
		timebase->stamps = STAMPS_NONE;
		return;
	}
	card_clock_init(&timebase->utc, rate_khz, mask, &pair);
	follow_own_clock(timebase, pair.ticks);
	timebase->keeps_own = keep_own && timebase->knows_offset;
}

void timebase_update(struct timebase *timebase)
{
	struct clock_pair pair;

	if (timebase->stamps == STAMPS_NONE || !measure(timebase, &pair, PAIRING_NS))
		return;
	/*
	 * A removed device's registers become a page of zeros (Linux
	 * core/uverbs_main.c:rdma_umap_fault).
	 */
	if (!pair.ticks)
		return;
	if (timebase->stamps == STAMPS_TICKS)
		card_clock_update(&timebase->utc, &pair);
	else
		card_clock_update_settable(&timebase->utc, &pair);
	follow_own_clock(timebase, pair.ticks);
}

const struct card_clock *timebase_clock(const struct timebase *timebase)
{
	if (timebase->stamps == STAMPS_NONE)
		return NULL;
	return timebase->keeps_own ? &timebase->own : &timebase->utc;
}
