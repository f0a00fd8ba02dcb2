#include "writer/file/timetable.h"

#include "base/clock.h"

#define CLOCK_STEP_NS ((int64_t)NS_PER_S)
/* After the clock is set back, records with stamps from before still come for about this long. */
#define STEP_SETTLES_NS (2 * NS_PER_S)
#define REQUEST_WAITS_NS NS_PER_S

uint64_t timetable_now_ns(const struct timetable *timetable)
{
	return clock_utc_ns() + (uint64_t)timetable->link->clock_lead_ns;
}

static int64_t clock_offset_ns(const struct timetable *timetable)
{
	uint64_t steady_ns = clock_steady_ns();

	return (int64_t)(timetable_now_ns(timetable) - steady_ns);
}

void timetable_init(struct timetable *timetable, const struct link *link, uint64_t period_ns,
		    enum alignment alignment)
{
	*timetable = (struct timetable){
		.link = link,
		.period = { .length_ns = period_ns, .alignment = alignment },
	};
	timetable->clock_offset_ns = clock_offset_ns(timetable);
}

uint64_t timetable_end_ns(const struct timetable *timetable)
{
	return clock_steady_ns() < timetable->unsettled_until_ns ? TIME_NEVER
								 : timetable->period.end_ns;
}

/* A step forward ends the period by itself. After one back, it would not end for that long. */
static bool clock_was_set_back(struct timetable *timetable)
{
	int64_t before_ns = timetable->clock_offset_ns;

	timetable->clock_offset_ns = clock_offset_ns(timetable);
	return timetable->clock_offset_ns < before_ns - CLOCK_STEP_NS &&
	       timetable_now_ns(timetable) < timetable->period.start_ns;
}

bool timetable_follow_clock(struct timetable *timetable, uint64_t *complete_ns)
{
	if (!timetable->period.length_ns)
		return false;
	/* Workers that have ended promise all of the future, which is no time for a file. */
	*complete_ns = MIN(*complete_ns, timetable_now_ns(timetable));
	if (clock_was_set_back(timetable)) {
		timetable->unsettled_until_ns = clock_steady_ns() + STEP_SETTLES_NS;
		*complete_ns = timetable_now_ns(timetable);
	} else if (*complete_ns < timetable_end_ns(timetable)) {
		return false;
	}
	period_move_to(&timetable->period, *complete_ns);
	return true;
}

/* The packets that were on their way when it was asked to rotate still belong in the old file. */
bool timetable_request_is_due(struct timetable *timetable, uint64_t complete_ns)
{
	uint64_t now_ns = timetable_now_ns(timetable);

	if (!timetable->requested_ns)
		timetable->requested_ns = now_ns;
	if (complete_ns < timetable->requested_ns &&
	    now_ns - timetable->requested_ns < REQUEST_WAITS_NS)
		return false;
	timetable->requested_ns = 0;
	return true;
}
