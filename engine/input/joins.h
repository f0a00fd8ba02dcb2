/*
 * Keeps the multicast groups of a rules file joined on each captured interface, across reloads and
 * outages. It owns the memberships. For the control thread.
 */
#ifndef RCAP_ENGINE_INPUT_JOINS_H
#define RCAP_ENGINE_INPUT_JOINS_H

#include "capture/netdev/multicast.h"
#include "engine/input/sources.h"
#include "steer/rules/rules.h"

/* Starts as all zeroes. */
struct joins {
	struct memberships memberships;
	unsigned joined_on[SOURCES_MAX]; /* each interface's attachment, when groups were joined */
};

/* Joins the groups on the attached interfaces. After a failure the memberships hold none. */
int joins_prepare(struct memberships *memberships, const struct rules *rules,
		  const struct sources *sources, struct error *err);
/* Takes the new memberships over. They were joined first, so a group that stays is never left. */
void joins_replace(struct joins *joins, struct memberships memberships);
/* Joins afresh if an interface has come, or has come back without its memberships. */
int joins_renew(struct joins *joins, const struct rules *rules, const struct sources *sources,
		struct error *err);
void joins_destroy(struct joins *joins);

#endif
