#include "engine/stats/metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "engine/stats/metrics_page.h"

/* Every series costs the monitoring system memory, and a generated file may have 100,000 rules. */
enum { RULE_SERIES_MAX = 1000 };

/* A family with one sample for each interface. `count` is an expression in `source`. */
#define PUT_PER_INTERFACE(page, stats, family, help, count) \
	do { \
		page_family(page, family, help); \
		FOR_EACH_INTERFACE(source, stats) \
			page_count(page, LABELS("interface", source->name), count); \
	} while (0)

static uint64_t count_unbudgeted_bytes(const struct stats *stats)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < stats->unbudgeted_count; i++)
		bytes += stats->unbudgeted[i].bytes;
	return bytes;
}

static void put_process(struct metrics_page *page, const struct stats *stats)
{
	const struct rules_stats *rules = stats->rules;

	page_family(page, "build_info", "Always 1; the label has the version of rcap.");
	page_count(page, LABELS("version", RCAP_VERSION), 1);
	page_single(page, "running", "0 once rcap has stopped.", !stats->ended);
	page_family(page, "start_time_seconds", "When the capture began, since the Unix epoch.");
	page_time(page, NO_LABELS, stats->started_ns);
	page_single(page, "rules", "Rules in force.", rules->rule_count);
	page_family(page, "reloads_total", "Attempts to reload the rules.");
	page_count(page, LABELS("result", "succeeded"), rules->reloads);
	page_count(page, LABELS("result", "failed"), rules->failed_reloads);
	page_single(page, "last_reload_successful", "0 if the latest reload failed.",
		    !rules->last_reload_failed);
	page_single(page, "hook_failures_total", "Runs of on-close programs that failed.",
		    stats->hook_failures);
	page_single(page, "hooks_missed_total",
		    "Files that went before their on-close program ran.", stats->hooks_missed);
	page_single(page, "hooks_pending", "Runs of on-close programs that wait or are under way.",
		    stats->hooks_pending);
	page_single(page, "unbudgeted_bytes",
		    "The size of the files that no output's limits cover.",
		    count_unbudgeted_bytes(stats));
	page_single(page, "matched_packets_total", "Packets bound for at least one output.",
		    stats->matched);
	page_single(page, "unmatched_packets_total", "Packets received and bound for no output.",
		    stats->unmatched);
	page_single(page, "pool_bytes", "The memory in which packets wait for their outputs.",
		    stats->pool_bytes);
	page_single(page, "pool_used_bytes", "How much of the pool is in use.",
		    stats->pool_used_bytes);
}

static void put_stages(struct metrics_page *page, const struct stats *stats)
{
	char name[64], help[160];

	for (enum stage_count count = 0; count < STAGE_COUNTS; count++) {
		snprintf(name, sizeof(name), "%s_packets_total", stage_count_names[count].key);
		snprintf(help, sizeof(help), "Packets %s.", stage_count_names[count].text);
		page_single(page, name, help, stats->stage_counts[count]);
	}
}

static void put_interfaces(struct metrics_page *page, const struct stats *stats)
{
	PUT_PER_INTERFACE(page, stats, "interface_attached",
			  "0 while the interface is missing or its link is down.",
			  !source->waiting);
	page_family(page, "interface_info", "Always 1; the label has the back end in use.");
	FOR_EACH_INTERFACE(source, stats)
		if (!source->waiting)
			page_count(page,
				   LABELS("interface", source->name, "backend", source->backend),
				   1);
	page_family(page, "interface_lost_packets_total",
		    "Packets that found a receive ring of rcap's full.");
	FOR_EACH_INTERFACE(source, stats) {
		page_count(page, LABELS("interface", source->name, "reason", "adapter"),
			   loss_count_shown(source->lost.adapter));
		page_count(page, LABELS("interface", source->name, "reason", "kernel"),
			   source->lost.kernel);
	}
	PUT_PER_INTERFACE(page, stats, "interface_lost_at_least",
			  "1 if the adapter may have lost more than is counted.",
			  source->lost.adapter.at_least);
	PUT_PER_INTERFACE(page, stats, "interface_lost_shared",
			  "1 if the adapter's loss may hold that of other programs.",
			  source->lost.adapter.shared);
	PUT_PER_INTERFACE(page, stats, "interface_discarded_packets_total",
			  "Packets that drop rules kept from the host.", source->lost.discarded);
	PUT_PER_INTERFACE(page, stats, "interface_offload_packets_total",
			  "Packets that offload made larger than the wire's frames.",
			  source->lost.offload_frames);
	PUT_PER_INTERFACE(page, stats, "adapter_out_of_buffer_packets_total",
			  "Packets that found a queue of any verbs program on the adapter full.",
			  source->tap == TAP_DEFAULT ? LOSS_UNKNOWN : source->lost.out_of_buffer);
	PUT_PER_INTERFACE(page, stats, "adapter_misnumbered_packets_total",
			  "Packets whose CQE named an unexpected WQE, which is no loss.",
			  source->tap == TAP_DEFAULT ? LOSS_UNKNOWN : source->lost.misnumbered);
}

