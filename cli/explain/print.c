#include "cli/explain/print.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/escape.h"
#include "base/net/tunnel.h"
#include "capture/mlx5/mlx5.h"
#include "cli/args/interfaces.h"
#include "cli/term/console.h"
#include "cli/term/flow_text.h"
#include "steer/classify/index.h"
#include "steer/filter/pitfalls.h"
#include "steer/filter/rdma_words.h"
#include "steer/filter/traits.h"
#include "steer/offload/flow_rules.h"
#include "steer/offload/trap.h"
#include "steer/offload/tunnels.h"

enum { SHOWN_FOR_A_RULE = 16, SHOWN_FOR_A_PLAN = 48 };

static bool has_flow_rules(const struct explain_request *request)
{
	return request->filter_options.linktype == LINK_ETHERNET;
}

static size_t shown(const struct explain_request *request, size_t usually)
{
	return request->all ? SIZE_MAX : usually;
}

/* `backend` is what the rules file asks for. */
static void print_interface(const struct explain_request *request, enum backend backend)
{
	char link[LINK_TYPE_TEXT_MAX];

	if (!*request->interface.name)
		return;
	printf("Interface %s, link-type %s\n  Back end:   ", ESCAPED(request->interface.name),
	       link_type_text(request->interface.linktype, link));
	if (backend == BACKEND_KERNEL)
		puts("kernel, as the rules file asks; no flow rule is installed");
	else if (has_flow_rules(request) && mlx5_source_possible(&request->interface))
		puts("mlx5 is tried first; rcap doctor tells whether it will work");
	else if (backend == BACKEND_MLX5)
		puts("none: the rules file asks for mlx5, and there is no such adapter");
	else
		puts("kernel, since there is no ConnectX behind it; no flow rule is installed");
	putchar('\n');
}

static void print_tags(const struct explain_request *request, bool skips_tags)
{
	fputs("  VLAN tags:  ", stdout);
	if (!layout_of(request->filter_options.linktype).has_type)
		puts("not looked for on this link type");
	else if (skips_tags)
		puts("looked past, so tagged and untagged frames match alike");
	else if (request->filter_options.literal_vlan)
		printf("literal, as in tcpdump -r, since --literal%s is given\n",
		       request->filter_options.literal_fragments ? "" : "-vlan");
	else
		puts("literal, as in tcpdump -r, since the filter mentions them");
}

/* Says nothing of a filter to which all of a datagram's fragments look alike. */
static void print_fragments(const struct explain_request *request, const char *filter, bool follows)
{
	struct layout layout = layout_of(request->filter_options.linktype);

	if (follows)
		printf("  Fragments:  follow their datagram%s\n",
		       has_flow_rules(request)
			       ? "; the packet socket brings those that flow rules miss"
			       : "");
	else if (traits_of(filter, layout.type_offset).tests_transport)
		printf("  Fragments:  judged alone, as in tcpdump -r, since %s\n",
		       request->filter_options.literal_fragments ? "--literal is given"
								 : "the rule takes or drops");
}

/* `sent` is NULL unless the filter has a cover for each direction. */
static void print_direction(const struct cover *sent)
{
	if (sent)
		printf("  Direction:  flow rules are for received frames; %s; "
		       "the sniff tap cannot be used\n",
		       sent->count ? "sent ones come by the packet socket" : "no sent one matches");
}

static void print_tunnels(const struct rule_facts *facts)
{
	if (!facts->layers)
		return;
	printf("  Tunnels:    looked into, %d deep; ", TUNNEL_DEPTH_MAX);
	if (facts->tests_inner)
		printf("`inner` tests the innermost packet%s\n",
		       facts->follows_inner_fragments ? ", and follows its fragments" : "");
	else
		puts("`tunnel id` tests the ID of each, also once decap has stripped it");
}

static void print_line(const char *label, const char *text)
{
	fputs(label, stdout);
	escape_print(stdout, text);
	putchar('\n');
}

/* Says nothing of a filter in libpcap's own words, or of one whose words take a set. */
static void print_expansion(const struct explain_request *request, const char *filter)
{
	struct layout layout = layout_of(request->filter_options.linktype);
	struct error ignored;
	char *expanded;

	if (!rdma_words_expand(filter, &layout, &expanded, &ignored) && expanded)
		print_line("  Expands to: ", expanded);
	free(expanded);
}

/* A cover's flow rules if it were alone in the adapter. */
struct explain_copies {
	struct match rules[PLAN_RULES_MAX];
	size_t count;
	bool widened;
};

static int copies_build(struct explain_copies *copies, const struct cover *cover, unsigned group)
{
	struct flow_budget budget = { .rules = PLAN_RULES_MAX,
				      .masks = PLAN_MASKS_MAX,
				      .table.has_anchor = !group,
				      .groups = FLOW_GROUPS_BUDGET };
	struct cover own = { 0 };
	int result = cover_union(&own, cover);

	copies->widened = false;
	cover_forget_arp(&own);
	if (!result)
		result = flow_rules_build(copies->rules, &own, budget, &copies->widened);
	cover_free(&own);
	copies->count = MAX(result, 0);
	for (size_t i = 0; i < copies->count; i++)
		copies->rules[i].group = group;
	return MIN(result, 0);
}

