#include "fleet/fetch/sought.h"

#include <errno.h>

#include "engine/input/filter_query.h"
#include "engine/input/flow_query.h"

static int add_cover(struct sought_packets *sought, const struct classifier *classifier,
		     struct error *err)
{
	struct layered_cover alone = { 0 };
	struct cover fragments = { 0 };
	int result = classifier_covers(&alone, &fragments, classifier) ||
		     cover_union(&sought->cover, &alone.of[LAYER_OUTER]) ||
		     cover_union(&sought->cover, &fragments);

	layered_cover_free(&alone);
	cover_free(&fragments);
	sought->has_cover = true;
	sought->opens_tunnels |= classifier_tests_tunnels(classifier);
	return result ? fail(err, ENOMEM, NULL, "cannot compile the filter") : 0;
}

/* If the filter does not suit the link, its captures are read, and the search then says why. */
static int add_link(struct sought_packets *sought, const struct rules *rules,
		    const struct daemon_config *config, uint32_t linktype, struct error *err)
{
	struct filter_options options = { .linktype = linktype,
					  .literal_vlan = config->literal_vlan,
					  .literal_fragments = config->literal_fragments };
	struct classifier *classifier = classifier_of_flags(rules, &options, false, err);
	int result;

	if (!classifier)
		return err->kind == ERROR_FILTER_SYNTAX || err->code == ENOMEM ? -1 : 0;
	result = add_cover(sought, classifier, err);
	if (!result && query_can_hold(classifier, &config->decap, config->dedup_ns))
		result = query_add_classifier(&sought->query, classifier, config->dedup_ns, err);
	classifier_free(classifier);
	return result;
}

struct tunnel_set sought_tunnels(const struct daemon_config *config)
{
	struct tunnel_set tunnels = config->decap;

	tunnel_set_merge(&tunnels, &tunnel_set_all);
	return tunnels;
}

int sought_init(struct sought_packets *sought, const struct daemon_config *config,
		struct error *err)
{
	static const uint32_t linktypes[] = { LINK_ETHERNET, LINK_RAW, LINK_SLL, LINK_SLL2 };
	struct diagnostics diagnostics = { 0 };
	struct rules *rules = rules_from_filter(config->filter, "main", &diagnostics);
	int result =
		rules ? 0 : fail(err, 0, NULL, "%s", diagnostics.text ?: "cannot read the filter");

	sought->query.window = config->session.sources.window;
	sought->opens_tunnels = config->decap.kinds;
	for (size_t i = 0; !result && i < ARRAY_SIZE(linktypes); i++)
		result = add_link(sought, rules, config, linktypes[i], err);
	rules_free(rules);
	diagnostics_free(&diagnostics);
	return result ?: query_add_decap(&sought->query, &config->decap, err);
}

void sought_note_flows(struct sought_packets *sought, const struct daemon_config *config)
{
	struct tunnel_set tunnels = sought_tunnels(config);

	if (config->flows.count && flow_ids_are_known(&config->flows))
		query_ask_for_flows(&sought->query, &config->flows, &tunnels);
}

void sought_destroy(struct sought_packets *sought)
{
	index_query_destroy(&sought->query);
	cover_free(&sought->cover);
}
