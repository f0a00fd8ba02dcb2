/* The self-test's checks on which ring the adapter chooses for a tunnel's frames. */
#include <stdlib.h>

#include "diagnose/selftest.h"

/* With four rings, a hash that spreads well would fail less than once in a million runs. */
enum { FLOWS_MIN = 12 };

/* A frame, by the tunnel and then by the flow or datagram that must stay on one ring. */
struct tunnel_member {
	uint64_t tunnel, flow;
	unsigned rings;
};

static int compare_members(const void *first, const void *second)
{
	const struct tunnel_member *a = first, *b = second;

	return COMPARE(a->tunnel, b->tunnel) ?: COMPARE(a->flow, b->flow);
}

struct tunnel_spread {
	unsigned flows, split_flows;
	unsigned spread_tunnels, unspread_tunnels; /* the second have FLOWS_MIN flows or more */
};

/* Takes sorted members, and returns where the first one's tunnel ends. */
static const struct tunnel_member *measure_tunnel(struct tunnel_spread *spread,
						  const struct tunnel_member *first,
						  const struct tunnel_member *end)
{
	const struct tunnel_member *it = first;
	unsigned flows = 0, used = 0;

	for (; it < end && it->tunnel == first->tunnel; flows++) {
		const struct tunnel_member *flow = it;
		unsigned rings = 0;

		for (; it < end && !compare_members(it, flow); it++)
			rings |= it->rings;
		spread->split_flows += __builtin_popcount(rings) > 1;
		used |= rings;
	}
	spread->flows += flows;
	if (__builtin_popcount(used) > 1)
		spread->spread_tunnels++;
	else if (flows >= FLOWS_MIN)
		spread->unspread_tunnels++;
	return it;
}

/* Of fragments, or else of tunnels' whole packets. False if it has concluded the check. */
static bool measure(struct tunnel_spread *spread, struct check *check, const struct survey *survey,
		    bool fragments)
{
	const struct sightings *sightings = &survey->sightings;
	const struct probe *probe = &survey->probes[BY_INNER_RULES];
	struct tunnel_member *members, *end;

	if (!probe->is_live) {
		check_conclude(check, CHECK_NOT_MADE, "%s",
			       probe->why_needless ?: probe->refusal.what);
		return false;
	}
	end = members = calloc(sightings->count + 1, sizeof(*members));
	if (!members) {
		check_conclude(check, CHECK_NOT_MADE, "there is no memory for it");
		return false;
	}
	for (size_t i = 0; i < sightings->count; i++) {
		const struct sighting *entry = &sightings->entries[i];

		if (entry->tunnel && entry->is_fragment == fragments &&
		    entry->rings[BY_INNER_RULES])
			*end++ = (struct tunnel_member){ entry->tunnel, entry->inner_flow,
							 entry->rings[BY_INNER_RULES] };
	}
	qsort(members, end - members, sizeof(*members), compare_members);
	*spread = (struct tunnel_spread){ 0 };
	for (const struct tunnel_member *first = members; first < end;)
		first = measure_tunnel(spread, first, end);
	free(members);
	return true;
}

static void check_inner_rss(struct check *check, const struct survey *survey)
{
	struct tunnel_spread spread;

	if (!measure(&spread, check, survey, false))
		return;
	if (spread.split_flows)
		check_conclude(check, CHECK_FAILED, "%u of %u flows came on several rings",
			       spread.split_flows, spread.flows);
	else if (spread.unspread_tunnels)
		check_conclude(check, CHECK_FAILED,
			       "%u of %u tunnels came on one ring; that costs only spread",
			       spread.unspread_tunnels,
			       spread.unspread_tunnels + spread.spread_tunnels);
	else if (!spread.spread_tunnels)
		check_conclude(
			check, CHECK_NOT_MADE,
			"saw no GRE, VXLAN or GENEVE tunnel with %d flows behind one outer header",
			FLOWS_MIN);
	else
		check_conclude(check, CHECK_PASSED, "%u flows", spread.flows);
}

/* Only a first fragment has the inner headers, so a card that read them would part it. */
static void check_fragments(struct check *check, const struct survey *survey)
{
	struct tunnel_spread spread;

	if (!measure(&spread, check, survey, true))
		return;
	if (spread.split_flows)
		check_conclude(check, CHECK_FAILED, "%u of %u datagrams came on several rings",
			       spread.split_flows, spread.flows);
	else if (spread.flows < FLOWS_MIN)
		check_conclude(check, CHECK_NOT_MADE,
			       "saw %u of the %d fragmented GRE packets that it needs",
			       spread.flows, FLOWS_MIN);
	else
		check_conclude(check, CHECK_PASSED, "%u datagrams", spread.flows);
}

void selftest_judge_tunnels(struct selftest *selftest, const struct survey *survey)
{
	static const struct whole_check checks[] = {
		{ "rss-inner", "a tunnel spreads by the flows inside it", "inner-rules",
		  check_inner_rss },
		{ "rss-fragments", "the fragments of a tunnel's packet share a ring", "inner-rules",
		  check_fragments },
	};

	selftest_make_checks(selftest, survey, checks, ARRAY_SIZE(checks));
}
