#include "fleet/flows/gaps.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/timestamp.h"
#include "base/units.h"

/* In a large fleet some file is always on its way, and a search up to now must still succeed. */
#define USUAL_LAG_NS (900 * NS_PER_S)

enum { NAMES_SHOWN = 5 };

/* What one recorder's files in the window come to. */
struct window_files {
	bool has_flows, needs_captures, needs_waiting_captures;
	uint64_t lost, unstored, newest_ns;
	struct time_span lost_span;
};

/* Recorders of which the same is in doubt share a line. */
struct doubt {
	char names[NAMES_SHOWN * (RECORDER_NAME_MAX + 2) + 32];
	unsigned count;
	struct time_span times;
};

struct doubts {
	struct doubt silent, unreadable, behind, pruned;
};

static void widen(struct time_span *span, bool is_first, struct time_span by)
{
	span->first_ns = is_first ? by.first_ns : MIN(span->first_ns, by.first_ns);
	span->last_ns = MAX(span->last_ns, by.last_ns);
}

static void doubt_add(struct doubt *doubt, const char *name, uint64_t time_ns)
{
	widen(&doubt->times, !doubt->count, (struct time_span){ time_ns, time_ns });
	if (doubt->count < NAMES_SHOWN)
		sprintf(strchr(doubt->names, '\0'), "%s%s", doubt->count ? ", " : "", name);
	doubt->count++;
}

static const char *doubt_names(struct doubt *doubt)
{
	if (doubt->count > NAMES_SHOWN)
		sprintf(strchr(doubt->names, '\0'), " and %u more", doubt->count - NAMES_SHOWN);
	return doubt->names;
}

/* Both lists are in order of recorder, so `*next` only moves on. The result borrows the files. */
static struct shipped_files files_of(const struct shipped_files *list, const char *recorder,
				     size_t *next)
{
	size_t first;

	while (*next < list->count && strcmp(list->files[*next].recorder, recorder) < 0)
		++*next;
	for (first = *next; *next < list->count && !strcmp(list->files[*next].recorder, recorder);)
		++*next;
	return (struct shipped_files){ *next > first ? list->files + first : NULL, *next - first,
				       0 };
}

static bool is_in_window(const struct gap_search *search, const struct shipped_file *file)
{
	return window_meets(search->window, file->span.first_ns, file->span.last_ns);
}

/* Captures answer for flows too, where no flow output has every packet. */
static bool needs_captures(const struct gap_search *search, const struct recorder_status *recorder,
			   struct shipped_files list)
{
	bool has_partial_flows = false;

	if (search->needs_packets || search->meters_packets || !recorder->report.ships_flows)
		return true;
	for (size_t i = 0; i < list.count; i++) {
		const struct shipped_file *file = &list.files[i];

		if (!file->has_flows || !file->has_sidecar || !is_in_window(search, file))
			continue;
		if (file->sidecar.scope.every_packet)
			return false;
		has_partial_flows = true;
	}
	return has_partial_flows;
}

/* A flow output may have been added later, or taken away. Its own losses are told as such. */
static bool flow_files_meet(struct shipped_files list, struct time_span span)
{
	for (size_t i = 0; i < list.count; i++)
		if (list.files[i].has_flows &&
		    !time_span_is_empty(
			    time_span_within(time_span_rounded(list.files[i].span), span)))
			return true;
	return false;
}

static bool is_needed(const struct gap_search *search, const struct window_files *sum,
		      struct shipped_files list, const struct shipped_file *file)
{
	if (file->has_flows)
		return !search->needs_packets;
	return sum->needs_captures ||
	       (file->state == SHIPPED_LOST && !flow_files_meet(list, file->span));
}

static struct window_files sum_files(const struct gap_search *search,
				     const struct recorder_status *recorder,
				     struct shipped_files list)
{
	struct window_files sum = { .needs_captures = needs_captures(search, recorder, list) };
	struct time_span waiting = { recorder->report.captures_waiting_ns, TIME_NEVER };

	sum.needs_waiting_captures = sum.needs_captures || !flow_files_meet(list, waiting);
	for (size_t i = 0; i < list.count; i++) {
		const struct shipped_file *file = &list.files[i];

		if (!is_in_window(search, file))
			continue;
		sum.has_flows |= file->has_flows;
		if (!is_needed(search, &sum, list, file))
			continue;
		if (file->state == SHIPPED_LOST) {
			widen(&sum.lost_span, !sum.lost, file->span);
			sum.lost += file->lost_files ?: 1;
		} else {
			sum.unstored += !file->has_flows && !(file->url && *file->url);
			sum.newest_ns = MAX(sum.newest_ns, file->span.last_ns);
		}
	}
	return sum;
}

static bool tell_lost(const struct gap_search *search, const struct recorder_status *recorder,
		      const struct window_files *files)
{
	char first[TIMESTAMP_TEXT_MAX], last[TIMESTAMP_TEXT_MAX];

	if (files->lost)
		notify(search->notifier,
		       "this lacks %" PRIu64 " file%s of recorder %s, removed before %s shipped, "
		       "between %s and %s",
		       files->lost, plural(files->lost), recorder->name,
		       files->lost == 1 ? "it was" : "they were",
		       timestamp_format(files->lost_span.first_ns, first),
		       timestamp_format(files->lost_span.last_ns, last));
	return files->lost;
}

