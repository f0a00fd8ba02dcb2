/*
 * Judges each packet of a batch alone, on the worker's thread.
 *
 * The index nominates rules for the packets. Those rules are then visited in the file's order, each
 * with the packets that no earlier rule has stopped. A plain packet in an exact cube needs nothing
 * more; for the others libpcap's program decides.
 */
#include "steer/classify/scratch.h"

static uint64_t select_slowly(const struct compiled_rule *compiled,
			      struct classifier_scratch *scratch, const struct batch *batch,
			      uint64_t packets)
{
	if (compiled->filter)
		return filter_select(compiled->filter, batch, &scratch->columns) & packets;
	return expr_select(&compiled->expr, batch, &scratch->keys, scratch->tunnels, packets);
}

/* Returns which of the `alive` packets match the rule, and clears its finds for the next batch. */
static ALWAYS_INLINE uint64_t visit(const struct classifier *classifier,
				    struct classifier_scratch *scratch, const struct batch *batch,
				    uint32_t rule, uint64_t alive)
{
	struct find *find = &scratch->finds.by_id[rule];
	uint64_t matched = find->exact & scratch->keys.plain & alive;
	uint64_t doubtful = (find->exact | find->inexact) & alive & ~matched;

	*find = (struct find){ 0 };
	if (doubtful)
		matched |= select_slowly(&classifier->compiled[rule], scratch, batch, doubtful);
	return matched;
}

static uint64_t take_word(uint64_t *word)
{
	uint64_t bits = *word;

	*word = 0;
	return bits;
}

static void nominate_by_tunnels(const struct classifier *classifier,
				struct classifier_scratch *scratch, const struct batch *batch,
				uint64_t packets)
{
	struct index *const *layers = classifier->layers;
	struct tunnel_keys *tunnels = scratch->tunnels;
	struct tunnel_view *view = &tunnels->view;

	tunnel_keys_gather(tunnels, batch, packets);
	for (uint64_t rows = scratch->inner_stand_in_rows; rows; rows &= rows - 1)
		view->inner.packets[__builtin_ctzll(rows)] =
			scratch->inner_stand_ins[__builtin_ctzll(rows)];
	if (classifier->follows_inner_fragments)
		scratch->unusual |= view->fragments;
	if (layers[LAYER_OUTER])
		index_search(layers[LAYER_OUTER], &scratch->keys, packets, &scratch->finds);
	if (layers[LAYER_INNER] && view->tunnels) {
		const struct keys *inner = tunnel_keys_inner(tunnels);

		index_search(layers[LAYER_INNER], inner, view->tunnels, &scratch->finds);
		/* An exact cube of this layer settles a packet only if what is inside is plain. */
		scratch->keys.plain &= inner->plain | ~view->tunnels;
	}
	for (unsigned i = 0; layers[LAYER_IDS] && i < TUNNEL_IDS_MAX && view->has_id[i]; i++)
		index_search(layers[LAYER_IDS], &tunnels->ids[i], view->has_id[i], &scratch->finds);
}

static void nominate(const struct classifier *classifier, struct classifier_scratch *scratch,
		     const struct batch *batch, uint64_t packets)
{
	scratch->columns.gathered = false;
	if (classifier->needs_keys) {
		keys_gather(&scratch->keys, batch, &classifier->layout);
		scratch->unusual |= scratch->keys.unusual;
	}
	if (classifier->index)
		index_search(classifier->index, &scratch->keys, packets, &scratch->finds);
	if (classifier->crowd)
		crowd_search(classifier->crowd, batch, &scratch->keys, packets, &scratch->finds);
	if (UNLIKELY(classifier->tests_tunnels))
		nominate_by_tunnels(classifier, scratch, batch, packets);
	for (unsigned i = 0; i < classifier->scanned_count; i++) {
		scratch->finds.by_id[classifier->scanned[i]].inexact = packets;
		finds_mark(&scratch->finds, classifier->scanned[i]);
	}
}

void classifier_match(const struct classifier *classifier, struct classifier_scratch *scratch,
		      const struct batch *batch, uint64_t packets, unsigned stopping,
		      struct hit_list *list)
{
	struct rule_hit *hit = list->hits;

	nominate(classifier, scratch, batch, packets);
	for (size_t i = 0; i < scratch->summary_words; i++) {
		for (uint64_t words = take_word(&scratch->finds.summary[i]); words;
		     words &= words - 1) {
			size_t word = i * 64 + __builtin_ctzll(words);

			for (uint64_t marks = take_word(&scratch->finds.marks[word]); marks;
			     marks &= marks - 1) {
				uint32_t rule = word * 64 + __builtin_ctzll(marks);
				uint64_t matched = visit(classifier, scratch, batch, rule, packets);

				/* Always written and kept only if it matched, to save a branch. */
				*hit = (struct rule_hit){ rule, matched };
				hit += matched != 0;
				packets &= classifier->flags[rule] & stopping ? ~matched : packets;
			}
		}
	}
	scratch->unusual |= columns_unusual(&scratch->columns);
	list->count = (size_t)(hit - list->hits);
}
