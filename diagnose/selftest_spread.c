/* The self-test's checks on which ring the adapter chooses for a frame. */
#include "base/net/rss_class.h"
#include "diagnose/selftest.h"

enum {
	/* With four rings, a hash that is not symmetric would pass once in 65,536 runs. */
	CONNECTIONS_MIN = 8,
	/* And one that spreads well would fail less than once in a million. */
	FLOWS_MIN = 12,
};

/* For each direction of a connection, the rings that it came on. The sniffer hashes one class. */
static void gather_rings(unsigned rings[2], const struct sighting *first,
			 const struct sighting *end, enum observer observer)
{
	rings[0] = rings[1] = 0;
	for (const struct sighting *entry = first; entry < end; entry++)
		if (entry->kind == KIND_PLAIN && (observer != BY_SNIFFER || entry->is_tcp4))
			rings[entry->is_reply] |= entry->rings[observer];
}

static bool are_several(unsigned rings)
{
	return rings & (rings - 1);
}

struct spread {
	unsigned flows, split_flows, rings_used;
	unsigned connections, split_connections; /* those seen in both directions */
	/* Between the same two hosts, only the ports can make flows part. */
	unsigned most_flows_of_a_pair;
	bool by_ports;
};

/* Of one class, or with RSS_CLASSES of all. */
static struct spread measure_spread(const struct sightings *sightings, enum observer observer,
				    enum rss_class class)
{
	const struct sighting *first = sightings->entries, *end;
	unsigned rings[2], pair_flows = 0, pair_rings = 0;
	struct spread spread = { 0 };
	uint32_t pair = 0;

	for (; first < sightings->entries + sightings->count; first = end) {
		end = sightings_skip_connection(sightings, first);
		gather_rings(rings, first, end, observer);
		if ((!rings[0] && !rings[1]) || (class != RSS_CLASSES && first->rss_class != class))
			continue;
		spread.flows++;
		spread.split_flows += are_several(rings[0]) || are_several(rings[1]);
		spread.rings_used |= rings[0] | rings[1];
		spread.connections += rings[0] && rings[1];
		spread.split_connections += rings[0] && rings[1] && rings[0] != rings[1];
		if (pair != sighting_host_pair(first))
			pair_flows = pair_rings = 0;
		pair = sighting_host_pair(first);
		pair_flows++;
		pair_rings |= rings[0] | rings[1];
		spread.most_flows_of_a_pair = MAX(spread.most_flows_of_a_pair, pair_flows);
		spread.by_ports |= are_several(pair_rings);
	}
	return spread;
}

/* Rules see both directions only on a port that is fed by a tap; elsewhere the sniffer does. */
static struct spread measure_both_ways(const struct sightings *sightings, enum rss_class class)
{
	struct spread spread = measure_spread(sightings, BY_PROTOCOL_RULES, class);
	struct spread sniffer = measure_spread(sightings, BY_SNIFFER, class);

	spread.connections = MAX(spread.connections, sniffer.connections);
	spread.split_connections = MAX(spread.split_connections, sniffer.split_connections);
	return spread;
}

static void check_spread(struct check *check, const struct survey *survey)
{
	struct spread spread = measure_spread(&survey->sightings, BY_PROTOCOL_RULES, RSS_CLASSES);
	int used = __builtin_popcount(spread.rings_used);

	if (spread.split_flows)
		check_conclude(check, CHECK_FAILED, "%u of %u flows came on several rings",
			       spread.split_flows, spread.flows);
	else if (spread.flows < FLOWS_MIN)
		check_conclude(check, CHECK_NOT_MADE, "saw %u of the %d TCP or UDP flows it needs",
			       spread.flows, FLOWS_MIN);
	else
		check_conclude(check, used > 1 ? CHECK_PASSED : CHECK_FAILED,
			       "%u flows on %d of %d rings", spread.flows, used, PROBE_RINGS);
}

