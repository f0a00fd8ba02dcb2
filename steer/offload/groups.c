#include "steer/offload/groups.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/net/rss_class.h"

enum {
	REFINED_MASKS_MAX = 64, /* the time grows with the cube of their number */
	REFINED_BITS_MAX = 10,
	/* Each rule takes time to install, so rules that are within the budget gain fewer. */
	REFINED_RULES_IN_BUDGET = 256,
};

static int compare_masks(const void *a, const void *b)
{
	return flow_group_compare(a, b);
}

/* How many sorted rules, from this one on, have its mask. */
static size_t count_peers(const struct match *first, const struct match *end)
{
	const struct match *rule = first + 1;

	while (rule < end && !flow_group_compare(first, rule))
		rule++;
	return rule - first;
}

/* Puts a size among the largest, which are in falling order, and returns the one left out. */
static size_t rank(size_t *largest, size_t count, size_t size)
{
	for (size_t i = 0; i < count; i++) {
		size_t smaller = MIN(largest[i], size);

		largest[i] = MAX(largest[i], size);
		size = smaller;
	}
	return size;
}

int flow_groups_count(const struct adapter_table *table, const struct match *rules, size_t count)
{
	struct match *parts = calloc(RSS_PARTS_MAX * (table->count + count) + 1, sizeof(*parts));
	size_t largest[FLOW_GROUPS_LARGE] = { 0 }, groups = table->has_anchor;
	struct match *end = parts;

	if (!parts)
		return -ENOMEM;
	for (size_t i = 0; i < table->count; i++)
		end += rss_split(end, &table->rules[i]);
	for (size_t i = 0; i < count; i++)
		end += rss_split(end, &rules[i]);
	qsort(parts, end - parts, sizeof(*parts), compare_masks);
	for (const struct match *first = parts; first < end;) {
		size_t peers = count_peers(first, end);

		/* Inner rules go in first, and have too few masks to use up the large groups. */
		groups += rank(largest, FLOW_GROUPS_LARGE - table->has_anchor,
			       first->mask.inner ? SIZE_MAX : peers)
				  ?: 1;
		first += peers;
	}
	free(parts);
	return (int)groups;
}

static void keep_bits(struct match_fields *fields, const struct match_fields *mask)
{
	for (size_t i = 0; i < sizeof(*fields); i++)
		((uint8_t *)fields)[i] &= ((const uint8_t *)mask)[i];
}

/* The narrowest mask under which both rules would share a group. */
static struct match_fields common_mask(const struct match *a, const struct match *b)
{
	struct match_fields mask = a->mask;

	keep_bits(&mask, &b->mask);
	if (match_is_ip(a) != match_is_ip(b))
		mask.ethertype = 0;
	if (a->value.ethertype != b->value.ethertype) {
		memset(mask.src_ip, 0, sizeof(mask.src_ip));
		memset(mask.dst_ip, 0, sizeof(mask.dst_ip));
	}
	if (a->value.protocol != b->value.protocol)
		mask.src_port = mask.dst_port = 0;
	return mask;
}

static int count_bits(const struct match_fields *mask)
{
	int bits = 0;

	for (size_t i = 0; i < sizeof(*mask); i++)
		bits += __builtin_popcount(((const uint8_t *)mask)[i]);
	return bits;
}

/* A guess at how much of the traffic a rule matches. Few EtherTypes and protocols are in use. */
static double share_of(struct match_fields mask)
{
	mask.ethertype &= 1;
	mask.protocol &= 1;
	return ldexp(1, -count_bits(&mask));
}

/* Sorted rules with one mask. */
struct peers {
	struct match *first;
	size_t count;
};

static double cost_of(struct peers peers, const struct match_fields *mask)
{
	return (double)peers.count * (share_of(*mask) - share_of(peers.first->mask));
}

static void widen(struct peers peers, const struct match_fields *mask)
{
	for (size_t i = 0; i < peers.count; i++) {
		peers.first[i].mask = *mask;
		keep_bits(&peers.first[i].value, mask);
	}
}

bool flow_groups_merge(struct match *rules, size_t count)
{
	struct peers best[2] = { 0 };
	struct match *end = rules + count;
	struct match_fields mask;
	double least = INFINITY;

	qsort(rules, count, sizeof(*rules), compare_masks);
	for (struct peers a = { rules, 0 }; a.first < end; a.first += a.count) {
		a.count = count_peers(a.first, end);
		for (struct peers b = { a.first + a.count, 0 }; b.first < end; b.first += b.count) {
			double cost;

			b.count = count_peers(b.first, end);
			mask = common_mask(a.first, b.first);
			cost = cost_of(a, &mask) + cost_of(b, &mask);
			if (cost < least) {
				least = cost;
				best[0] = a;
				best[1] = b;
			}
		}
	}
	if (!best[0].first)
		return false;
	mask = common_mask(best[0].first, best[1].first);
	widen(best[0], &mask);
	widen(best[1], &mask);
	return true;
}

