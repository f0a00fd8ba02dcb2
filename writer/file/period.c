#include "writer/file/period.h"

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

static uint64_t local_boundary_before(uint64_t time_ns, uint64_t length_ns)
{
	return boundary_before(time_ns, -local_offset_ns(time_ns), length_ns);
}

/* Bisects for a change of the UTC offset after early_ns and by late_ns. 0 if there is none. */
static uint64_t find_clock_change(uint64_t early_ns, uint64_t late_ns)
{
	int64_t offset_ns = local_offset_ns(early_ns);

	if (local_offset_ns(late_ns) == offset_ns)
		return 0;
	while (late_ns - early_ns > 1) {
		uint64_t middle_ns = early_ns + (late_ns - early_ns) / 2;

		if (local_offset_ns(middle_ns) == offset_ns)
			early_ns = middle_ns;
		else
			late_ns = middle_ns;
	}
	return late_ns;
}

/* Whether the local clock jumps onto a boundary, or over one. */
static bool change_ends_period(uint64_t change_ns, uint64_t length_ns)
{
	uint64_t before_ns = change_ns - 1 + (uint64_t)local_offset_ns(change_ns - 1);
	uint64_t after_ns = change_ns + (uint64_t)local_offset_ns(change_ns);

	return !(after_ns % length_ns) || before_ns / length_ns != after_ns / length_ns;
}

/* A day on which the clocks change is longer or shorter, and still one period. */
static void move_by_local_clock(struct period *period, uint64_t time_ns)
{
	uint64_t length_ns = period->length_ns, change_ns;

	period->start_ns = local_boundary_before(time_ns, length_ns);
	period->end_ns = period->start_ns + length_ns;
	if ((change_ns = find_clock_change(period->start_ns, time_ns)))
		period->start_ns = change_ends_period(change_ns, length_ns)
					   ? change_ns
					   : local_boundary_before(change_ns - 1, length_ns);
	if ((change_ns = find_clock_change(time_ns, period->end_ns)))
		period->end_ns = change_ends_period(change_ns, length_ns)
					 ? change_ns
					 : local_boundary_before(change_ns, length_ns) + length_ns;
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
	} else if (period->alignment == ALIGN_LOCAL) {
		move_by_local_clock(period, time_ns);
	} else {
		period->start_ns = boundary_before(time_ns, anchor_ns, period->length_ns);
		period->end_ns = period->start_ns + period->length_ns;
	}
}
