#include "cli/term/report.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/units.h"
#include "cli/term/console.h"

enum { SUMMARY_BYTES = 800 };

#define MORE_ROOM "try more --queues or a larger -B"

/* What the mlx5 back end lost. On the kernel path such loss counts as the interface's drops. */
static struct loss_count lost_in_rings(const struct stats *stats)
{
	struct loss_count lost = { 0 };

	FOR_EACH_INTERFACE(source, stats)
		if (source->tap != TAP_DEFAULT)
			loss_count_add(&lost, source->lost.adapter);
	return lost;
}

static void explain_losses(const struct stats *stats, struct loss_count adapter)
{
	struct writer_counts outputs = stats_output_part(stats, false);

	if (adapter.shared)
		console_say("%" PRIu64 " of the dropped found a queue of the adapter full, by its "
			    "out_of_buffer, which is shared with other verbs programs: " MORE_ROOM,
			    adapter.packets);
	else if (adapter.packets)
		console_say("%" PRIu64 " of the dropped found the adapter's queue full: " MORE_ROOM,
			    adapter.packets);
	if (adapter.at_least)
		console_say("the adapter did not count all of this capture's drops, so %s",
			    adapter.packets ? "that is a lower bound" : "their number is unknown");
	if (outputs.lost_buffer)
		console_say("%" PRIu64
			    " of the dropped found rcap's buffers full: the output was too slow",
			    outputs.lost_buffer);
	if (outputs.lost_disk)
		console_say("%" PRIu64 " of the dropped could not be written", outputs.lost_disk);
}

static void explain_drops(const struct source_stats *source)
{
	static const char *const causes[] = {
		[CAUSE_DISCARDS] = "discards: the port's buffer was full",
		[CAUSE_OVERSIZE] = "oversize: raise its MTU",
		[CAUSE_CRC] = "CRC errors: check the cable and the optics",
		[CAUSE_MISSED] = "missed: the driver's ring was full (ethtool -G)",
	};

	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++) {
		uint64_t frames = source->missed.dropped[cause];

		if (frames)
			console_say("%s dropped %" PRIu64 " frame%s, of any traffic, as %s",
				    source->name, frames, plural(frames), causes[cause]);
	}
	if (source->missed.hides_drops || source->missed.doubts)
		console_say("%s does not show all that its port drops", source->name);
}

static void explain_gaps(const struct source_stats *source)
{
	const struct missed *missed = &source->missed;

	if (missed_outage_ms(missed) == LOSS_UNKNOWN)
		console_say("%s had %" PRIu64
			    " outage%s, whose packets are in no count (of unknown "
			    "length: rcap was held up)",
			    source->name, missed->outages, plural(missed->outages));
	else if (missed->outages)
		console_say("%s had %" PRIu64
			    " outage%s, whose packets are in no count (%.1f s%s%s)",
			    source->name, missed->outages, plural(missed->outages),
			    (double)missed->outage_ns / NS_PER_S,
			    missed->untimed_outages ? " or more" : "",
			    missed->outages > 1 ? " in all" : "");
	if (missed->roce_unseen)
		console_say("%s handled %" PRIu64 " RoCE packet%s that rcap could not see, and the "
			    "filter might have matched%s",
			    source->name, missed->roce_unseen, plural(missed->roce_unseen),
			    source->tap == TAP_SNIFF ? "" : ": use the sniff tap");
}

static void explain_feed(const struct output_stats *feed)
{
	const struct writer_counts *counts = &feed->counts;
	uint64_t lost = stats_output_lost(*counts);

	if (lost)
		console_say("the feed %s lost %" PRIu64 " packet%s, apart from the counts above: "
			    "%" PRIu64 " as it was too slow, %" PRIu64 " not delivered",
			    feed->name, lost, plural(lost), counts->lost_buffer, counts->lost_disk);
	FOR_EACH_TARGET(target, feed)
		if (stats_output_lost(target->counts))
			console_say("%" PRIu64 " of those were for %s",
				    stats_output_lost(target->counts), target->name);
}

static void explain_flow_tables(const struct output_stats *output)
{
	if (output->cut_off)
		console_say("%" PRIu64 " packet%s cut off from output %s", output->cut_off,
			    plural(output->cut_off), output->name);
	if (output->cutoff_untracked)
		console_say(
			"%" PRIu64
			" packet%s escaped the cut-off of output %s: the table of flows was full",
			output->cutoff_untracked, plural(output->cutoff_untracked), output->name);
	if (output->flows_ended_early)
		console_say("%" PRIu64
			    " flow records of output %s ended early: the table of flows was full",
			    output->flows_ended_early, output->name);
}

