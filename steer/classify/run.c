/*
 * A batch's way through a classifier, on the worker's thread. Each packet is judged alone
 * (match.c), the verdicts on fragments are corrected (follow.c), and trapped packets that no rule
 * has claimed go to the rule that trapped them.
 */
#include <stdlib.h>

#include "base/array.h"
#include "steer/classify/scratch.h"

static bool add_tunnel_keys(struct classifier_scratch *scratch, uint32_t reach)
{
	scratch->tunnels = array_new_unshared(1, sizeof(*scratch->tunnels));
	return scratch->tunnels && !tunnel_view_init(&scratch->tunnels->view, reach);
}

struct classifier_scratch *classifier_scratch_new(const struct classifier *classifier)
{
	struct classifier_scratch *scratch = aligned_alloc(CACHE_LINE, sizeof(*scratch));
	size_t rules = classifier->rules->rule_count + 1;

	if (!scratch)
		return NULL;
	*scratch = (struct classifier_scratch){
		.finds.by_id = array_new_unshared(rules, sizeof(struct find)),
		.finds.marks = array_new_unshared(rules / 64 + 1, sizeof(uint64_t)),
		.finds.summary = array_new_unshared(rules / 4096 + 1, sizeof(uint64_t)),
		.summary_words = rules / 4096 + 1,
		.result.hits = array_new_unshared(rules, sizeof(struct rule_hit)),
		.spare.hits = array_new_unshared(rules, sizeof(struct rule_hit)),
	};
	if (scratch->finds.by_id && scratch->finds.marks && scratch->finds.summary &&
	    scratch->result.hits && scratch->spare.hits &&
	    (!classifier->tests_tunnels || add_tunnel_keys(scratch, classifier->inner_reach)) &&
	    (!classifier->follows_fragments || !follow_init(scratch, classifier->follow_reach)))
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
	free(scratch->result.hits);
	free(scratch->spare.hits);
	datagrams_free(scratch->datagrams);
	free(scratch->stand_ins);
	if (scratch->tunnels)
		tunnel_view_destroy(&scratch->tunnels->view);
	free(scratch->tunnels);
	free(scratch);
}

void classifier_scratch_inherit(struct classifier_scratch *scratch,
				struct classifier_scratch *earlier)
{
	if (scratch->datagrams && earlier->datagrams)
		datagrams_share(&scratch->datagrams, earlier->datagrams);
}

/*
 * Adds each packet to the hit of the rule that owns its flow rule. They are collected in the finds,
 * which are idle between searches, so that the list of hits is read once and not for each packet.
 */
static void add_claims(struct classifier_scratch *scratch, const struct trap_set *set,
		       const uint16_t *flows, uint64_t packets)
{
	struct hit_list *result = &scratch->result;
	struct find *claims = scratch->finds.by_id;

	for (uint64_t rest = packets; rest; rest &= rest - 1)
		claims[set->owners[flows[__builtin_ctzll(rest)]]].exact |= rest & -rest;
	for (struct rule_hit *hit = result->hits; hit < result->hits + result->count; hit++) {
		hit->packets |= claims[hit->rule].exact;
		packets &= ~claims[hit->rule].exact;
		claims[hit->rule].exact = 0;
	}
	while (packets) {
		uint32_t rule = set->owners[flows[__builtin_ctzll(packets)]];

		result->hits[result->count++] = (struct rule_hit){ rule, claims[rule].exact };
		packets &= ~claims[rule].exact;
		claims[rule].exact = 0;
	}
}

/* Gives each packet to the first rule that traps it in this set, and returns the others. */
static uint64_t claim(const struct classifier *classifier, const struct trap_set *set,
		      struct classifier_scratch *scratch, const struct batch *batch,
		      uint64_t packets)
{
	struct match_key keys[BATCH_MAX];
	uint16_t flows[BATCH_MAX];
	uint64_t claimed;

	if (!set->count)
		return packets;
	for (size_t i = 0; packets && i < scratch->result.count; i++)
		if (classifier->flags[scratch->result.hits[i].rule] & set->flags)
			packets &= ~scratch->result.hits[i].packets;
	if (!packets)
		return 0;
	match_keys_read(keys, batch, packets);
	claimed = match_index_find(set->index, keys, packets, flows);
	add_claims(scratch, set, flows, claimed);
	return packets & ~claimed;
}

static uint64_t trapped_packets(const struct batch *batch)
{
	uint64_t trapped = 0;

	for (unsigned row = batch->count; row--;)
		trapped = trapped << 1 | (batch->packets[row].trapped != 0);
	return trapped;
}

/*
 * An adapter also traps some packets that the filter rejects, such as those with IPv6 options. The
 * host will never see them, so they go to the rule whose flow rule took them.
 */
static void claim_trapped(const struct classifier *classifier, struct classifier_scratch *scratch,
			  const struct batch *batch)
{
	uint64_t trapped = trapped_packets(batch);

	if (classifier->only && trapped) {
		hit_list_add(&scratch->result, 0, trapped);
		return;
	}
	trapped = claim(classifier, &classifier->as_written, scratch, batch, trapped);
	claim(classifier, &classifier->on_take_tap, scratch, batch, trapped);
}

static void match_by_direction(const struct classifier *classifier,
			       struct classifier_scratch *scratch, const struct batch *batch,
			       uint64_t packets)
{
	uint64_t sent = classifier->sent ? batch_going(batch, DIRECTION_OUT) : 0;

	scratch->result.count = 0;
	if (packets & ~sent)
		classifier_match(classifier, scratch, batch, packets & ~sent, FLAG_STOPS,
				 &scratch->result);
	if (!sent)
		return;
	classifier_match(classifier->sent, scratch, batch, sent, FLAG_STOPS, &scratch->spare);
	for (size_t i = 0; i < scratch->spare.count; i++)
		hit_list_add(&scratch->result, scratch->spare.hits[i].rule,
			     scratch->spare.hits[i].packets);
}

size_t classifier_run(const struct classifier *classifier, struct classifier_scratch *scratch,
		      const struct batch *batch, const struct rule_hit **hits)
{
	uint64_t packets = batch_mask(batch->count);

	scratch->unusual = 0;
	if (UNLIKELY(classifier->needs_direction)) {
		packets &= ~batch_going(batch, DIRECTION_ANY);
		match_by_direction(classifier, scratch, batch, packets);
	} else if (classifier->only) {
		/*
		 * With one filter there is nothing to look up, and that saves 3% of the drain loop.
		 */
		uint64_t matched;

		scratch->columns.gathered = false;
		matched = filter_select(classifier->only, batch, &scratch->columns);
		scratch->unusual = columns_unusual(&scratch->columns);
		scratch->result.hits[0] = (struct rule_hit){ 0, matched };
		scratch->result.count = matched != 0;
	} else {
		classifier_match(classifier, scratch, batch, packets, FLAG_STOPS, &scratch->result);
	}
	if (UNLIKELY(scratch->unusual) && classifier->follows_fragments)
		follow_fragments(classifier, scratch, batch, scratch->unusual & packets);
	if (classifier->as_written.count || classifier->on_take_tap.count || classifier->only_takes)
		claim_trapped(classifier, scratch, batch);
	*hits = scratch->result.hits;
	return scratch->result.count;
}
