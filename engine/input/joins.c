#include "engine/input/joins.h"

#include <string.h>

struct joining {
	const struct attached_interface *attached;
	const struct rules *rules;
	struct memberships *memberships;
};

static bool applies_to(const struct join_statement *join, const struct interface_config *interface)
{
	return !join->interface || !strcmp(join->interface, interface->name);
}

static int join_groups(void *context, struct error *err)
{
	const struct joining *joining = context;
	const struct attached_interface *attached = joining->attached;

	for (size_t i = 0; i < joining->rules->join_count; i++) {
		const struct join_statement *join = &joining->rules->joins[i];

		if (applies_to(join, attached->config) &&
		    memberships_join(joining->memberships, attached->live.config.interface.index,
				     join->family, join->group,
				     join->has_source ? join->source : NULL, err))
			return -1;
	}
	return 0;
}

static int check_captured(const struct join_statement *join, const struct sources_config *config,
			  struct error *err)
{
	for (unsigned i = 0; i < config->interface_count; i++)
		if (applies_to(join, &config->interfaces[i]))
			return 0;
	return config->interface_count
		       ? fail(err, 0, NULL, "%s:%u: %s is not being captured", join->location.file,
			      join->location.line, join->interface)
		       : 0;
}

int joins_prepare(struct memberships *memberships, const struct rules *rules,
		  const struct sources *sources, struct error *err)
{
	for (size_t i = 0; i < rules->join_count; i++)
		if (check_captured(&rules->joins[i], &sources->config, err))
			return -1;
	for (unsigned i = 0; i < sources->config.interface_count; i++) {
		struct joining joining = { &sources->attached[i], rules, memberships };

		memberships_seal(memberships);
		if (sources_attachment(sources, i) &&
		    netns_run(joining.attached->netns, join_groups, &joining, err)) {
			memberships_clear(memberships);
			return -1;
		}
	}
	return 0;
}

void joins_replace(struct joins *joins, struct memberships memberships)
{
	memberships_clear(&joins->memberships);
	joins->memberships = memberships;
}

int joins_renew(struct joins *joins, const struct rules *rules, const struct sources *sources,
		struct error *err)
{
	struct memberships memberships = { 0 };
	bool changed = false;

	for (unsigned i = 0; i < sources->config.interface_count; i++) {
		unsigned attachment = sources_attachment(sources, i);

		/* A socket would keep the namespace of an interface that has gone alive. */
		changed |= attachment != joins->joined_on[i] &&
			   (attachment || sources->attached[i].netns);
		joins->joined_on[i] = attachment;
	}
	if (!changed)
		return 0;
	if (joins_prepare(&memberships, rules, sources, err))
		return -1;
	joins_replace(joins, memberships);
	return 0;
}

void joins_destroy(struct joins *joins)
{
	memberships_clear(&joins->memberships);
}