static void put_drops(struct metrics_page *page, const struct stats *stats)
{
	PUT_PER_INTERFACE(
		page, stats, "interface_dropped_packets_total",
		"Frames of any traffic that the interface dropped before rcap could see them.",
		loss_count_shown(missed_dropped(&source->missed)));
	page_family(page, "interface_dropped_by_cause_packets_total", "The same frames, by cause.");
	FOR_EACH_INTERFACE(source, stats)
		for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
			page_count(
				page,
				LABELS("interface", source->name, "cause", drop_cause_name(cause)),
				missed_by_cause(&source->missed, cause));
	PUT_PER_INTERFACE(page, stats, "interface_dropped_at_least",
			  "1 if the interface has drops that it does not let rcap count.",
			  missed_dropped(&source->missed).at_least);
	PUT_PER_INTERFACE(
		page, stats, "interface_rx_dropped_packets_total",
		"The kernel's rx_dropped: mostly frames that no protocol wanted, which is no "
		"loss.",
		source->rx_dropped);
}

static void put_gaps(struct metrics_page *page, const struct stats *stats)
{
	PUT_PER_INTERFACE(page, stats, "interface_outages_total",
			  "Times that the interface was missing, down or failed, and packets went "
			  "uncounted.",
			  source->missed.outages);
	page_family(page, "interface_outage_seconds_total", "How long the outages have lasted.");
	FOR_EACH_INTERFACE(source, stats)
		page_duration(page, LABELS("interface", source->name), source->missed.outage_ns);
	PUT_PER_INTERFACE(page, stats, "interface_outage_at_least",
			  "1 if the outages' length is a lower bound.",
			  source->missed.untimed_outages != 0);
	PUT_PER_INTERFACE(
		page, stats, "interface_roce_unseen_packets_total",
		"Offloaded RoCE that the rules might have matched, and the tap could not see.",
		source->missed.roce_unseen);
}

static void put_queues(struct metrics_page *page, const struct stats *stats)
{
	const struct queue_stats *queues = stats->queues;
	char numbers[WORKERS_MAX][12];

	page_family(page, "queue_received_packets_total", "Packets that the queue delivered.");
	for (unsigned i = 0; i < stats->queue_count; i++) {
		snprintf(numbers[i], sizeof(numbers[i]), "%u", i);
		page_count(page, LABELS("queue", numbers[i]),
			   queues[i].matched + queues[i].unmatched);
	}
	page_family(page, "queue_lost_packets_total",
		    "The losses of interfaces and outputs again, by queue.");
	for (unsigned i = 0; i < stats->queue_count; i++) {
		page_count(page, LABELS("queue", numbers[i], "reason", "adapter"),
			   loss_count_shown(queues[i].lost_adapter));
		page_count(page, LABELS("queue", numbers[i], "reason", "kernel"),
			   queues[i].lost_kernel);
		page_count(page, LABELS("queue", numbers[i], "reason", "buffer"),
			   queues[i].lost_buffer);
	}
}

/* Skips those that a reload has removed: their counts stand still, as if they had stalled. */
#define FOR_EACH_OUTPUT(output, stats) \
	for (const struct output_stats *(output) = (stats)->outputs; \
	     (output) < (stats)->outputs + (stats)->output_count; (output)++) \
		if ((output)->in_use)

