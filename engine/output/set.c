#include "engine/output/set.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "base/array.h"
#include "engine/output/headroom.h"

/* How long to wait for a reader that takes nothing. */
#define STALL_TIMEOUT_NS (2 * NS_PER_S)

/* For the next reload, the control socket's clients, recovery and the metrics. */
#define SPARE_DESCRIPTORS 16
#define SPARE_BYTES (16 * MIB)

struct output_slot {
	struct output *output;
	const struct output_kind *kind;
	unsigned name;	 /* an index into the totals; UINT_MAX before output_set_start() */
	unsigned target; /* an index into that name's targets, if it has one */
	bool prepared, reserved, started, retired;
	uint64_t progress_bytes, progress_ns;
};

struct output_name {
	const char *text; /* follows it in the same allocation */
	unsigned index;
};

#define FOR_EACH_SLOT(slot, set) \
	for (struct output_slot * (slot) = (set)->slots; \
	     (slot) < (set)->slots + (set)->slot_count; (slot)++)

void output_set_destroy(struct output_set *set)
{
	FOR_EACH_SLOT(slot, set)
		output_free(slot->output);
	for (unsigned i = 0; i < set->name_count; i++) {
		for (unsigned target = 0; target < set->closed[i].target_count; target++)
			free((char *)set->closed[i].targets[target].name);
		free(set->closed[i].targets);
	}
	tdestroy(set->names, free);
	free(set->slots);
	free(set->closed);
	free(set->stats);
}

static int compare_names(const void *left, const void *right)
{
	const struct output_name *a = left, *b = right;

	return strcmp(a->text, b->text);
}

static int find_or_add_name(struct output_set *set, const char *text)
{
	struct output_name *name,
		**found = tfind(&(struct output_name){ .text = text }, &set->names, compare_names);
	size_t bytes = strlen(text) + 1;

	if (found)
		return (int)(*found)->index;
	if (!ARRAY_RESERVE(set->closed, set->closed_capacity, set->name_count + 1) ||
	    !ARRAY_RESERVE(set->stats, set->stats_capacity, set->name_count + 1) ||
	    !(name = malloc(sizeof(*name) + bytes)))
		return -1;
	*name = (struct output_name){ memcpy(name + 1, text, bytes), set->name_count };
	if (!tsearch(name, &set->names, compare_names)) {
		free(name);
		return -1;
	}
	set->closed[set->name_count] = (struct output_stats){ .name = name->text };
	set->stats[set->name_count] = set->closed[set->name_count];
	return (int)set->name_count++;
}

static int find_or_add_target(struct output_stats *feed, const char *text)
{
	struct target_stats *targets;

	for (unsigned i = 0; i < feed->target_count; i++)
		if (!strcmp(feed->targets[i].name, text))
			return (int)i;
	if (!(targets = reallocarray(feed->targets, feed->target_count + 1, sizeof(*targets))))
		return -1;
	feed->targets = targets;
	targets[feed->target_count] = (struct target_stats){ .name = strdup(text) };
	return targets[feed->target_count].name ? (int)feed->target_count++ : -1;
}

/* Finds where the output is counted. With no memory for that, its name stays UINT_MAX. */
static void enter_name(struct output_set *set, struct output_slot *slot)
{
	const struct output_config *config = output_config(slot->output);
	int name = find_or_add_name(set, config->feed ?: config->name), target = 0;

	if (name >= 0 && config->target)
		target = find_or_add_target(&set->closed[name], config->target);
	if (name < 0 || target < 0)
		return;
	slot->name = (unsigned)name;
	slot->target = (unsigned)target;
}

int output_set_add(struct output_set *set, struct output *output, struct error *err)
{
	struct output_slot slot = { .output = output,
				    .kind = output->config.kind,
				    .name = UINT_MAX };

	if (ARRAY_APPEND(set->slots, set->slot_count, set->slot_capacity, slot))
		return 0;
	output_free(output);
	return fail(err, ENOMEM, NULL, "cannot allocate an output");
}

void output_set_undo(struct output_set *set, unsigned slot_count)
{
	while (set->slot_count > slot_count)
		output_free(set->slots[--set->slot_count].output);
}

void output_set_retire(struct output_set *set, const struct output *output)
{
	FOR_EACH_SLOT(slot, set) {
		if (slot->output != output)
			continue;
		slot->retired = true;
		output_finish(slot->output);
	}
}