static void explain_trigger(const struct output_stats *output)
{
	const struct writer_counts *counts = &output->counts;

	if (counts->fired || counts->expired)
		console_say("output %s was fired %" PRIu64 " time%s, and %" PRIu64
			    " packet%s expired in its memory",
			    output->name, counts->fired, plural(counts->fired), counts->expired,
			    plural(counts->expired));
}

/* No "or more" follows the figure, since scripts parse it. Later lines qualify it. */
static void add_line(char text[SUMMARY_BYTES], const char *before, uint64_t count, const char *what)
{
	size_t used = strlen(text);

	if (count == LOSS_UNKNOWN)
		snprintf(text + used, SUMMARY_BYTES - used, "%sunknown packets %s", before, what);
	else
		snprintf(text + used, SUMMARY_BYTES - used, "%s%" PRIu64 " packet%s %s", before,
			 count, plural(count), what);
}

void report_stages(const struct stats *stats, bool only_warnings)
{
	for (enum stage_count count = 0; count < STAGE_COUNTS; count++) {
		uint64_t packets = stats->stage_counts[count];

		if (packets && (stage_count_names[count].is_warning || !only_warnings))
			console_say("%" PRIu64 " packet%s %s", packets, plural(packets),
				    stage_count_names[count].text);
	}
}

void report_summary(const struct stats *stats, bool one_line)
{
	struct writer_counts total = stats_output_total(stats);
	uint64_t by_interface = loss_count_shown(missed_dropped(&stats->missed));
	struct loss_count adapter = lost_in_rings(stats);
	/* Scripts look for loss on tcpdump's third line, so all of the recording's is there. */
	struct loss_count dropped = stats_recording_lost(stats);
	const char *between = one_line ? ", " : "\n";
	char text[SUMMARY_BYTES] = "";

	dropped.at_least = adapter.at_least;
	add_line(text, "", total.written, "captured");
	add_line(text, between, stats->matched + stats_lost_at_sources(stats),
		 "received by filter");
	add_line(text, between, loss_count_shown(dropped), "dropped by kernel");
	if (by_interface && stats->source_count && stats->sources->clock)
		add_line(text, between, by_interface, "dropped by interface");
	if (one_line)
		console_say("%s", text);
	else
		fprintf(stderr, "%s\n", text);
	explain_losses(stats, adapter);
	report_stages(stats, false);
	FOR_EACH_INTERFACE(source, stats) {
		explain_drops(source);
		explain_gaps(source);
	}
	for (unsigned i = 0; i < stats->output_count; i++)
		if (stats->outputs[i].is_feed)
			explain_feed(&stats->outputs[i]);
	for (unsigned i = 0; i < stats->output_count; i++) {
		explain_flow_tables(&stats->outputs[i]);
		explain_trigger(&stats->outputs[i]);
	}
	if (stats->hooks_missed)
		console_say("%" PRIu64 " file%s went before the hook had run", stats->hooks_missed,
			    plural(stats->hooks_missed));
	if (total.late && !one_line)
		console_say("%" PRIu64 " packet%s came too late to be put in time order",
			    total.late, plural(total.late));
}

static void add_part(char text[REPORT_LOSS_TEXT_MAX], struct loss_count count, const char *what)
{
	char figure[LOSS_COUNT_TEXT_MAX];
	size_t used = strlen(text);

	if (!used || loss_count_shown(count))
		snprintf(text + used, REPORT_LOSS_TEXT_MAX - used, "%s%s %s", used ? ", " : "",
			 loss_count_text(count, figure), what);
}

const char *report_loss_text(const struct stats *stats, char text[REPORT_LOSS_TEXT_MAX])
{
	const struct missed *missed = &stats->missed;

	*text = '\0';
	add_part(text, stats_recording_lost(stats), "lost");
	add_part(text, missed_dropped(missed), "dropped by interface");
	add_part(text, (struct loss_count){ .packets = missed->outages },
		 missed->outages == 1 ? "outage" : "outages");
	add_part(text, (struct loss_count){ .packets = missed->roce_unseen }, "RoCE unseen");
	add_part(text, (struct loss_count){ .packets = stats_feeds_lost(stats) }, "lost by feeds");
	return text;
}
