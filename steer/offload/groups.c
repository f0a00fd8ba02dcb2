#include "steer/offload/groups.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/net/rss_class.h"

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

int flow_groups_count(const struct flow_table *table, const struct match *rules, size_t count)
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

		groups += rank(largest, FLOW_GROUPS_LARGE - table->has_anchor, peers) ?: 1;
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

/* A guess at how much of the traffic a rule matches. Few EtherTypes and protocols are in use. */
static double share_of(struct match_fields mask)
{
	int bits = 0;

	mask.ethertype &= 1;
	mask.protocol &= 1;
	for (size_t i = 0; i < sizeof(mask); i++)
		bits += __builtin_popcount(((const uint8_t *)&mask)[i]);
	return ldexp(1, -bits);
}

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