int output_set_preopen(struct output_set *set, const struct identity *identity, bool give_away,
		       struct error *err)
{
	FOR_EACH_SLOT(slot, set)
		if (slot->kind->preopen &&
		    slot->kind->preopen(slot->output, identity, give_away, err))
			return -1;
	return 0;
}

/* The archives in one directory share its lock and its floor of free space. */
static struct volume *find_volume(const void *context, const struct stat *directory)
{
	const struct output_set *set = context;

	FOR_EACH_SLOT(slot, set) {
		struct volume *volume = output_volume_at(slot->output, directory);

		if (volume)
			return volume;
	}
	return NULL;
}

int output_set_prepare(struct output_set *set, struct error *err)
{
	FOR_EACH_SLOT(slot, set) {
		slot->output->volumes = (struct volume_finder){ find_volume, set };
		if (!slot->prepared && slot->kind->prepare &&
		    slot->kind->prepare(slot->output, err))
			return -1;
		slot->prepared = true;
	}
	FOR_EACH_SLOT(slot, set)
		if (!slot->started && slot->kind->check && slot->kind->check(slot->output, err))
			return -1;
	return 0;
}

/* A writer holds its file and its index, and needs one more descriptor while it closes them. */
static unsigned descriptors_to_come(const struct output_slot *slot)
{
	unsigned held = slot->started ? 0 : 1 + slot->output->config.format.index;

	return slot->kind->opens_late ? slot->output->stream_count * (held + 1) : 0;
}

int output_set_reserve(struct output_set *set, struct hooks *hooks, struct error *err)
{
	unsigned descriptors = 0;
	bool grows = false;

	FOR_EACH_SLOT(slot, set) {
		if (!slot->reserved && output_reserve(slot->output, hooks, err))
			return -1;
		grows |= !slot->reserved;
		slot->reserved = true;
		descriptors += descriptors_to_come(slot);
	}
	return grows && descriptors
		       ? headroom_check(descriptors + SPARE_DESCRIPTORS, SPARE_BYTES, err)
		       : 0;
}

/*
 * A retired output must finish before another takes over its name or its path. The targets of a
 * feed do not wait for each other.
 */
static bool must_wait(const struct output_set *set, const struct output_slot *slot)
{
	const struct output_config *config = output_config(slot->output);

	for (const struct output_slot *older = set->slots; older < slot; older++) {
		const struct output_config *other = output_config(older->output);
		bool is_other_target =
			config->target && other->target && older->target != slot->target;

		if (older->retired && ((older->name == slot->name && !is_other_target) ||
				       (older->kind->syntax.target == OUTPUT_TARGET_PATH &&
					!strcmp(other->path, config->path))))
			return true;
	}
	return false;
}

/* A name enters the statistics here, so that a reload that fails leaves none behind. */
int output_set_start(struct output_set *set, struct error *err)
{
	bool some_retired = false;
	int result = 0;

	FOR_EACH_SLOT(slot, set) {
		some_retired |= slot->retired;
		if (slot->name == UINT_MAX)
			enter_name(set, slot);
		if (slot->started || (some_retired && must_wait(set, slot)))
			continue;
		slot->started = true;
		if (!result && slot->name == UINT_MAX)
			result = fail(err, ENOMEM, NULL, "cannot allocate an output");
		if (!result)
			result = output_start(slot->output, err);
	}
	return result;
}

static void give_up_if_stalled(struct output_slot *slot, enum drain_policy drain_policy)
{
	uint64_t bytes = output_counts(slot->output).bytes, now_ns = clock_steady_ns();

	if (bytes != slot->progress_bytes || !slot->progress_ns) {
		slot->progress_bytes = bytes;
		slot->progress_ns = now_ns;
	}
	if (drain_policy == GIVE_UP_NOW || now_ns - slot->progress_ns > STALL_TIMEOUT_NS)
		output_abandon(slot->output);
}

/* Counters add up across reloads. The other figures are those of the newest started output. */
static void add_files(struct output_stats *stats, const struct output_slot *slot)
{
	struct retention_figures figures = { 0 };

	if (!slot->started || !slot->kind->figures || !slot->kind->figures(slot->output, &figures))
		return;
	figures.files_closed += stats->files.files_closed;
	figures.files_recovered += stats->files.files_recovered;
	figures.files_removed += stats->files.files_removed;
	figures.files_removed_early += stats->files.files_removed_early;
	/* In a replay, each target of a feed has files. */
	if (slot->target && slot->output->workers->replay) {
		figures.files_held += stats->files.files_held;
		figures.bytes_held += stats->files.bytes_held;
	}
	stats->files = figures;
	stats->has_files = true;
}

