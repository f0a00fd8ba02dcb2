#include "writer/dump.h"

/*
 * A firing up to `before` after a window's end overlaps that window, so its file stays open for
 * that long. But somebody is waiting for a live file, and `before` may be hours.
 */
#define LINGER_MAX_NS (10 * NS_PER_S)
#define CLOCK_STEP_NS NS_PER_S

/* How far the writing may go. */
struct dump_progress {
	uint64_t before_ns;
	bool is_forced;	  /* past what is certain, to free memory */
	bool needs_lanes; /* it would go further but for them */
};

static uint64_t earlier_by(uint64_t time_ns, uint64_t by_ns)
{
	return time_ns == TIME_NEVER ? time_ns : time_ns - MIN(by_ns, time_ns);
}

static void follow_clock(struct dump *dump)
{
	uint64_t now_ns = trigger_now_ns(dump->trigger);

	dump->is_rewinding |= now_ns + CLOCK_STEP_NS < dump->clock_ns;
	dump->clock_ns = now_ns;
}

/* Like any writer, it waits less for late packets as its memory fills. */
static struct dump_progress
choose_progress(const struct dump *dump, const struct trigger_news *news, struct time_bounds bounds)
{
	uint64_t memory_bytes = trigger_config(dump->trigger)->memory_bytes, wanted_ns = 0;
	const struct chunk *first = merge_first(dump->merge);
	bool is_full = first && dump->merge->inbox->pool_bytes > memory_bytes / 16 * 15;

	if (is_full || (first && dump->merge->held_bytes > memory_bytes / 8 * 3))
		wanted_ns = first->newest_ns + 1;
	else if (news->window_count > WINDOWS_MAX / 2)
		wanted_ns = news->first.to_ns + 1;
	if (wanted_ns && (is_full || wanted_ns <= MAX(bounds.likely_ns, bounds.certain_ns)))
		return (struct dump_progress){ MAX(wanted_ns, bounds.certain_ns), true, false };
	return (struct dump_progress){ bounds.certain_ns, false, wanted_ns != 0 };
}

static void expire_before(struct dump *dump, uint64_t time_ns)
{
	trigger_note_expired(dump->trigger, merge_drop_before(dump->merge, time_ns), time_ns);
}

/* Whether the first window's file can be closed, once all of it has been passed on. */
static bool is_over(const struct dump *dump, const struct trigger_news *news,
		    struct dump_progress progress)
{
	uint64_t linger_ns = trigger_config(dump->trigger)->before_ns;

	if (news->window_count > 1 || progress.is_forced)
		linger_ns = 0;
	else if (!dump->merge->inbox->waits)
		linger_ns = MIN(linger_ns, LINGER_MAX_NS);
	return earlier_by(progress.before_ns, linger_ns) > news->first.to_ns;
}

static enum dump_result write_window(struct dump *dump, const struct trigger_news *news,
				     struct dump_progress progress)
{
	const struct window *window = &news->first;
	uint64_t end_ns = MIN(progress.before_ns, window->to_ns + 1), step_ns = end_ns;

	/* Until then another queue may bring an earlier firing, and so an earlier start. */
	if (!dump->has_begun && !progress.is_forced && end_ns <= window->fired.first_ns)
		return DUMP_WAITS;
	if (!dump->has_begun && !(dump->has_begun = trigger_begin_window(dump->trigger, window)))
		return DUMP_HAS_MORE;
	dump->window = *window;
	expire_before(dump, window->start_ns);
	if (merge_first(dump->merge))
		step_ns = MIN(end_ns, merge_first(dump->merge)->newest_ns + 1);
	merge_pass_before(dump->merge, step_ns);
	if (step_ns < end_ns)
		return DUMP_HAS_MORE;
	if (!is_over(dump, news, progress))
		return progress.is_forced ? DUMP_HAS_MORE : DUMP_WAITS;
	if (!trigger_end_window(dump->trigger, window))
		return DUMP_HAS_MORE;
	dump->has_begun = false;
	merge_restart(dump->merge);
	/* A stop cuts the window short. */
	if (!dump->merge->inbox->waits && !dump->is_rewinding)
		dump->window.to_ns = MIN(window->to_ns, MAX(dump->clock_ns, window->fired.last_ns));
	return DUMP_ENDED_WINDOW;
}

enum dump_result dump_step(struct dump *dump, struct time_bounds bounds, bool finishing)
{
	uint64_t expire_ns;
	struct trigger_news news;
	struct dump_progress progress;
	enum dump_result result;

	if (!dump->merge->inbox->waits)
		follow_clock(dump);
	if (finishing || dump->is_rewinding)
		bounds.certain_ns = bounds.likely_ns = TIME_NEVER;
	expire_ns = earlier_by(bounds.certain_ns, trigger_config(dump->trigger)->before_ns);
	trigger_poll(dump->trigger, expire_ns, &news);
	dump->latest_ns = news.latest_ns;
	for (struct chunk *chunk = news.wanted, *next; chunk; chunk = next) {
		next = chunk->next;
		merge_add(dump->merge, chunk, 0);
	}
	progress = choose_progress(dump, &news, bounds);
	if (news.window_count) {
		result = write_window(dump, &news, progress);
	} else {
		/* The merge may still hold the chunks in which the last window ended. */
		if (progress.is_forced)
			expire_ns = MAX(expire_ns, merge_first(dump->merge)->newest_ns + 1);
		expire_before(dump, expire_ns);
		if (dump->is_rewinding)
			trigger_restart(dump->trigger);
		dump->is_rewinding = false;
		result = progress.is_forced ? DUMP_HAS_MORE : DUMP_WAITS;
	}
	if (result != DUMP_HAS_MORE)
		merge_flush(dump->merge);
	return result == DUMP_WAITS && progress.needs_lanes ? DUMP_NEEDS_LANES : result;
}
