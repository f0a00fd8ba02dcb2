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
	bool has_flows;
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

/* A recorder that keeps no flows answers for them with its packets. */
static bool needs_captures(const struct gap_search *search, const struct recorder_status *recorder)
{
	return search->needs_packets || !recorder->report.ships_flows;
}

/* Both lists are in order of recorder, so `*next` only moves on. */
static struct window_files sum_files(const struct gap_search *search,
				     const struct recorder_status *recorder, size_t *next)
{
	struct window_files sum = { 0 };

	for (; *next < search->files->count; ++*next) {
		const struct shipped_file *file = &search->files->files[*next];
		bool is_needed =
			file->has_flows ? !search->needs_packets : needs_captures(search, recorder);
		int order = strcmp(file->recorder, recorder->name);

		if (order > 0)
			break;
		if (order < 0 ||
		    !window_meets(search->window, file->span.first_ns, file->span.last_ns))
			continue;
		sum.has_flows |= file->has_flows;
		if (!is_needed)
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

static uint64_t waiting_since(const struct gap_search *search,
			      const struct recorder_status *recorder)
{
	const struct recorder_report *report = &recorder->report;

	if (search->needs_packets)
		return report->captures_waiting_ns;
	return report->flows_waiting_ns ?: report->ships_flows ? 0 : report->captures_waiting_ns;
}

static bool tell_backlog(const struct gap_search *search, const struct recorder_status *recorder)
{
	uint64_t since_ns = waiting_since(search, recorder);
	uint64_t last_ns = time_span_of(search->window).last_ns;
	bool reaches_now = last_ns >= search->now_ns - NS_PER_S; /* also with --to now */
	char text[TIMESTAMP_TEXT_MAX];

	if (!since_ns || since_ns > last_ns ||
	    (reaches_now && since_ns + USUAL_LAG_NS >= search->now_ns))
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
	bool has_ended = report->heard_ns && !report->interval_ns;

	if (report_is_overdue(report, search->now_ns) ||
	    (has_ended && report->heard_ns + USUAL_LAG_NS < search->now_ns)) {
		if (report->heard_ns < end_ns)
			doubt_add(&doubts->silent, recorder->name, report->heard_ns);
	} else if (report->interval_ns && files->newest_ns < end_ns &&
		   end_ns + OPEN_FILE_NS > search->now_ns) {
		doubt_add(&doubts->behind, recorder->name,
			  MAX(files->newest_ns, search->window.from_ns));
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
		notify(notifier,
		       "warning: files that cannot be read are not shipped from %s; see rcap fleet "
		       "status",
		       doubt_names(&doubts->unreadable));
	if (doubts->pruned.count)
		notify(notifier, "warning: --keep may have removed what %s recorded before %s",
		       doubt_names(&doubts->pruned),
		       timestamp_format(doubts->pruned.times.last_ns, text));
	if (doubts->behind.count && doubts->behind.times.first_ns)
		notify(notifier, "traffic after %s may still be in the open files of %s",
		       timestamp_format(doubts->behind.times.first_ns, text),
		       doubt_names(&doubts->behind));
	else if (doubts->behind.count)
		notify(notifier, "traffic may still be in the open files of %s",
		       doubt_names(&doubts->behind));
}

unsigned gaps_tell(const struct gap_search *search)
{
	struct doubts doubts = { 0 };
	unsigned certain = 0;
	size_t next = 0;

	for (size_t i = 0; i < search->recorders->count; i++) {
		const struct recorder_status *recorder = &search->recorders->all[i];
		struct window_files files = sum_files(search, recorder, &next);

		if (recorder->is_unreachable)
			continue;
		certain += tell_lost(search, recorder, &files);
		certain += tell_unstored(search, recorder, &files);
		certain += tell_backlog(search, recorder);
		note_doubts(&doubts, search, recorder, &files);
	}
	tell_doubts(&doubts, search->notifier);
	return certain;
}
