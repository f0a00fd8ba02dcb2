/*
 * Pairs the halves of a connection whose set-up was not captured. A response carries the PSN of a
 * request that went the other way, so each unpaired request is noted in a hash table by hosts and
 * PSN, and a response looks itself up there.
 *
 * Many programs start every QP at the same PSN. Then the UDP source port decides, which most
 * adapters make the same in both directions. If that is ambiguous too, the halves stay unpaired.
 */
#include "decode/rdma/state.h"

enum { ANY_PORT = 1 << 16 };

static uint32_t slot_of(const struct rdma *rdma, const struct half_key *hosts, uint32_t psn,
			uint32_t port)
{
	return key_hash(rdma, hosts, (uint64_t)port << 32 | (psn & PSN_MASK)) % SIGHTINGS;
}

static bool is_candidate(const struct rdma *rdma, uint32_t number, const struct half_key *hosts,
			 uint32_t psn)
{
	const struct rdma_half *half = half_at(rdma, number);
	uint32_t position;

	if (!half || half->peer || !key_has_hosts(&half->key, hosts))
		return false;
	position = position_of_psn(&half->sequence, psn);
	return !position_before(position, half->sequence.first) &&
	       position_before(position, half->sequence.next);
}

/* Whether another unpaired half that is still active has sent this PSN too. */
static bool is_rival(const struct rdma *rdma, uint32_t number, const struct rdma_half *half,
		     uint32_t psn)
{
	return number != half_number(rdma, half) && is_candidate(rdma, number, &half->key, psn) &&
	       rdma->halves[number].last_ns + SILENCE_NS > rdma->now_ns;
}

static void note(struct rdma *rdma, const struct rdma_half *half, uint32_t psn, uint32_t port)
{
	struct rdma_sighting *sighting = &rdma->sightings[slot_of(rdma, &half->key, psn, port)];
	bool first = is_rival(rdma, sighting->halves[0], half, psn);
	bool second = is_rival(rdma, sighting->halves[1], half, psn);

	sighting->crowded = (first && second) || (sighting->crowded && (first || second));
	sighting->halves[1] = first ? sighting->halves[0] : second ? sighting->halves[1] : 0;
	sighting->halves[0] = half_number(rdma, half);
}

void pairing_note_request(struct rdma *rdma, const struct rdma_half *half, const struct roce *roce)
{
	note(rdma, half, roce->psn, ANY_PORT);
	note(rdma, half, roce->psn, roce->source_port);
}

static struct rdma_half *find(const struct rdma *rdma, const struct half_key *hosts, uint32_t psn,
			      uint32_t port)
{
	const struct rdma_sighting *sighting = &rdma->sightings[slot_of(rdma, hosts, psn, port)];
	bool first = is_candidate(rdma, sighting->halves[0], hosts, psn);
	bool second = is_candidate(rdma, sighting->halves[1], hosts, psn);

	return sighting->crowded || first == second ? NULL
						    : half_at(rdma, sighting->halves[second]);
}

struct rdma_half *pairing_find(const struct rdma *rdma, const struct half_key *key,
			       const struct roce *roce)
{
	struct half_key hosts = key_reversed(key);
	/* A sequence NAK names a packet that may have been lost before it was captured. */
	unsigned tries = roce->answer == ANSWER_NAK ? 2 : 1;
	struct rdma_half *half = NULL;

	for (unsigned back = 0; !half && back < tries; back++) {
		half = find(rdma, &hosts, roce->psn - back, ANY_PORT);
		if (!half)
			half = find(rdma, &hosts, roce->psn - back, roce->source_port);
	}
	return half;
}
