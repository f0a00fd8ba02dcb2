/* What the RDMA report says of the whole capture, a sentence to a line. */
#include <inttypes.h>
#include <stdarg.h>

#include "base/units.h"
#include "cli/rdma/report.h"
#include "cli/rdma/unread.h"

static PRINTF_LIKE(2, 3) void say(FILE *out, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(out, format, arguments);
	va_end(arguments);
	fputc('\n', out);
}

/* A count and its noun's ending, for COUNTED in a format. */
#define COUNTED(noun) "%" PRIu64 " " noun "%s"
#define COUNT(number) (number), plural(number)

void rdma_word_pauses(FILE *out, const struct rdma_report *report)
{
	const struct rdma_totals *totals = rdma_totals(report->rdma);
	char time[FINDING_TEXT_MAX];

	for (unsigned i = 0; i < PRIORITIES; i++) {
		const struct rdma_priority *priority = &totals->priorities[i];

		if (priority->pauses || priority->resumes)
			say(out, "PFC priority %u: " COUNTED("pause") ", " COUNTED("resume") ".%s",
			    i, COUNT(priority->pauses), COUNT(priority->resumes),
			    rdma_word_time_paused(report, i, time));
	}
	if (totals->pause_frames)
		say(out, COUNTED("pause frame") " for the whole link.%s",
		    COUNT(totals->pause_frames), rdma_word_time_paused(report, WHOLE_LINK, time));
}

static void word_past_limits(FILE *out, const struct rdma_diagnosis *diagnosis)
{
	if (diagnosis->hosts.left_out)
		say(out,
		    "The findings and the hosts' sums leave out " COUNTED(
			    "connection") ", past %d hosts or %d pairs.",
		    COUNT(diagnosis->hosts.left_out), RDMA_HOSTS_MAX, RDMA_PATHS_MAX / 2);
	if (diagnosis->markings->left_out)
		say(out,
		    "The priority of " COUNTED(
			    "packet") " was not checked: there are too many paths.",
		    COUNT(diagnosis->markings->left_out));
	if (diagnosis->pauses->left_out)
		say(out, "The time paused leaves out " COUNTED("frame") " of ports past %d.",
		    COUNT(diagnosis->pauses->left_out), PAUSERS_MAX);
}

static void word_blind_spots(FILE *out, const struct rdma_report *report)
{
	const struct rdma_totals *totals = rdma_totals(report->rdma);

	if (report->capture_lost)
		say(out, "The capture lost " COUNTED("packet") ", so the counts may be low.",
		    COUNT(report->capture_lost));
	if (report->loss_is_likely)
		say(out, "The interface missed packets, so the counts may be low.");
	if (totals->counts.reordered)
		say(out, COUNTED("packet") " came out of order, which is not loss.",
		    COUNT(totals->counts.reordered));
	if (totals->responses_unchecked)
		say(out, "Not checked for gaps: " COUNTED("READ response") " of QPs past %d.",
		    COUNT(totals->responses_unchecked), READ_RESPONDERS_MAX);
	if (totals->counts.capture_gaps)
		say(out, "The capture, not the fabric, caused " COUNTED("more gap") ".",
		    COUNT(totals->counts.capture_gaps));
	if (totals->truncated || totals->malformed)
		say(out, "Not analysed: %" PRIu64 " truncated and " COUNTED("malformed frame") ".",
		    totals->truncated, COUNT(totals->malformed));
	if (totals->iwarp_unread)
		say(out, "Operations may be missing from " COUNTED("iWARP segment") ": %s",
		    COUNT(totals->iwarp_unread), "capture whole packets.");
	if (totals->left_out)
		say(out, "Only the totals hold " COUNTED("packet") " of connections past %d.",
		    COUNT(totals->left_out), RDMA_CONNECTIONS_MAX);
}

void rdma_word_totals(FILE *out, const struct rdma_report *report)
{
	const struct rdma_totals *totals = rdma_totals(report->rdma);
	const struct rdma_counts *counts = &totals->counts;
	char time[CELL_MAX];

	say(out,
	    COUNTED("packet") " in %s: %" PRIu64 " RoCE, %" PRIu64 " iWARP, %" PRIu64
			      " PFC. " COUNTED("connection") ", %" PRIu64 " unanswered.",
	    COUNT(totals->packets),
	    rdma_word_time((double)(totals->last_ns - totals->first_ns), time), totals->roce,
	    totals->iwarp, totals->pfc_frames, COUNT(totals->connections), totals->unanswered);
	say(out,
	    COUNTED("gap") ", " COUNTED("retransmit") ", " COUNTED("NAK") ", " COUNTED(
		    "RNR NAK") ", " COUNTED("CNP") ", " COUNTED("ECN mark") ".",
	    COUNT(counts->gaps), COUNT(counts->retransmits), COUNT(counts->naks),
	    COUNT(counts->rnr_naks), COUNT(counts->cnps), COUNT(counts->ecn_ce));
	word_blind_spots(out, report);
	word_past_limits(out, report->diagnosis);
	rdma_word_unread(out, totals);
}