/* If the rules that copy match no more than the exact ones would, they are exact too. */
static bool copies_lie_within(const struct explain_copies *copies, const struct trap *trap)
{
	for (size_t i = 0; i < copies->count; i++) {
		size_t j = 0;

		while (j < trap->count && !match_contains(&trap->rules[j], &copies->rules[i]))
			j++;
		if (j == trap->count)
			return false;
	}
	return true;
}

static void print_left_to_software(const struct cover *cover, const struct explain_copies *copies)
{
	const struct obstacle *obstacles[OBSTACLES_MAX];
	unsigned count = trap_obstacles(cover, obstacles);

	fputs("  Software:   tests ", stdout);
	for (unsigned i = 0; i < count; i++)
		printf("%s%s", i ? "; " : "", obstacles[i]->what);
	if (copies->widened)
		printf("%swhat the widening lets in", count ? "; " : "");
	else if (!count)
		fputs("fragments, IPv6 extension headers and ranges of protocols", stdout);
	putchar('\n');
}

/* Returns 0 or -ENOMEM. */
static int print_groups(const struct plan *plan, bool take)
{
	struct plan_groups groups;

	if (plan_count_groups(&groups, plan, take))
		return -ENOMEM;
	printf("  Groups:     %d of %d flow groups for copying", groups.copies, FLOW_GROUPS_BUDGET);
	if (groups.own_copies)
		printf(", %d for copying to a rule's own queues", groups.own_copies);
	if (groups.traps)
		printf(", %d for taking and dropping", groups.traps);
	putchar('\n');
	if (groups.traps > FLOW_GROUPS_BUDGET)
		puts("  Cost:       take and drop are never widened, and so many groups may slow "
		     "the "
		     "port");
	printf("  Spreading:  TCP and UDP by their ports; with the sniff tap, only %s\n",
	       rss_classes[plan->main_class].name);
	if (match_any_inner(plan->rules, plan->rule_count))
		puts("              tunnels by the flows inside, if the adapter parses them");
	return 0;
}

/* For a filter or a rule that copies packets. Returns 0 or -ENOMEM. */
static int print_copies(const struct explain_request *request, const struct rule_facts *facts,
			unsigned group, size_t usually_shown)
{
	const struct cover *cover = facts->cover;
	struct explain_copies copies;
	struct error refusal;
	struct trap trap;
	bool can_take, exact;

	if (copies_build(&copies, cover, group))
		return -ENOMEM;
	can_take = !trap_build(&trap, cover, MATCH_TAKE, &refusal);
	if (!can_take && refusal.code == ENOMEM)
		return -ENOMEM;
	if (facts->layers)
		can_take = !fail(&refusal, 0, NULL, "flow rules cannot test what a tunnel holds");
	exact = can_take && copies_lie_within(&copies, &trap);
	trap_free(&trap);
	printf("  Flow rules: %zu, %s%s\n", copies.count, exact ? "exact" : "not exact",
	       copies.widened ? ", widened to fit the adapter" : "");
	print_flow_rules(copies.rules, copies.count, shown(request, usually_shown));
	if (exact)
		puts("  Software:   only confirms the adapter's choice");
	else if (facts->layers)
		puts("  Software:   opens the tunnels, and tests the whole filter");
	else
		print_left_to_software(cover, &copies);
	if (can_take && request->plan.decap.kinds && !traps_suit_decap(copies.rules, copies.count))
		can_take = !fail(&refusal, 0, NULL, "flow rules cannot test what a tunnel holds");
	if (!request->rules_path)
		printf("  --tap take: %s%s\n", can_take ? "possible" : "refused, since ",
		       can_take ? "" : refusal.what);
	return 0;
}

/* For a rule that takes or drops packets, whose flow rules must be exact. */
static int print_trap(const struct explain_request *request, const struct rule *rule,
		      const struct trap *trap)
{
	struct explain_copies copies;
	bool brought_in = false;

	if (copies_build(&copies, &trap->leftover, rule->group))
		return -ENOMEM;
	printf("  Flow rules: %zu, exact\n", trap->count);
	print_flow_rules(trap->rules, trap->count, shown(request, SHOWN_FOR_A_RULE));
	for (size_t i = 0; i < trap->count; i++)
		brought_in |= trap->rules[i].action == MATCH_TAKE;
	if (rule->action == RULE_DROP) {
		puts(brought_in ? "  Software:   discards what is taken for an earlier rule's sake"
				: "  Software:   nothing");
	} else if (copies.count) {
		puts("  Software:   finds fragments and IPv6 extension headers among these:");
		print_flow_rules(copies.rules, copies.count, shown(request, SHOWN_FOR_A_RULE));
	} else {
		puts("  Software:   only confirms the adapter's choice");
	}
	return 0;
}