/* A search of flows knows better which captures it needs, and says so itself. */
static bool tell_unstored(const struct gap_search *search, const struct recorder_status *recorder,
			  const struct window_files *files)
{
	if (!search->needs_packets || !(files->unstored || (files->has_flows && !files->newest_ns &&
							    !recorder->report.ships_packets)))
		return false;
	if (files->unstored)
		notify(search->notifier,
		       "this lacks %" PRIu64
		       " capture%s of recorder %s, whose shipper had no --store",
		       files->unstored, plural(files->unstored), recorder->name);
	else
		notify(search->notifier, "this lacks recorder %s, which ships no captures",
		       recorder->name);
	return true;
}

/* Where the earliest file begins that is needed and waits to be shipped, or TIME_NEVER. */
static uint64_t waiting_since(const struct gap_search *search, const struct recorder_report *report,
			      const struct window_files *files)
{
	uint64_t flows_ns = search->needs_packets ? 0 : report->flows_waiting_ns;
	uint64_t captures_ns = files->needs_waiting_captures ? report->captures_waiting_ns : 0;

	return MIN(flows_ns ?: TIME_NEVER, captures_ns ?: TIME_NEVER);
}

static bool tell_backlog(const struct gap_search *search, const struct recorder_status *recorder,
			 const struct window_files *files)
{
	const struct recorder_report *report = &recorder->report;
	bool is_running = report->interval_ns && !report_is_overdue(report, search->now_ns);
	uint64_t since_ns = waiting_since(search, report, files);
	char text[TIMESTAMP_TEXT_MAX];

	/* The files had been closed by the time of the report. */
	if (since_ns == TIME_NEVER ||
	    !window_meets(search->window, since_ns,
			  is_running ? TIME_NEVER : MAX(since_ns, report->heard_ns)))
		return false;
	/* A second allows for --to now. */
	if (is_running && time_span_of(search->window).last_ns >= search->now_ns - NS_PER_S &&
	    since_ns + USUAL_LAG_NS >= search->now_ns)
		return false;
	notify(search->notifier,
	       "this lacks files of recorder %s from %s on, which are not shipped yet; "
	       "see rcap fleet status",
	       recorder->name, timestamp_format(since_ns, text));
	return true;
}

static void note_doubts(struct doubts *doubts, const struct gap_search *search,
			const struct recorder_status *recorder, const struct window_files *files)
{
	const struct recorder_report *report = &recorder->report;
	uint64_t end_ns = MIN(time_span_of(search->window).last_ns, search->now_ns);
	uint64_t since_ns = waiting_since(search, report, files),
		 whole_ns = MIN(files->newest_ns, since_ns);
	bool has_ended = report->heard_ns && !report->interval_ns;

	if (report_is_overdue(report, search->now_ns) ||
	    (has_ended && report->heard_ns + USUAL_LAG_NS < search->now_ns)) {
		if (report->heard_ns < end_ns)
			doubt_add(&doubts->silent, recorder->name, report->heard_ns);
	} else if (report->interval_ns && whole_ns < end_ns &&
		   end_ns + OPEN_FILE_NS > search->now_ns) {
		doubt_add(&doubts->behind, recorder->name, MAX(whole_ns, search->window.from_ns));
	}
	if (report->unreadable_files)
		doubt_add(&doubts->unreadable, recorder->name, 0);
	if (search->window.from_ns && search->window.from_ns < report->pruned_ns)
		doubt_add(&doubts->pruned, recorder->name, report->pruned_ns);
}

static void tell_doubts(struct doubts *doubts, const struct notifier *notifier)
{
	char text[TIMESTAMP_TEXT_MAX];

	if (doubts->silent.count)
		notify(notifier,
		       "warning: nothing has been heard from %s since %s, so later traffic may be "
		       "missing",
		       doubt_names(&doubts->silent),
		       timestamp_format(doubts->silent.times.last_ns, text));
	if (doubts->unreadable.count)
		notify(notifier, "warning: some files of %s fail to ship; see rcap fleet status",
		       doubt_names(&doubts->unreadable));
	if (doubts->pruned.count)
		notify(notifier, "warning: --keep may have removed what %s recorded before %s",
		       doubt_names(&doubts->pruned),
		       timestamp_format(doubts->pruned.times.last_ns, text));
	if (doubts->behind.count && doubts->behind.times.first_ns)
		notify(notifier, "traffic after %s may not be shipped yet from %s",
		       timestamp_format(doubts->behind.times.first_ns, text),
		       doubt_names(&doubts->behind));
	else if (doubts->behind.count)
		notify(notifier, "traffic may not be shipped yet from %s",
		       doubt_names(&doubts->behind));
}

unsigned gaps_tell(const struct gap_search *search)
{
	struct doubts doubts = { 0 };
	unsigned certain = 0;
	size_t next = 0;

	for (size_t i = 0; i < search->recorders->count; i++) {
		const struct recorder_status *recorder = &search->recorders->all[i];
		struct window_files files =
			sum_files(search, recorder, files_of(search->files, recorder->name, &next));

		if (recorder->is_unreachable)
			continue;
		certain += tell_lost(search, recorder, &files);
		certain += tell_unstored(search, recorder, &files);
		certain += tell_backlog(search, recorder, &files);
		note_doubts(&doubts, search, recorder, &files);
	}
	tell_doubts(&doubts, search->notifier);
	return certain;
}