static void check_symmetry(struct check *check, const struct survey *survey)
{
	struct spread spread = measure_both_ways(&survey->sightings, RSS_CLASSES);

	if (spread.split_connections)
		check_conclude(check, CHECK_FAILED, "%u of %u connections came on two rings",
			       spread.split_connections, spread.connections);
	else if (spread.connections < CONNECTIONS_MIN)
		check_conclude(check, CHECK_NOT_MADE,
			       "saw %u of the %d two-way TCP connections over IPv4 it needs",
			       spread.connections, CONNECTIONS_MIN);
	else
		check_conclude(check, CHECK_PASSED, "%u connections", spread.connections);
}

static void check_class(struct check *check, const struct survey *survey, enum rss_class class)
{
	struct spread spread = measure_both_ways(&survey->sightings, class);

	if (spread.split_connections)
		check_conclude(check, CHECK_FAILED, "%u of %u connections came on two rings",
			       spread.split_connections, spread.connections);
	else if (!spread.by_ports && spread.most_flows_of_a_pair >= FLOWS_MIN)
		check_conclude(check, CHECK_FAILED, "%u flows between two hosts came on one ring",
			       spread.most_flows_of_a_pair);
	else if (!spread.by_ports)
		check_conclude(check, CHECK_NOT_MADE,
			       "saw %u of the %d flows between two hosts that it needs",
			       spread.most_flows_of_a_pair, FLOWS_MIN);
	else if (spread.connections < CONNECTIONS_MIN)
		check_conclude(
			check, CHECK_NOT_MADE,
			"it spreads by ports, but only %u of the %d connections that it needs "
			"came both ways, as they do from a network tap",
			spread.connections, CONNECTIONS_MIN);
	else
		check_conclude(check, CHECK_PASSED, "%u flows on %d of %d rings", spread.flows,
			       __builtin_popcount(spread.rings_used), PROBE_RINGS);
}

/* A frame that the last, broadest rule wins is hashed as TCP over IPv4, whatever it is. */
static void check_class_winner(struct check *check, const struct survey *survey)
{
	const struct sightings *sightings = &survey->sightings;
	const struct sighting *first = sightings->entries, *end;
	unsigned flows = 0, strays = 0, wanted[2], got[2];

	for (; first < sightings->entries + sightings->count; first = end) {
		end = sightings_skip_connection(sightings, first);
		gather_rings(wanted, first, end, BY_PROTOCOL_RULES);
		gather_rings(got, first, end, BY_CLASS_RULES);
		if (first->is_tcp4 || !(wanted[0] | wanted[1]) || !(got[0] | got[1]))
			continue;
		flows++;
		strays += (wanted[0] | wanted[1]) != (got[0] | got[1]);
	}
	if (strays)
		check_conclude(check, CHECK_FAILED,
			       "%u of %u flows came on another ring; that costs only spread",
			       strays, flows);
	else if (flows < FLOWS_MIN)
		check_conclude(check, CHECK_NOT_MADE,
			       "saw %u of the %d flows of UDP or IPv6 that it needs", flows,
			       FLOWS_MIN);
	else
		check_conclude(check, CHECK_PASSED, "%u flows", flows);
}

static const struct whole_check checks[] = {
	{ "rss-spread", "flows spread over the rings, each on one", "priorities", check_spread },
	{ "rss-symmetric", "both directions of a connection share a ring", NULL, check_symmetry },
	{ "class-winner", "a class's rule wins over a later one for all frames", "class-rules",
	  check_class_winner },
};

static const struct {
	const char *name, *claim;
} classes[RSS_CLASSES] = {
	[RSS_TCP_IPV4] = { "rss-tcp4", "TCP over IPv4 spreads by its ports, symmetrically" },
	[RSS_UDP_IPV4] = { "rss-udp4", "UDP over IPv4 spreads by its ports, symmetrically" },
	[RSS_TCP_IPV6] = { "rss-tcp6", "TCP over IPv6 spreads by its ports, symmetrically" },
	[RSS_UDP_IPV6] = { "rss-udp6", "UDP over IPv6 spreads by its ports, symmetrically" },
};

void selftest_judge_spread(struct selftest *selftest, const struct survey *survey)
{
	selftest_make_checks(selftest, survey, checks, ARRAY_SIZE(checks));
	for (enum rss_class i = 0; i < RSS_CLASSES; i++) {
		struct check *check =
			selftest_begin(selftest, classes[i].name, classes[i].claim, "priorities");

		if (check)
			check_class(check, survey, i);
	}
}