static bool has_key(const struct rule_facts *facts)
{
	if (facts->layers)
		return layered_cover_has_key(facts->layers);
	return cover_has_key(facts->cover) && (!facts->sent || cover_has_key(facts->sent));
}

static int print_rule(const struct explain_request *request, const struct rule *rule,
		      const struct rule_facts *facts)
{
	int result = 0;

	printf("%s:%u: %s%s%s%s", ESCAPED(rule->location.file), rule->location.line,
	       rule_action_name(rule->action), rule->name ? " " : "", rule->name ?: "",
	       rule->name && rule->stop ? " stop" : "");
	print_line(": ", *rule->filter ? rule->filter : "any");
	print_expansion(request, rule->filter);
	if (!has_flow_rules(request))
		puts("  Flow rules: none, since they need an Ethernet link");
	else if (rule->action == RULE_IGNORE)
		puts("  Flow rules: none\n  Software:   stops what other rules bring in");
	else if (facts->trap)
		result = print_trap(request, rule, facts->trap);
	else
		result = print_copies(request, facts, rule->group, SHOWN_FOR_A_RULE);
	if (traits_of(rule->filter, 0).names_direction)
		print_direction(facts->sent);
	print_tunnels(facts);
	print_fragments(request, rule->filter, facts->follows_fragments);
	print_tags(request, facts->skips_tags);
	if (*rule->filter && !has_key(facts))
		puts("  Cost:       tried on most packets, having no narrow address, port or VLAN "
		     "ID");
	putchar('\n');
	return result;
}

static bool has_stages(const struct explain_request *request)
{
	return request->plan.decap.kinds || request->plan.dedup;
}

static void print_stages(const struct explain_request *request)
{
	char kinds[TUNNEL_SET_TEXT_MAX];

	if (request->plan.decap.kinds)
		printf("  Decap:      %s; each such tunnel arrives whole, with its fragments, and "
		       "software tests the packet inside\n",
		       tunnel_set_text(&request->plan.decap, kinds));
	if (request->plan.dedup)
		puts("  Dedup:      each copy of a wanted packet arrives whole, whatever its tags, "
		     "MAC addresses and direction");
}

/* All that the adapter is asked for. */
static int print_union(const struct explain_request *request, const struct classifier *classifier,
		       struct error *err)
{
	struct plan plan;
	int result;

	if (classifier_plan(&plan, classifier, &request->plan, err))
		return -1;
	puts(request->rules_path ? "All rules together" : "\nAll together");
	print_stages(request);
	printf("  Flow rules: %zu of %d, with %zu masks%s\n", plan.rule_count, PLAN_RULES_MAX,
	       flow_rules_count_masks(plan.rules, plan.rule_count),
	       plan.widened ? ", widened to fit the adapter" : "");
	print_flow_rules(plan.rules, plan.rule_count, shown(request, SHOWN_FOR_A_PLAN));
	result = print_groups(&plan, request->plan.take);
	plan_free(&plan);
	return result ? fail(err, -result, NULL, "cannot explain the rules") : 0;
}

int explain_print_rules(const struct explain_request *request, enum backend backend,
			const struct rules *rules, const struct classifier *classifier,
			struct error *err)
{
	print_interface(request, backend);
	for (size_t i = 0; i < rules->rule_count; i++) {
		struct rule_facts facts = classifier_rule_facts(classifier, i, request->plan.take);

		if (print_rule(request, &rules->rules[i], &facts))
			return fail(err, ENOMEM, NULL, "cannot explain the rules");
	}
	return has_flow_rules(request) ? print_union(request, classifier, err) : 0;
}

/* Returns 0 or -ENOMEM. */
static int print_filter_groups(const struct classifier *classifier)
{
	struct error ignored;
	struct plan plan;
	int result;

	if (classifier_plan(&plan, classifier, &(struct plan_options){ .mirror = true }, &ignored))
		return -ENOMEM;
	result = print_groups(&plan, false);
	plan_free(&plan);
	return result;
}

int explain_print_filter(const struct explain_request *request, const struct classifier *classifier,
			 struct error *err)
{
	struct rule_facts facts = classifier_rule_facts(classifier, 0, false);
	const char *warning = pitfalls_warning(pitfalls_find(request->filter));
	int result = 0;

	if (warning)
		console_warn("%s", warning);
	print_interface(request, BACKEND_AUTO);
	print_line("Filter: ", *request->filter ? request->filter : "none");
	print_expansion(request, request->filter);
	if (has_flow_rules(request))
		result = print_copies(request, &facts, 0, SHOWN_FOR_A_PLAN)
				 ?: has_stages(request) ? 0
							: print_filter_groups(classifier);
	else
		puts("  Flow rules: none, since they need an Ethernet link");
	print_direction(facts.sent);
	print_tunnels(&facts);
	print_fragments(request, request->filter, facts.follows_fragments);
	print_tags(request, facts.skips_tags);
	if (result)
		return fail(err, -result, NULL, "cannot explain the filter");
	return has_stages(request) && has_flow_rules(request)
		       ? print_union(request, classifier, err)
		       : 0;
}
