/*
 * The rules, compiled for each kind of link in a capture. The control thread builds it. After that
 * only a replay's one worker changes it, since a file can bring a new interface at any point.
 */
#ifndef RCAP_ENGINE_LINK_RULES_H
#define RCAP_ENGINE_LINK_RULES_H

#include "base/net/link.h"
#include "capture/source.h"
#include "engine/stage/stage.h"
#include "steer/classify/classifier.h"

/* The pointers are borrowed. */
struct link_rules_config {
	const struct link_table *links;
	struct source *files;		      /* NULL for a live capture */
	bool literal_vlan, literal_fragments; /* as in struct filter_options */
	bool take_tap;			      /* some interface has it */
	struct stage_config stages; /* what packets go through before the rules see them */
	const struct notifier *notifier;
};

struct link_rules {
	struct link_rules_config config;
	const struct rules *rules;
	struct classifier *classifiers[LINKS_MAX]; /* only for the first of links that are alike */
	uint16_t first_alike[LINKS_MAX];
	unsigned link_count;
};

/*
 * Compiles the rules for every link in the table, and lets files skip what their indexes rule out.
 * Among files, a kind of link that the rules do not suit is reported to the source and matches
 * nothing, so that it does not cost the answer from the others.
 *
 * Borrows the rules. The reason for a failure is in the diagnostics if those hold an error, and
 * otherwise in err. Destroy it even then.
 */
int link_rules_init(struct link_rules *compiled, const struct rules *rules,
		    const struct link_rules_config *config, struct diagnostics *diagnostics,
		    struct error *err);
void link_rules_destroy(struct link_rules *compiled);

/* Takes in the next link of the table, which a file has added since. */
void link_rules_learn(struct link_rules *compiled);

/* For a batch from files whose classifier needs directions: has the source name the files that lack
 * them. */
void link_rules_report_undirected(const struct link_rules *compiled, const struct batch *batch);

/* The tunnels that are taken off a link's packets. It may be the empty set. */
static inline const struct tunnel_set *link_rules_decap(const struct link_rules *compiled,
							unsigned link)
{
	return &compiled->config.stages.decap[compiled->config.files ? 0 : link];
}

/* NULL if the rules do not suit the link. */
static inline const struct classifier *link_rules_for(const struct link_rules *compiled,
						      unsigned link)
{
	return compiled->classifiers[compiled->first_alike[link]];
}

#endif
