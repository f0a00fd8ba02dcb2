/*
 * The index nominates rules for the packets of a batch. They are then visited in the file's order,
 * with the packets that no earlier rule has stopped. A packet in an exact cube needs nothing more;
 * for the others libpcap's program decides.
 */
#include <stdlib.h>
#include <string.h>

#include "steer/classify/state.h"

struct classifier_scratch {
	struct keys keys;
	struct finds finds;
	size_t summary_words;
	struct rule_hit *hits;
	size_t hit_count;
};

struct classifier_scratch *classifier_scratch_new(const struct classifier *classifier)
{
	struct classifier_scratch *scratch = aligned_alloc(CACHE_LINE, sizeof(*scratch));
	size_t rules = classifier->rules->rule_count + 1;

	if (!scratch)
		return NULL;
	*scratch = (struct classifier_scratch){
		.finds.by_id = calloc(rules, sizeof(struct find)),
		.finds.marks = calloc(rules / 64 + 1, sizeof(uint64_t)),
		.finds.summary = calloc(rules / 4096 + 1, sizeof(uint64_t)),
		.summary_words = rules / 4096 + 1,
		.hits = calloc(rules, sizeof(struct rule_hit)),
	};
	if (scratch->finds.by_id && scratch->finds.marks && scratch->finds.summary && scratch->hits)
		return scratch;
	classifier_scratch_free(scratch);
	return NULL;
}

void classifier_scratch_free(struct classifier_scratch *scratch)
{
	if (!scratch)
		return;
	free(scratch->finds.by_id);
	free(scratch->finds.marks);
	free(scratch->finds.summary);
	free(scratch->hits);
	free(scratch);
}

static uint64_t select_slowly(const struct compiled_rule *compiled, const struct batch *batch,
			      const struct keys *keys, uint64_t packets)
{
	if (compiled->filter)
		return filter_select(compiled->filter, batch) & packets;
	return formula_select(&compiled->formula, batch, keys, packets);
}

/* Returns the packets that go on to later rules. */
static ALWAYS_INLINE uint64_t visit(const struct classifier *classifier,
				    struct classifier_scratch *scratch, const struct batch *batch,
				    uint32_t rule, uint64_t alive)
{
	struct find *find = &scratch->finds.by_id[rule];
	uint64_t matched = find->exact & scratch->keys.plain & alive;
	uint64_t doubtful = (find->exact | find->inexact) & alive & ~matched;

	*find = (struct find){ 0 };
	if (doubtful)
		matched |=
			select_slowly(&classifier->compiled[rule], batch, &scratch->keys, doubtful);
	scratch->hits[scratch->hit_count] = (struct rule_hit){ rule, matched };
	scratch->hit_count += matched != 0;
	return classifier->traits[rule] & TRAIT_STOPS ? alive & ~matched : alive;
}

static uint64_t take_word(uint64_t *word)
{
	uint64_t bits = *word;

	*word = 0;
	return bits;
}

static void visit_marked(const struct classifier *classifier, struct classifier_scratch *scratch,
			 const struct batch *batch)
{
	uint64_t alive = batch_mask(batch->count);

	for (size_t i = 0; i < scratch->summary_words; i++) {
		for (uint64_t words = take_word(&scratch->finds.summary[i]); words;
		     words &= words - 1) {
			size_t word = i * 64 + __builtin_ctzll(words);

			for (uint64_t marks = take_word(&scratch->finds.marks[word]); marks;
			     marks &= marks - 1)
				alive = visit(classifier, scratch, batch,
					      word * 64 + __builtin_ctzll(marks), alive);
		}
	}
}

static void add_hit(struct classifier_scratch *scratch, uint32_t rule, uint64_t packets)
{
	size_t i = 0;

	while (i < scratch->hit_count && scratch->hits[i].rule != rule)
		i++;
	if (i == scratch->hit_count)
		scratch->hits[scratch->hit_count++] = (struct rule_hit){ rule, 0 };
	scratch->hits[i].packets |= packets;
}

/* Gives each packet to the first rule that traps it in this set, and returns the others. */
static uint64_t claim(const struct classifier *classifier, const struct trap_set *set,
		      struct classifier_scratch *scratch, const struct batch *batch,
		      uint64_t packets)
{
	uint64_t unclaimed = 0;

	if (!set->count)
		return packets;
	for (size_t i = 0; packets && i < scratch->hit_count; i++)
		if (classifier->traits[scratch->hits[i].rule] & set->traits)
			packets &= ~scratch->hits[i].packets;
	for (; packets; packets &= packets - 1) {
		int row = __builtin_ctzll(packets);
		struct match frame = match_of_frame(&batch->packets[row]);
		size_t i = 0;

		while (i < set->count && !match_contains(&set->flows[i], &frame))
			i++;
		if (i < set->count)
			add_hit(scratch, set->owners[i], KEY_BIT(row));
		else
			unclaimed |= KEY_BIT(row);
	}
	return unclaimed;
}

static uint64_t trapped_packets(const struct batch *batch)
{
	uint64_t trapped = 0;

	for (unsigned row = batch->count; row--;)
		trapped = trapped << 1 | (batch->packets[row].trapped != 0);
	return trapped;
}

/* An adapter also traps some packets that the filter rejects, such as those with IPv6 options. */
static void claim_trapped(const struct classifier *classifier, struct classifier_scratch *scratch,
			  const struct batch *batch)
{
	uint64_t trapped = trapped_packets(batch);

	if (classifier->only && trapped) {
		add_hit(scratch, 0, trapped);
		return;
	}
	trapped = claim(classifier, &classifier->as_written, scratch, batch, trapped);
	claim(classifier, &classifier->on_take_tap, scratch, batch, trapped);
}

size_t classifier_run(const struct classifier *classifier, struct classifier_scratch *scratch,
		      const struct batch *batch, const struct rule_hit **hits)
{
	uint64_t all = batch_mask(batch->count);

	if (classifier->needs_keys)
		keys_gather(&scratch->keys, batch, &classifier->layout);
	if (classifier->index)
		index_search(classifier->index, &scratch->keys, all, &scratch->finds);
	for (unsigned i = 0; i < classifier->scanned_count; i++) {
		scratch->finds.by_id[classifier->scanned[i]].inexact = all;
		finds_mark(&scratch->finds, classifier->scanned[i]);
	}
	scratch->hit_count = 0;
	visit_marked(classifier, scratch, batch);
	if (classifier->as_written.count || classifier->on_take_tap.count || classifier->only_takes)
		claim_trapped(classifier, scratch, batch);
	*hits = scratch->hits;
	return scratch->hit_count;
}
