/* The time scale of a source's stamps, kept up from the card's clock. For the control thread. */
#ifndef RCAP_CAPTURE_MLX5_TIMEBASE_H
#define RCAP_CAPTURE_MLX5_TIMEBASE_H

#include "capture/mlx5/clock.h"
#include "capture/mlx5/device.h"

struct timebase {
	const struct mlx5_device *device;
	enum stamps stamps;
	bool keeps_own; /* stamps are on the card's time of day, and not on UTC */
	bool knows_offset;
	int64_t offset_ns; /* the card's time of day less UTC */
	struct card_clock utc, own;
	struct card_clock utc_to_own; /* its ticks are the host's stamps */
};

/* Makes do with STAMPS_NONE if the clock cannot be read, and with UTC if its time of day cannot. */
void timebase_start(struct timebase *timebase, const struct mlx5_device *device, enum stamps stamps,
		    bool keep_own);
/* To be called about ten times a second. */
void timebase_update(struct timebase *timebase);

/* What the workers convert by. NULL with STAMPS_NONE. */
const struct card_clock *timebase_clock(const struct timebase *timebase);

#endif
