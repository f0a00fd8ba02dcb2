/*
 * Pairs the directions of a connection whose set-up was not seen: a response carries the PSN of a
 * request that went the other way. Many programs start every QP at the same PSN. Then the UDP
 * source port decides, which most adapters make the same in both directions; or nothing does.
 */
#include "decode/rdma/state.h"

enum { ANY_PORT = 1 << 16 };

static uint32_t slot_of(const struct rdma *rdma, const struct flow_key *hosts, uint32_t psn,
			uint32_t port)
{
	return key_hash(rdma, hosts, (uint64_t)port << 32 | (psn & PSN_MASK)) % SIGHTINGS;
}

static bool is_candidate(const struct rdma *rdma, uint32_t number, const struct flow_key *hosts,
			 uint32_t psn)
{
	const struct flow *flow = flow_at(rdma, number);
	uint32_t position;

	if (!flow || flow->peer || !key_has_hosts(&flow->key, hosts))
		return false;
	position = position_of_psn(&flow->sequence, psn);
	return !position_before(position, flow->sequence.first) &&
	       position_before(position, flow->sequence.next);
}

static bool is_rival(const struct rdma *rdma, uint32_t number, const struct flow *flow,
		     uint32_t psn)
{
	return number != flow_number(rdma, flow) && is_candidate(rdma, number, &flow->key, psn) &&
	       rdma->flows[number].last_ns + SILENCE_NS > rdma->now_ns;
}

static void note(struct rdma *rdma, const struct flow *flow, uint32_t psn, uint32_t port)
{
	struct rdma_sighting *sighting = &rdma->sightings[slot_of(rdma, &flow->key, psn, port)];
	bool first = is_rival(rdma, sighting->flows[0], flow, psn);
	bool second = is_rival(rdma, sighting->flows[1], flow, psn);

	sighting->crowded = (first && second) || (sighting->crowded && (first || second));
	sighting->flows[1] = first ? sighting->flows[0] : second ? sighting->flows[1] : 0;
	sighting->flows[0] = flow_number(rdma, flow);
}

void pairing_note_request(struct rdma *rdma, const struct flow *flow, const struct roce *roce)
{
	note(rdma, flow, roce->psn, ANY_PORT);
	note(rdma, flow, roce->psn, roce->source_port);
}

static struct flow *find(const struct rdma *rdma, const struct flow_key *hosts, uint32_t psn,
			 uint32_t port)
{
	const struct rdma_sighting *sighting = &rdma->sightings[slot_of(rdma, hosts, psn, port)];
	bool first = is_candidate(rdma, sighting->flows[0], hosts, psn);
	bool second = is_candidate(rdma, sighting->flows[1], hosts, psn);

	return sighting->crowded || first == second ? NULL : flow_at(rdma, sighting->flows[second]);
}

struct flow *pairing_find(const struct rdma *rdma, const struct flow_key *key,
			  const struct roce *roce)
{
	struct flow_key hosts = key_reversed(key);
	/* A sequence NAK names a packet that may have been lost before it was captured. */
	unsigned tries = roce->answer == ANSWER_NAK ? 2 : 1;
	struct flow *flow = NULL;

	for (unsigned back = 0; !flow && back < tries; back++) {
		flow = find(rdma, &hosts, roce->psn - back, ANY_PORT);
		if (!flow)
			flow = find(rdma, &hosts, roce->psn - back, roce->source_port);
	}
	return flow;
}
