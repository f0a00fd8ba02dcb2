/*
 * Three steps, which are repeated with a wider cover until the result fits the budget:
 *
 * 1. Project: drop from each cube what no flow rule can test, such as tags and the ports of SCTP.
 * 2. Expand: split each port range into aligned blocks, and make a rule for each pair of blocks.
 * 3. Count the rules and their masks.
 *
 * If nothing else fits, the result is one rule that matches everything. Last, the rules are
 * made to take few flow groups: by refining their masks, and if that is not enough by merging them.
 */
#include "steer/offload/flow_rules.h"

#include <errno.h>
#include <string.h>

#include "base/net/layout.h"
#include "base/net/protocols.h"

/* Rules that others contain are dropped, so a cover may fit though it expands to more. */
enum { EXPANSION_SLACK = 4 };

/* Widens a cube to what one kind of rule can say. Only its ports may still be ranges. */
static void project_cube(struct cube *cube)
{
	struct range protocol = cube->ranges[FIELD_PROTOCOL], type = cube->ranges[FIELD_ETHERTYPE];

	/* A VLAN spec would miss 802.1ad tags, and none can ask for no tag. */
	for (int field = FIELD_TAGS; field <= FIELD_INNER_ID; field++)
		cube_release(cube, field);
	cube_release(cube, FIELD_FRAGMENT);
	/* Below the minimum the field is a length. */
	if (type.low != type.high || type.low < ETH_P_802_3_MIN)
		cube_release(cube, FIELD_ETHERTYPE);
	/* The adapter matches the protocol after the extension headers, libpcap the first. */
	if (protocol.low != protocol.high ||
	    (cube->family == FAMILY_IPV6 && is_ipv6_extension(protocol.low)))
		cube_release(cube, FIELD_PROTOCOL);
	if (!range_is_tcp_or_udp(protocol)) {
		cube_release(cube, FIELD_SRC_PORT);
		cube_release(cube, FIELD_DST_PORT);
	}
}

/*
 * No rule holds a range of protocols or EtherTypes. A short range comes from joining neighbours, as
 * in `icmp or igmp`, and is split into its values again. A long one is dropped by project_cube().
 */
static int append_projected(struct cover *cover, const struct cube *cube)
{
	enum { LISTED_MAX = 8 };
	enum field field = cube->family == FAMILY_OTHER ? FIELD_ETHERTYPE : FIELD_PROTOCOL;
	struct range range = cube->ranges[field];
	bool listed = range.high - range.low < LISTED_MAX;

	for (uint32_t value = range.low; value <= (listed ? range.high : range.low); value++) {
		struct cube part = *cube;

		if (listed)
			part.ranges[field] = (struct range){ value, value };
		project_cube(&part);
		if (cover_append(cover, &part))
			return -ENOMEM;
	}
	return 0;
}

static struct match rule_without_ports(const struct cube *cube)
{
	struct match rule = { 0 };
	struct match_fields *sides[] = { &rule.value, &rule.mask };
	const uint8_t *addresses[] = { cube->value.bytes, cube->mask.bytes };

	for (int i = 0; i < 2; i++) {
		memcpy(sides[i]->dst_mac, addresses[i] + ADDRESS_DST_MAC, ETH_ALEN);
		memcpy(sides[i]->src_mac, addresses[i] + ADDRESS_SRC_MAC, ETH_ALEN);
		memcpy(sides[i]->src_ip, addresses[i] + ADDRESS_SRC_IP, sizeof(rule.value.src_ip));
		memcpy(sides[i]->dst_ip, addresses[i] + ADDRESS_DST_IP, sizeof(rule.value.dst_ip));
	}
	if (cube->family != FAMILY_OTHER)
		rule.value.ethertype = cube->family == FAMILY_IPV4 ? ETH_P_IP : ETH_P_IPV6;
	else
		rule.value.ethertype = cube->ranges[FIELD_ETHERTYPE].low;
	rule.mask.ethertype = rule.value.ethertype ? UINT16_MAX : 0;
	rule.value.protocol = cube->ranges[FIELD_PROTOCOL].low;
	rule.mask.protocol = cube_limits(cube, FIELD_PROTOCOL) ? UINT8_MAX : 0;
	return rule;
}

struct rule_list {
	struct match *rules;
	size_t count, capacity;
};

/* Keeps only rules that no other contains. False if the list is full. */
static bool list_insert(struct rule_list *list, const struct match *rule)
{
	size_t kept = 0;

	for (size_t i = 0; i < list->count; i++)
		if (match_contains(&list->rules[i], rule))
			return true;
	for (size_t i = 0; i < list->count; i++)
		if (!match_contains(rule, &list->rules[i]))
			list->rules[kept++] = list->rules[i];
	if (kept == list->capacity)
		return false;
	list->rules[kept] = *rule;
	list->count = kept + 1;
	return true;
}