/* A family that is one uint64_t of struct output_stats. */
struct output_family {
	const char *name, *help;
	size_t offset;
	void (*put)(struct metrics_page *page, const char *const *labels, uint64_t value);
};

#define FIGURE(field) offsetof(struct output_stats, field)

static const struct output_family packet_families[] = {
	{ "output_matched_packets_total", "Packets bound for the output.", FIGURE(counts.matched),
	  page_count },
	{ "output_written_packets_total", "Packets written.", FIGURE(counts.written), page_count },
	{ "output_written_bytes_total", "Bytes written, after any compression.",
	  FIGURE(counts.bytes), page_count },
	{ "output_late_packets_total", "Packets written out of time order.", FIGURE(counts.late),
	  page_count },
	{ "output_cut_off_packets_total",
	  "Packets left out because their flow was past the cut-off.", FIGURE(cut_off),
	  page_count },
	{ "output_cutoff_untracked_packets_total",
	  "Packets kept because the table of flows had no room.", FIGURE(cutoff_untracked),
	  page_count },
	{ "output_expired_packets_total", "Packets that left a trigger output's memory unwritten.",
	  FIGURE(counts.expired), page_count },
	{ "output_held_packets", "Packets in a trigger output's memory.", FIGURE(counts.held),
	  page_count },
	{ "output_fired_total", "Times that a trigger output was fired.", FIGURE(counts.fired),
	  page_count },
	{ "output_flows_ended_early_total",
	  "Flow records ended early because the table of flows had no room.",
	  FIGURE(flows_ended_early), page_count },
};

static const struct output_family file_families[] = {
	{ "output_closed_files_total", "Files finished.", FIGURE(files.files_closed), page_count },
	{ "output_recovered_files_total", "Files that were left unfinished, and have been mended.",
	  FIGURE(files.files_recovered), page_count },
	{ "output_removed_files_total", "Files that retention removed.",
	  FIGURE(files.files_removed), page_count },
	{ "output_removed_early_files_total",
	  "Of those, the files that the floor of free space took before their time.",
	  FIGURE(files.files_removed_early), page_count },
	{ "output_held_files", "Files on the disk, the open ones included.",
	  FIGURE(files.files_held), page_count },
	{ "output_held_bytes", "The size of the files on the disk.", FIGURE(files.bytes_held),
	  page_count },
	{ "output_oldest_packet_timestamp_seconds",
	  "The time of the oldest packet on the disk, since the Unix epoch.",
	  FIGURE(files.oldest_ns), page_time },
	{ "output_keep_seconds", "How long the rules ask to keep packets.", FIGURE(keep_ns),
	  page_time },
};

static void put_family(struct metrics_page *page, const struct stats *stats,
		       const struct output_family *family, bool needs_files)
{
	page_family(page, family->name, family->help);
	FOR_EACH_OUTPUT(output, stats)
		if (output->has_files || !needs_files)
			family->put(page, LABELS("output", output->name),
				    load64((const char *)output + family->offset));
}

static uint64_t count_pending(struct writer_counts counts)
{
	return counts.matched - MIN(counts.written + stats_output_lost(counts), counts.matched);
}

static void put_outputs(struct metrics_page *page, const struct stats *stats)
{
	for (size_t i = 0; i < ARRAY_SIZE(packet_families); i++)
		put_family(page, stats, &packet_families[i], false);
	page_family(page, "output_is_feed",
		    "1 for a FIFO, an interface or a collector, and 0 for a recording.");
	FOR_EACH_OUTPUT(output, stats)
		page_count(page, LABELS("output", output->name), output->is_feed);
	page_family(page, "output_pending_packets", "Packets that wait to be written.");
	FOR_EACH_OUTPUT(output, stats)
		page_count(page, LABELS("output", output->name), count_pending(output->counts));
	page_family(page, "output_lost_packets_total",
		    "Packets lost because the output was too slow (buffer) or failed (disk).");
	FOR_EACH_OUTPUT(output, stats) {
		page_count(page, LABELS("output", output->name, "reason", "buffer"),
			   output->counts.lost_buffer);
		page_count(page, LABELS("output", output->name, "reason", "disk"),
			   output->counts.lost_disk);
	}
	for (size_t i = 0; i < ARRAY_SIZE(file_families); i++)
		put_family(page, stats, &file_families[i], true);
}

