#include "engine/link_rules.h"

#include "capture/file/files.h"
#include "engine/input/filter_query.h"
#include "steer/filter/pitfalls.h"

#define NO_DIRECTION "`inbound` and `outbound` need each packet's direction"

static struct filter_options options_for(const struct link_rules *compiled, unsigned index)
{
	const struct link *link = &compiled->config.links->links[index];

	return (struct filter_options){
		.linktype = link->linktype,
		.literal_vlan = compiled->config.literal_vlan,
		.literal_fragments = compiled->config.literal_fragments,
		.swapped = link->swapped,
	};
}

/* A command line has no line to point at, and gets libpcap's own words, as from tcpdump. */
static struct classifier *compile_flags(const struct link_rules *compiled,
					const struct filter_options *options, bool warns,
					struct error *err)
{
	struct classifier *classifier =
		classifier_of_flags(compiled->rules, options, compiled->config.take_tap, err);
	const char *warning = pitfalls_warning(pitfalls_find(compiled->rules->rules[0].filter));

	if (classifier && warns && warning)
		notify(compiled->config.notifier, "warning: %s", warning);
	return classifier;
}

/* Compiles a rules file, and keeps only the first line of its diagnostics, as the error. */
static struct classifier *compile_quietly(const struct rules *rules,
					  const struct filter_options *options, struct error *err)
{
	struct diagnostics diagnostics = { 0 };
	struct classifier *classifier = classifier_build(rules, options, &diagnostics);
	const char *text = diagnostics.text ?: "cannot compile the rules";

	if (!classifier)
		fail(err, 0, NULL, "%.*s", (int)strcspn(text, "\n"), text);
	diagnostics_free(&diagnostics);
	return classifier;
}

/* With no diagnostics it says nothing, except in err. */
static int compile(struct link_rules *compiled, unsigned index, struct diagnostics *diagnostics,
		   struct error *err)
{
	struct filter_options options = options_for(compiled, index);
	struct classifier **classifier = &compiled->classifiers[index];

	classifier_free(*classifier);
	if (compiled->rules->from_flags)
		*classifier = compile_flags(compiled, &options, diagnostics, err);
	else if (diagnostics)
		*classifier = classifier_build(compiled->rules, &options, diagnostics);
	else
		*classifier = compile_quietly(compiled->rules, &options, err);
	return *classifier ? 0 : -1;
}

/* Links that are alike share the classifier of the first of them. Notes which one that is. */
static bool is_first_of_kind(struct link_rules *compiled, unsigned index)
{
	compiled->first_alike[index] =
		(uint16_t)link_table_first_alike(compiled->config.links, index);
	return compiled->first_alike[index] == index;
}

/*
 * Whether the only rule cannot match on this link type, as `arp` on raw IP. Selecting nothing is
 * then the right answer, and no failure. With several rules, the others would go unjudged.
 */
static bool matches_nothing(const struct link_rules *compiled, const struct error *why)
{
	return compiled->rules->rule_count == 1 && why->kind == ERROR_FILTER_REJECTS_ALL;
}

void link_rules_learn(struct link_rules *compiled)
{
	unsigned index = compiled->link_count++;
	struct error why;

	if (is_first_of_kind(compiled, index) && !compiled->classifiers[index] &&
	    compile(compiled, index, NULL, &why) && !matches_nothing(compiled, &why))
		file_source_refuse_link(compiled->config.files, index, why.what);
}

/* The link that the rules' errors are reported for: the first that they suit, if any does. */
static unsigned choose_reported_link(struct link_rules *compiled)
{
	unsigned count = compiled->config.links->count, kinds = 0;
	struct error ignored;

	for (unsigned i = 0; i < count; i++)
		kinds += is_first_of_kind(compiled, i);
	for (unsigned i = 0; kinds > 1 && i < count; i++)
		if (compiled->first_alike[i] == i && !compile(compiled, i, NULL, &ignored))
			return i;
	return 0;
}

static bool all_need_direction(const struct link_rules *compiled)
{
	for (unsigned i = 0; i < compiled->link_count; i++)
		if (compiled->classifiers[i] &&
		    !classifier_needs_direction(compiled->classifiers[i]))
			return false;
	return true;
}

