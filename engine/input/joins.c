#include "engine/input/joins.h"

#include <string.h>

static int join_on(const struct sources *sources, const struct join_statement *join,
		   struct memberships *memberships, struct error *err)
{
	bool found = !sources->config.interface_count;

	for (unsigned i = 0; i < sources->config.interface_count; i++) {
		const struct interface *interface = &sources->attached[i].live.config.interface;

		if (join->interface &&
		    strcmp(join->interface, sources->config.interfaces[i].name) != 0)
			continue;
		found = true;
		if (sources_attachment(sources, i) &&
		    memberships_join(memberships, interface->index, join->family, join->group,
				     join->has_source ? join->source : NULL, err))
			return -1;
	}
	return found ? 0
		     : fail(err, 0, NULL, "%s:%u: %s is not being captured", join->location.file,
			    join->location.line, join->interface);
}

int joins_prepare(struct memberships *memberships, const struct rules *rules,
		  const struct sources *sources, struct error *err)
{
	for (size_t i = 0; i < rules->join_count; i++) {
		if (join_on(sources, &rules->joins[i], memberships, err)) {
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

		changed |= attachment && attachment != joins->joined_on[i];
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
