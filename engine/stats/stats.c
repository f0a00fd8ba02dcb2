#include "engine/stats/stats.h"

#include <jansson.h>
#include <stdlib.h>

#include "writer/file/loss_json.h"

int rule_stats_compare(const struct rule_stats *a, const struct rule_stats *b)
{
	int order = strcmp(a->filter, b->filter);

	if (!order)
		order = strcmp(a->action, b->action);
	return order || !a->name ? order : strcmp(a->name, b->name);
}

int rule_stats_order(const void *left, const void *right)
{
	const struct rule_stats *a = left, *b = right;

	return rule_stats_compare(a, b) ?: COMPARE(a->line, b->line);
}

size_t rule_stats_search(const struct rule_stats *rules, size_t count, const struct rule_stats *key)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (rule_stats_order(&rules[middle], key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

uint64_t stats_lost_at_sources(const struct stats *stats)
{
	return stats->lost.adapter.packets + stats->lost.kernel;
}

struct writer_counts stats_output_part(const struct stats *stats, bool feeds)
{
	struct writer_counts total = { 0 };

	for (unsigned i = 0; i < stats->output_count; i++)
		if (stats->outputs[i].is_feed == feeds)
			writer_counts_add(&total, &stats->outputs[i].counts);
	return total;
}

struct writer_counts stats_output_total(const struct stats *stats)
{
	struct writer_counts total = stats_output_part(stats, false);
	struct writer_counts feeds = stats_output_part(stats, true);

	writer_counts_add(&total, &feeds);
	return total;
}

struct loss_count stats_recording_lost(const struct stats *stats)
{
	struct loss_count lost = stats->lost.adapter;

	lost.packets += stats->lost.kernel + stats_output_lost(stats_output_part(stats, false));
	return lost;
}

uint64_t stats_feeds_lost(const struct stats *stats)
{
	return stats_output_lost(stats_output_part(stats, true));
}

uint64_t stats_lost(const struct stats *stats)
{
	return stats_recording_lost(stats).packets + stats_feeds_lost(stats);
}

bool stats_suggest_loss(const struct stats *stats)
{
	return stats->lost.adapter_gaps || missed_any(&stats->missed);
}

json_t *name_json(const char *name)
{
	json_t *json = json_string(name);
	char *recoded, *to;

	if (json || !(to = recoded = malloc(2 * strlen(name) + 1)))
		return json;
	for (const unsigned char *from = (const unsigned char *)name; *from; from++) {
		if (*from >= 0x80)
			*to++ = (char)(0xc0 | *from >> 6);
		*to++ = (char)(*from & (*from >= 0x80 ? 0xbf : 0x7f));
	}
	json = json_stringn(recoded, (size_t)(to - recoded));
	free(recoded);
	return json;
}

/* The keys that qualify "lost" stand beside it, since readers add up all that is inside it. */
static void add_losses_json(json_t *json, struct loss_count adapter, uint64_t kernel)
{
	json_object_set_new(json, "lost",
			    json_pack("{so so}", "adapter", count_json(loss_count_shown(adapter)),
				      "kernel", count_json(kernel)));
	loss_json_set_marks(json, adapter);
}

static void add_adapter_json(json_t *json, const struct source_stats *source)
{
	const struct adapter_facts *adapter = &source->adapter;

	json_object_set_new(json, "tap", json_string(tap_name(source->tap)));
	json_object_set_new(json, "rdma_device", name_json(adapter->device));
	json_object_set_new(json, "rdma_port", json_integer(adapter->port));
	json_object_set_new(json, "clock_offset_ns",
			    adapter->knows_clock_offset ? json_integer(adapter->clock_offset_ns)
							: json_null());
	json_object_set_new(json, "relaxed_ordering",
			    json_boolean(!adapter->bus.no_relaxed_ordering));
	json_object_set_new(json, "end_padding", json_boolean(!adapter->bus.no_end_padding));
	json_object_set_new(json, "cqe_compression", json_boolean(adapter->bus.cqe_compression));
	json_object_set_new(json, "compressed_cqes", count_json(source->lost.compressed));
	json_object_set_new(json, "misnumbered", count_json(source->lost.misnumbered));
	json_object_set_new(json, "out_of_buffer", count_json(source->lost.out_of_buffer));
	json_object_set_new(json, "discarded", count_json(source->lost.discarded));
}

static json_t *source_json(const struct source_stats *source)
{
	json_t *json =
		json_pack("{so ss}", "name", name_json(source->name), "backend", source->backend);

	if (source->clock) {
		json_object_set_new(json, "clock", json_string(source->clock));
		json_object_set_new(json, "attached", json_boolean(!source->waiting));
		add_losses_json(json, source->lost.adapter, source->lost.kernel);
		loss_json_set_missed(json, &source->missed);
		json_object_set_new(json, "rx_dropped", count_json(source->rx_dropped));
		json_object_set_new(json, "offload_frames",
				    count_json(source->lost.offload_frames));
	}
	if (source->tap != TAP_DEFAULT)
		add_adapter_json(json, source);
	return json;
}

static json_t *files_json(const struct retention_figures *files)
{
	return json_pack(
		"{so so so so so so so}", "closed", count_json(files->files_closed), "recovered",
		count_json(files->files_recovered), "removed", count_json(files->files_removed),
		"removed_early", count_json(files->files_removed_early), "held",
		count_json(files->files_held), "bytes", count_json(files->bytes_held), "oldest_ns",
		files->oldest_ns ? count_json(files->oldest_ns) : json_null());
}

static json_t *unbudgeted_json(const struct stats *stats)
{
	json_t *list = json_array();

	for (unsigned i = 0; i < stats->unbudgeted_count; i++) {
		const struct unbudgeted *found = &stats->unbudgeted[i];

		json_array_append_new(list, json_pack("{so so so}", "directory",
						      name_json(found->directory), "files",
						      count_json(found->files), "bytes",
						      count_json(found->bytes)));
	}
	return list;
}

static json_t *counts_json(const struct writer_counts *counts)
{
	return json_pack("{so so so s{so so} so so}", "matched", count_json(counts->matched),
			 "written", count_json(counts->written), "late", count_json(counts->late),
			 "lost", "buffer", count_json(counts->lost_buffer), "disk",
			 count_json(counts->lost_disk), "bytes", count_json(counts->bytes),
			 "after_limit", count_json(counts->surplus));
}

static json_t *targets_json(const struct output_stats *output)
{
	json_t *list = json_array();

	FOR_EACH_TARGET(target, output) {
		json_t *json = json_pack("{so sb}", "name", name_json(target->name), "in_use",
					 target->in_use);
		json_t *counts = counts_json(&target->counts);

		json_object_update(json, counts);
		json_decref(counts);
		json_array_append_new(list, json);
	}
	return list;
}

static json_t *output_json(const struct output_stats *output)
{
	json_t *json = counts_json(&output->counts);

	json_object_set_new(json, "cut_off", count_json(output->cut_off));
	json_object_set_new(json, "cutoff_untracked", count_json(output->cutoff_untracked));
	json_object_set_new(json, "expired", count_json(output->counts.expired));
	json_object_set_new(json, "held", count_json(output->counts.held));
	json_object_set_new(json, "fired", count_json(output->counts.fired));
	json_object_set_new(json, "flows_ended_early", count_json(output->flows_ended_early));
	json_object_set_new(json, "feed", json_boolean(output->is_feed));
	if (output->target_count > 1)
		json_object_set_new(json, "targets", targets_json(output));
	if (output->has_files)
		json_object_set_new(json, "files", files_json(&output->files));
	return json;
}

static json_t *queues_json(const struct stats *stats)
{
	json_t *queues = json_array();

	for (unsigned i = 0; i < stats->queue_count; i++) {
		const struct queue_stats *queue = &stats->queues[i];
		json_t *json = json_pack("{so so so}", "cpu",
					 queue->cpu < 0 ? json_null() : json_integer(queue->cpu),
					 "matched", count_json(queue->matched), "unmatched",
					 count_json(queue->unmatched));

		add_losses_json(json, queue->lost_adapter, queue->lost_kernel);
		json_object_set_new(json_object_get(json, "lost"), "buffer",
				    count_json(queue->lost_buffer));
		json_array_append_new(queues, json);
	}
	return queues;
}

static void add_rules_json(json_t *json, const struct rules_stats *stats)
{
	json_t *rules = json_array(), *counters = json_object();

	for (size_t i = 0; i < stats->rule_count; i++) {
		const struct rule_stats *rule = &stats->rules[i];

		json_array_append_new(
			rules,
			json_pack("{sI ss ss? sb so so}", "line", (json_int_t)rule->line, "action",
				  rule->action, "name", rule->name, "stop", rule->stop, "filter",
				  name_json(rule->filter), "hits", count_json(rule->hits)));
	}
	for (size_t i = 0; i < stats->counter_count; i++)
		json_object_set_new(counters, stats->counters[i].name,
				    count_json(stats->counters[i].packets));
	json_object_set_new(json, "rules_file", name_json(stats->path));
	json_object_set_new(json, "reloads",
			    json_pack("{so so sb}", "succeeded", count_json(stats->reloads),
				      "failed", count_json(stats->failed_reloads), "last_failed",
				      stats->last_reload_failed));
	json_object_set_new(json, "counters", counters);
	json_object_set_new(json, "rules", rules);
}

char *stats_json(const struct stats *stats)
{
	uint64_t seen = stats->matched + stats->unmatched + stats_lost_at_sources(stats);
	json_t *sources = json_array(), *outputs = json_object(), *json;
	char *text;

	for (unsigned i = 0; i < stats->source_count; i++)
		json_array_append_new(sources, source_json(&stats->sources[i]));
	for (unsigned i = 0; i < stats->output_count; i++)
		json_object_set_new(outputs, stats->outputs[i].name,
				    output_json(&stats->outputs[i]));
	json = json_pack("{so so so so}", "sources", sources, "seen", count_json(seen), "matched",
			 count_json(stats->matched), "unmatched", count_json(stats->unmatched));
	for (enum stage_count count = 0; count < STAGE_COUNTS; count++)
		json_object_set_new(json, stage_count_names[count].key,
				    count_json(stats->stage_counts[count]));
	add_losses_json(json, stats->lost.adapter, stats->lost.kernel);
	loss_json_set_missed(json, &stats->missed);
	json_object_set_new(json, "outputs", outputs);
	json_object_set_new(json, "hook_failures", count_json(stats->hook_failures));
	json_object_set_new(json, "hooks_missed", count_json(stats->hooks_missed));
	json_object_set_new(json, "hooks_pending", count_json(stats->hooks_pending));
	json_object_set_new(json, "unbudgeted", unbudgeted_json(stats));
	json_object_set_new(json, "discarded", count_json(stats->lost.discarded));
	json_object_set_new(json, "started_ns", count_json(stats->started_ns));
	json_object_set_new(json, "elapsed_ms", count_json(stats->elapsed_ns / NS_PER_MS));
	json_object_set_new(json, "pool",
			    json_pack("{so so}", "bytes", count_json(stats->pool_bytes),
				      "used_bytes", count_json(stats->pool_used_bytes)));
	json_object_set_new(json, "queues", queues_json(stats));
	if (stats->rules)
		add_rules_json(json, stats->rules);
	text = json_dumps(json, JSON_INDENT(2) | JSON_PRESERVE_ORDER | JSON_ENSURE_ASCII);
	json_decref(json);
	return text;
}
