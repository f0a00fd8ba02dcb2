/*
 * Keeps a source's time scales up to date from the card. The card has a free-running counter of
 * ticks, and the driver derives a time of day from it, which ptp4l may steer and which is then
 * usually TAI. So by default rcap ignores that, and pairs the ticks with the host's UTC (clock.h).
 *
 * It borrows the device. The functions are for the control thread; workers only read the clocks.
 */
#ifndef RCAP_CAPTURE_MLX5_TIMEBASE_H
#define RCAP_CAPTURE_MLX5_TIMEBASE_H

#include "capture/mlx5/clock.h"
#include "capture/mlx5/device.h"

struct timebase {
	const struct mlx5_device *device;
	enum stamps stamps;
	bool keeps_own; /* stamps are on the card's time of day, and not on UTC */
	bool reads_phc; /* the ticks cannot be read, and are worked out from the PTP clock */
	bool knows_offset;
	int64_t offset_ns; /* the card's time of day less UTC */
	struct card_clock utc, own;
	struct card_clock utc_to_own; /* for packet sockets, whose stamps are on UTC */
};

/* Makes do with STAMPS_NONE if the clock cannot be read, and with UTC if its time of day cannot. */
void timebase_start(struct timebase *timebase, const struct mlx5_device *device, enum stamps stamps,
		    bool keep_own);
/* To be called about ten times a second. */
void timebase_update(struct timebase *timebase);

/* What the workers convert by. NULL with STAMPS_NONE. */
const struct card_clock *timebase_clock(const struct timebase *timebase);

#endif