static void add_cut_off(struct output_stats *stats, const struct output *output)
{
	for (unsigned i = 0; output->stages && i < output->workers->count; i++) {
		stats->cut_off += counter_read(&output->stages[i].cut_off);
		stats->cutoff_untracked += counter_read(&output->stages[i].untracked);
	}
}

static void add_to_target(struct target_stats *target, const struct writer_counts *counts,
			  const struct output_slot *slot, bool is_closed)
{
	writer_counts_add(is_closed ? &target->earlier : &target->counts, counts);
	target->in_use |= !slot->retired;
}

static void add_counts(struct output_stats *stats, const struct output_slot *slot, bool is_closed)
{
	const struct output_config *config = output_config(slot->output);
	struct writer_counts counts = output_counts(slot->output);

	/* What came after a limit was reached is no part of the capture. */
	counts.matched -= counts.surplus;
	if (slot->name == UINT_MAX)
		return;
	writer_counts_add(&stats[slot->name].counts, &counts);
	add_cut_off(&stats[slot->name], slot->output);
	FOR_EACH_STREAM(stream, slot->output)
		stats[slot->name].flows_ended_early += counter_read(&stream->flows_ended_early);
	add_files(&stats[slot->name], slot);
	if (config->target)
		add_to_target(&stats[slot->name].targets[slot->target], &counts, slot, is_closed);
	stats[slot->name].in_use |= !slot->retired;
	stats[slot->name].is_feed = slot->kind->is_feed;
	stats[slot->name].keep_ns = config->policy.age_ns;
}

enum sink_state output_set_service(struct output_set *set, enum drain_policy drain_policy,
				   struct error *err)
{
	enum sink_state worst = SINK_OPEN;
	unsigned kept = 0;

	FOR_EACH_SLOT(slot, set) {
		if (slot->started && (drain_policy || slot->retired))
			give_up_if_stalled(slot, drain_policy);
		if (slot->retired && slot->started && output_has_ended(slot->output)) {
			add_counts(set->closed, slot, true);
			output_free(slot->output);
			continue;
		}
		if (!slot->retired && worst != SINK_FAILED) {
			enum sink_state state = output_state(slot->output, err);

			worst = MAX(worst, state);
		}
		set->slots[kept++] = *slot;
	}
	set->slot_count = kept;
	return worst;
}

void output_set_rotate(struct output_set *set)
{
	FOR_EACH_SLOT(slot, set)
		if (!slot->retired && slot->kind->rotate)
			slot->kind->rotate(slot->output);
}

bool output_set_is_rotating(const struct output_set *set)
{
	FOR_EACH_SLOT(slot, set)
		if (!slot->retired && output_is_rotating(slot->output))
			return true;
	return false;
}

void output_set_finish(struct output_set *set)
{
	FOR_EACH_SLOT(slot, set)
		output_finish(slot->output);
}

bool output_set_has_ended(const struct output_set *set, bool will_start)
{
	FOR_EACH_SLOT(slot, set)
		if ((will_start && !slot->started) || !output_has_ended(slot->output))
			return false;
	return true;
}

void output_set_conclude(struct output_set *set)
{
	FOR_EACH_SLOT(slot, set)
		if (slot->kind->conclude)
			slot->kind->conclude(slot->output);
}

static unsigned find_unbudgeted(struct output_set *set)
{
	unsigned count = 0;

	FOR_EACH_SLOT(slot, set)
		for (unsigned i = 0; i < STRIPES_MAX && slot->output->archives[i]; i++)
			count = survey_add_findings(
				archive_volume(slot->output->archives[i])->survey, set->unbudgeted,
				count);
	return count;
}

void output_set_stats(struct output_set *set, struct stats *stats)
{
	for (unsigned i = 0; i < set->name_count; i++) {
		struct target_stats *targets = set->closed[i].targets;

		set->stats[i] = set->closed[i];
		for (unsigned target = 0; target < set->closed[i].target_count; target++) {
			targets[target].counts = targets[target].earlier;
			targets[target].in_use = false;
		}
	}
	FOR_EACH_SLOT(slot, set)
		add_counts(set->stats, slot, false);
	stats->unbudgeted = set->unbudgeted;
	stats->unbudgeted_count = find_unbudgeted(set);
	stats->outputs = set->stats;
	stats->output_count = set->name_count;
}