#define FOR_EACH_TARGET_IN_USE(target, output, stats) \
	FOR_EACH_OUTPUT(output, stats) \
		FOR_EACH_TARGET(target, output) \
			if ((target)->in_use)

static void put_targets(struct metrics_page *page, const struct stats *stats)
{
	page_family(page, "target_matched_packets_total",
		    "Packets bound for one target of a balanced feed.");
	FOR_EACH_TARGET_IN_USE(target, output, stats)
		page_count(page, LABELS("output", output->name, "target", target->name),
			   target->counts.matched);
	page_family(page, "target_written_packets_total", "Packets delivered to the target.");
	FOR_EACH_TARGET_IN_USE(target, output, stats)
		page_count(page, LABELS("output", output->name, "target", target->name),
			   target->counts.written);
	page_family(page, "target_lost_packets_total",
		    "The losses of balanced feeds again, by target.");
	FOR_EACH_TARGET_IN_USE(target, output, stats) {
		page_count(
			page,
			LABELS("output", output->name, "target", target->name, "reason", "buffer"),
			target->counts.lost_buffer);
		page_count(page,
			   LABELS("output", output->name, "target", target->name, "reason", "disk"),
			   target->counts.lost_disk);
	}
}

/* Adds the rule's hits to the series that has its labels, or starts one. They stay sorted. */
static void add_to_series(struct rule_stats *series, size_t *count, struct rule_stats rule)
{
	size_t at = rule_stats_search(series, *count, &rule);

	if (at < *count && !rule_stats_compare(&series[at], &rule)) {
		series[at].hits += rule.hits;
	} else if (*count < RULE_SERIES_MAX) {
		memmove(series + at + 1, series + at, ((*count)++ - at) * sizeof(*series));
		series[at] = rule;
	}
}

/*
 * A rule is labelled by its action and name, because line numbers change. Its filter is left out
 * unless the rules ask for it: metrics have many readers, and a filter tells whose traffic is
 * recorded.
 */
static void put_rules(struct metrics_page *page, const struct rules_stats *stats)
{
	bool shows_filters = stats->metrics_show_filters;
	struct rule_stats series[RULE_SERIES_MAX];
	size_t count = 0;

	for (size_t i = 0; i < stats->rule_count; i++) {
		struct rule_stats rule = stats->rules[i];

		rule.line = 0;
		rule.name = rule.name ? rule.name : "";
		rule.filter = !shows_filters ? "" : *rule.filter ? rule.filter : "any";
		add_to_series(series, &count, rule);
	}
	page_family(page, "rule_hits_total", "Packets that the rules acted on.");
	for (const struct rule_stats *rule = series; rule < series + count; rule++)
		page_count(page,
			   LABELS("action", rule->action, "name", rule->name,
				  shows_filters ? "filter" : NULL, rule->filter),
			   rule->hits);
	page_family(page, "counted_packets_total", "Packets that count rules of this name met.");
	for (size_t i = 0; i < stats->counter_count; i++)
		page_count(page, LABELS("name", stats->counters[i].name),
			   stats->counters[i].packets);
}

char *metrics_text(const struct stats *stats)
{
	const char *path = stats->rules->path, *slash = strrchr(path, '/');
	char name[NAME_MAX + 1], *suffix;
	struct metrics_page page;

	snprintf(name, sizeof(name), "%s", slash ? slash + 1 : path);
	if ((suffix = strrchr(name, '.')) && !strcmp(suffix, ".rules"))
		*suffix = '\0';
	if (!page_open(&page, "rules", name))
		return NULL;
	put_process(&page, stats);
	put_stages(&page, stats);
	put_interfaces(&page, stats);
	put_drops(&page, stats);
	put_gaps(&page, stats);
	put_queues(&page, stats);
	put_outputs(&page, stats);
	put_targets(&page, stats);
	put_rules(&page, stats->rules);
	return page_close(&page);
}
