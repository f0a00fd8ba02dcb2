#include "writer/period.h"

#include "base/clock.h"

static int64_t local_offset_ns(uint64_t time_ns)
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);
	struct tm local;

	return localtime_r(&seconds, &local) ? local.tm_gmtoff * (int64_t)NS_PER_S : 0;
}

/* The last time, not after time_ns, that is a whole number of periods from the anchor. */
static uint64_t boundary_before(uint64_t time_ns, int64_t anchor_ns, uint64_t length_ns)
{
	int64_t past = ((int64_t)time_ns - anchor_ns) % (int64_t)length_ns;
	uint64_t back = (uint64_t)(past < 0 ? past + (int64_t)length_ns : past);

	return back < time_ns ? time_ns - back : 0;
}

void period_begin(struct period *period, uint64_t time_ns)
{
	period->start_ns = time_ns;
	period_move_to(period, time_ns);
}

void period_move_to(struct period *period, uint64_t time_ns)
{
	int64_t anchor_ns = period->alignment == ALIGN_NONE ? (int64_t)period->start_ns : 0;

	if (!period->length_ns) {
		period->start_ns = time_ns;
		period->end_ns = TIME_NEVER;
		return;
	}
	if (period->alignment == ALIGN_LOCAL)
		anchor_ns = -local_offset_ns(time_ns);
	period->start_ns = boundary_before(time_ns, anchor_ns, period->length_ns);
	period->end_ns = period->start_ns + period->length_ns;
	if (period->alignment == ALIGN_LOCAL) {
		/* A day on which the clocks change is longer or shorter, and still one period. */
		int64_t change_ns = local_offset_ns(period->end_ns) + anchor_ns;

		if (change_ns % (int64_t)period->length_ns && period->end_ns - change_ns > time_ns)
			period->end_ns -= (uint64_t)change_ns;
	}
}
