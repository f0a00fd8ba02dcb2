#include "writer/file/schedule.h"

#include "base/clock.h"

#define CLOCK_STEP_NS ((int64_t)NS_PER_S)
/* After the clock is set back, records with stamps from before still come for about this long. */
#define STEP_SETTLES_NS (2 * NS_PER_S)
#define REQUEST_WAITS_NS NS_PER_S

uint64_t schedule_now_ns(const struct schedule *schedule)
{
	return clock_utc_ns() + (uint64_t)schedule->link->clock_lead_ns;
}

static int64_t clock_offset_ns(const struct schedule *schedule)
{
	uint64_t steady_ns = clock_steady_ns();

	return (int64_t)(schedule_now_ns(schedule) - steady_ns);
}

void schedule_init(struct schedule *schedule, const struct link *link, uint64_t period_ns,
		   enum alignment alignment)
{
	*schedule = (struct schedule){
		.link = link,
		.period = { .length_ns = period_ns, .alignment = alignment },
	};
	schedule->clock_offset_ns = clock_offset_ns(schedule);
}

uint64_t schedule_end_ns(const struct schedule *schedule)
{
	return clock_steady_ns() < schedule->unsettled_until_ns ? TIME_NEVER
								: schedule->period.end_ns;
}

/*
 * A step forward ends the period by itself. After a step back, the period would last longer by the
 * size of the step, so it is ended early.
 */
static bool clock_was_set_back(struct schedule *schedule)
{
	int64_t before_ns = schedule->clock_offset_ns;

	schedule->clock_offset_ns = clock_offset_ns(schedule);
	return schedule->clock_offset_ns < before_ns - CLOCK_STEP_NS &&
	       schedule_now_ns(schedule) < schedule->period.start_ns;
}

bool schedule_follow_clock(struct schedule *schedule, uint64_t *complete_ns)
{
	if (!schedule->period.length_ns)
		return false;
	/* A worker that has ended has a watermark in the far future, where no file may begin. */
	*complete_ns = MIN(*complete_ns, schedule_now_ns(schedule));
	if (clock_was_set_back(schedule)) {
		schedule->unsettled_until_ns = clock_steady_ns() + STEP_SETTLES_NS;
		*complete_ns = schedule_now_ns(schedule);
	} else if (*complete_ns < schedule_end_ns(schedule)) {
		return false;
	}
	period_move_to(&schedule->period, *complete_ns);
	return true;
}

/* The packets that were on their way when it was asked to rotate still belong in the old file. */
bool schedule_request_is_due(struct schedule *schedule, uint64_t complete_ns)
{
	uint64_t now_ns = schedule_now_ns(schedule);

	if (!schedule->requested_ns)
		schedule->requested_ns = now_ns;
	if (complete_ns < schedule->requested_ns &&
	    now_ns - schedule->requested_ns < REQUEST_WAITS_NS)
		return false;
	schedule->requested_ns = 0;
	return true;
}