/*
 * How many rules each one with the mask of `coarse` becomes under that of `fine`, or 0 if it
 * cannot. A first address or port would not do: fragments and cut packets lack them.
 */
static size_t count_pieces(const struct match *coarse, const struct match *fine)
{
	struct match_fields common = common_mask(coarse, fine);
	int bits = count_bits(&fine->mask) - count_bits(&coarse->mask);

	if (memcmp(&common, &coarse->mask, sizeof(common)) != 0 || bits <= 0 ||
	    bits > REFINED_BITS_MAX || coarse->mask.ethertype != fine->mask.ethertype ||
	    coarse->mask.protocol != fine->mask.protocol ||
	    match_has_addresses(coarse) != match_has_addresses(fine) ||
	    match_has_ports(coarse) != match_has_ports(fine))
		return 0;
	return (size_t)1 << bits;
}

/* Counts up in the bits that only its own mask has. False when they wrap to zero. */
static bool next_piece(struct match *piece, const struct match_fields *coarse)
{
	uint8_t *value = (uint8_t *)&piece->value;

	for (size_t i = 0; i < sizeof(*coarse); i++) {
		uint8_t fixed = ((const uint8_t *)coarse)[i];
		uint8_t spare = ((const uint8_t *)&piece->mask)[i] & ~fixed;
		uint8_t next = ((value[i] | ~spare) + 1) & spare;

		value[i] = (value[i] & fixed) | next;
		if (next)
			return true;
	}
	return false;
}

static bool peers_contain(struct peers peers, const struct match *rule)
{
	for (size_t i = 0; i < peers.count; i++)
		if (match_contains(&peers.first[i], rule))
			return true;
	return false;
}

/*
 * Appends the pieces at `end`, and closes the gap that the coarse rules leave. Returns the new end.
 */
static struct match *replace_by_pieces(struct peers coarse, struct peers fine, struct match *end)
{
	for (size_t i = 0; i < coarse.count; i++) {
		struct match piece = coarse.first[i];

		piece.mask = fine.first->mask;
		do {
			if (!peers_contain(fine, &piece))
				*end++ = piece;
		} while (next_piece(&piece, &coarse.first->mask));
	}
	end -= coarse.count;
	memmove(coarse.first, coarse.first + coarse.count, (end - coarse.first) * sizeof(*end));
	return end;
}

/* Does away with the mask that takes fewest pieces. False if none can go within the room. */
static bool refine_once(struct match *rules, size_t *count, size_t room)
{
	struct peers masks[REFINED_MASKS_MAX], *coarse = NULL, *fine = NULL;
	size_t mask_count = 0, least = room - *count + 1;
	struct match *end = rules + *count;

	qsort(rules, *count, sizeof(*rules), compare_masks);
	for (struct match *first = rules; first < end; first += masks[mask_count++].count) {
		if (mask_count == REFINED_MASKS_MAX)
			return false;
		masks[mask_count] = (struct peers){ first, count_peers(first, end) };
	}
	for (struct peers *a = masks; a < masks + mask_count; a++) {
		for (struct peers *b = masks; b < masks + mask_count; b++) {
			size_t pieces = a->count * count_pieces(a->first, b->first);

			if (pieces && pieces < least) {
				least = pieces;
				coarse = a;
				fine = b;
			}
		}
	}
	if (coarse)
		*count = replace_by_pieces(*coarse, *fine, end) - rules;
	return coarse;
}

int flow_groups_refine(const struct adapter_table *table, struct match *rules, size_t count,
		       size_t room)
{
	struct match *trial = calloc(room + 1, sizeof(*trial));
	int fewest = trial ? flow_groups_count(table, rules, count) : -ENOMEM;
	size_t trial_count = count;

	if (trial)
		memcpy(trial, rules, count * sizeof(*rules));
	while (fewest > FLOW_GROUPS_LARGE && refine_once(trial, &trial_count, room)) {
		int groups;

		if (fewest <= FLOW_GROUPS_BUDGET && trial_count > REFINED_RULES_IN_BUDGET)
			break;
		/* A step may save nothing until later ones have been taken. */
		groups = flow_groups_count(table, trial, trial_count);
		if (groups < fewest) {
			fewest = groups;
			count = trial_count;
			memcpy(rules, trial, count * sizeof(*rules));
		}
	}
	free(trial);
	return fewest < 0 ? fewest : (int)count;
}