static bool list_insert_cube(struct rule_list *list, const struct cube *cube)
{
	struct range src = cube->ranges[FIELD_SRC_PORT], dst = cube->ranges[FIELD_DST_PORT];
	struct match rule = rule_without_ports(cube);

	for (uint32_t from = src.low, from_size; from <= src.high; from += from_size) {
		from_size = range_first_block(from, src.high);
		rule.value.src_port = from;
		rule.mask.src_port = -from_size;
		for (uint32_t to = dst.low, to_size; to <= dst.high; to += to_size) {
			to_size = range_first_block(to, dst.high);
			rule.value.dst_port = to;
			rule.mask.dst_port = -to_size;
			if (!list_insert(list, &rule))
				return false;
		}
	}
	return true;
}

/* False if the rules do not fit the list. */
static bool expand(struct rule_list *list, const struct cover *projected)
{
	size_t total = 0;

	for (size_t i = 0; i < projected->count; i++)
		total += (size_t)range_block_count(projected->cubes[i].ranges[FIELD_SRC_PORT]) *
			 range_block_count(projected->cubes[i].ranges[FIELD_DST_PORT]);
	if (total > EXPANSION_SLACK * list->capacity)
		return false;
	list->count = 0;
	for (size_t i = 0; i < projected->count; i++)
		if (!list_insert_cube(list, &projected->cubes[i]))
			return false;
	return true;
}

int flow_rules_expand(struct match *rules, const struct cover *cover, size_t rules_max)
{
	struct rule_list list = { .rules = rules, .capacity = rules_max };

	return expand(&list, cover) ? (int)list.count : -ENOSPC;
}

size_t flow_rules_count_masks(const struct match *rules, size_t count)
{
	return flow_rules_count_new_masks(rules, 0, count);
}

size_t flow_rules_count_new_masks(const struct match *rules, size_t known, size_t count)
{
	size_t masks = 0;

	for (size_t i = known; i < count; i++) {
		size_t first = 0;

		while (flow_group_compare(&rules[first], &rules[i]))
			first++;
		masks += first == i;
	}
	return masks;
}

/*
 * Cubes for three tags or more are left to the socket filter. A flow rule could take them in only
 * by matching everything.
 */
static int project(struct cover *projected, const struct cover *cover)
{
	projected->count = 0;
	for (size_t i = 0; i < cover->count; i++)
		if (cover->cubes[i].ranges[FIELD_TAGS].low < TAGS_DEEP &&
		    append_projected(projected, &cover->cubes[i]))
			return -ENOMEM;
	return 0;
}

static int fit(struct rule_list *list, size_t masks, struct cover *wide, struct cover *projected,
	       bool *widened)
{
	do {
		if (project(projected, wide))
			return -ENOMEM;
		if (expand(list, projected) &&
		    flow_rules_count_masks(list->rules, list->count) <= masks)
			return 0;
		*widened = true;
	} while (cover_widen(wide));
	list->rules[0] = (struct match){ 0 };
	list->count = 1;
	return 0;
}

/* Inserting never lengthens the list by more than one, so it can be refilled from itself. */
static void drop_contained(struct rule_list *list)
{
	size_t count = list->count;

	list->count = 0;
	for (size_t i = 0; i < count; i++) {
		struct match rule = list->rules[i];

		list_insert(list, &rule);
	}
}

static int fit_groups(struct rule_list *list, const struct flow_budget *budget, bool *widened)
{
	int count = flow_groups_refine(&budget->table, list->rules, list->count, list->capacity);

	if (count < 0)
		return count;
	list->count = count;
	for (;;) {
		int groups = flow_groups_count(&budget->table, list->rules, list->count);

		if (groups < 0)
			return groups;
		if ((size_t)groups <= budget->groups ||
		    !flow_groups_merge(list->rules, list->count))
			return (int)list->count;
		*widened = true;
		drop_contained(list);
	}
}

int flow_rules_build(struct match *rules, const struct cover *cover, struct flow_budget budget,
		     bool *widened)
{
	struct rule_list list = { .rules = rules, .capacity = budget.rules };
	struct cover wide = { 0 }, projected = { 0 };
	int result = project(&wide, cover);

	/* Exactness would only keep apart cubes that make the same rules. */
	for (size_t i = 0; i < wide.count; i++)
		wide.cubes[i].exact = false;
	cover_tidy(&wide);
	if (!result && wide.count > EXPANSION_SLACK * budget.rules) {
		*widened = true;
		result = cover_shrink(&wide, EXPANSION_SLACK * budget.rules);
	}
	if (!result)
		result = fit(&list, budget.masks, &wide, &projected, widened);
	if (!result)
		result = fit_groups(&list, &budget, widened);
	cover_free(&wide);
	cover_free(&projected);
	return result;
}