void link_rules_report_undirected(const struct link_rules *compiled, const struct batch *batch)
{
	for (uint64_t left = batch_going(batch, DIRECTION_ANY); left; left &= left - 1)
		file_source_refuse_undirected(compiled->config.files,
					      batch->packets[__builtin_ctzll(left)].link,
					      NO_DIRECTION ", which it does not record");
}

static int narrow_search(const struct link_rules *compiled, struct error *err)
{
	struct index_query *query = file_source_query(compiled->config.files);
	const struct tunnel_set *decap = link_rules_decap(compiled, 0);
	bool dedup = compiled->config.stages.dedup_ns;

	for (unsigned i = 0; i < compiled->link_count; i++) {
		const struct classifier *classifier = compiled->classifiers[i];

		if (classifier && !query_can_hold(classifier, decap, dedup))
			return 0;
		if (classifier && query_add_classifier(query, classifier, dedup, err))
			return -1;
	}
	return query_add_decap(query, decap, err);
}

static int init_for_files(struct link_rules *compiled, struct diagnostics *diagnostics,
			  struct error *err)
{
	compiled->config.stages.query = file_source_query(compiled->config.files);
	if (file_source_is_remote(compiled->config.files))
		compiled->config.stages.recorders = compiled->config.links;
	if (compile(compiled, choose_reported_link(compiled), diagnostics, err))
		return -1;
	while (compiled->link_count < compiled->config.links->count)
		link_rules_learn(compiled);
	if (all_need_direction(compiled) && !file_source_may_have_direction(compiled->config.files))
		return fail(err, 0,
			    "tell the directions apart with `ether src`, or record as pcapng",
			    NO_DIRECTION ", which a pcap file of this link type does not record");
	if (link_rules_decap(compiled, 0)->kinds)
		file_source_expect_longer(compiled->config.files);
	return narrow_search(compiled, err);
}

static bool strips_every_tunnel(const struct tunnel_set *decap)
{
	for (unsigned i = 0; i < tunnel_set_all.port_count; i++)
		if (tunnel_set_kind_at(decap, tunnel_set_all.ports[i].number) == TUNNEL_KINDS)
			return false;
	return decap->kinds == tunnel_set_all.kinds;
}

static void warn_of_inner_after_decap(const struct link_rules *compiled)
{
	bool tests_inner = false;

	for (unsigned i = 0; i < compiled->link_count; i++) {
		const struct classifier *classifier = compiled->classifiers[i];

		if (!strips_every_tunnel(link_rules_decap(compiled, i)))
			return;
		for (size_t rule = 0; classifier && rule < compiled->rules->rule_count; rule++)
			tests_inner |= classifier_rule_facts(classifier, rule, false).tests_inner;
	}
	if (tests_inner)
		notify(compiled->config.notifier,
		       "warning: decap leaves no tunnel for `inner` to look into; the filter sees "
		       "the inner packet already, so leave out `inner`");
}

static int init_for_interfaces(struct link_rules *compiled, struct diagnostics *diagnostics,
			       struct error *err)
{
	for (unsigned i = 0; i < compiled->config.links->count; i++, compiled->link_count++)
		if (is_first_of_kind(compiled, i) &&
		    compile(compiled, i, i && compiled->rules->from_flags ? NULL : diagnostics,
			    err))
			return -1;
	return 0;
}

int link_rules_init(struct link_rules *compiled, const struct rules *rules,
		    const struct link_rules_config *config, struct diagnostics *diagnostics,
		    struct error *err)
{
	compiled->config = *config;
	compiled->rules = rules;
	if ((config->files ? init_for_files : init_for_interfaces)(compiled, diagnostics, err) ||
	    diagnostics->errors)
		return -1;
	warn_of_inner_after_decap(compiled);
	return 0;
}

void link_rules_destroy(struct link_rules *compiled)
{
	for (unsigned i = 0; i < LINKS_MAX; i++)
		classifier_free(compiled->classifiers[i]);
}
