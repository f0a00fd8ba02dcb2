/*
 * Pairs the halves of a connection whose set-up was not captured. An answer carries the PSN of a
 * request that went the other way, so requests are logged by hosts and PSN, and an answer looks up
 * its candidates there. NCCL and UCX start every QP at PSN 0 and use them in turn, so there are
 * often several, and no pair is better than a false one.
 *
 * - Linux makes the UDP source port from both QP numbers. A candidate that fits it is the peer.
 * - A sole candidate is a guess, since the capture may lack the request that was really answered.
 *   The guess is undone if another QP answers the same request, if the answers stop fitting, or if
 *   the QP turns out to be in step with others before more answers have singled it out.
 * - Several candidates stay unpaired, and each overhears the answer. So they are still known to be
 *   answered, and their delays are still measured.
 */
#include "base/macros.h"
#include "decode/rdma/state.h"

enum {
	WALK_MAX = 256,	   /* sightings read for one PSN */
	TICK_SHIFT = 20,   /* a sighting's time is in units of about a millisecond */
	GUESS_YOUNG = 4,   /* answers that single it out, up to which any doubt undoes a guess */
	GUESS_PROVEN = 32, /* such answers, after which a guess that has no rival stands */
	OBJECTIONS_MAX = 3,
	/* More QPs than this share a port only if it was chosen, and one may then fit by chance. */
	PORT_SHARERS_MAX = 4,
	PORT_BASE = 0xc000,
	UCX_PATHS = 16, /* it uses the first ports, one for each path */
};

enum port_match { ANY_PORT, SAME_PORT };

struct peer_candidate {
	struct rdma_half *half;
	struct rdma_sighting *sighting;
	uint32_t serial;
};

/* Past PORT_SHARERS_MAX a half may be listed twice. */
struct candidates {
	unsigned count;
	bool is_partial;
	struct peer_candidate list[3 * WALK_MAX];
};

/* As Linux's rdma_calc_flow_label() and rdma_flow_label_to_udp_sport() make it. */
static uint16_t port_of_qps(uint32_t one, uint32_t other)
{
	uint64_t label = (uint64_t)one * other;

	label ^= label >> 20;
	label = (label ^ label >> 40) & 0xfffff;
	return (uint16_t)(PORT_BASE | ((label & 0x3fff) ^ label >> 14));
}

static uint32_t *chain_head(struct rdma *rdma, const struct half_key *hosts, uint32_t psn,
			    uint16_t port, enum port_match chain)
{
	uint64_t value = (chain == SAME_PORT ? (uint64_t)port << 32 : 0) | (psn & PSN_MASK);

	return &rdma->sightings.heads[chain][key_hash(rdma, hosts, value) % SIGHTINGS];
}

/* Whether these hosts are known to use one port for both directions. It may err towards yes. */
static bool *ports_agree(struct rdma *rdma, const struct half_key *hosts)
{
	return &rdma->sightings.ports_agree[key_hash(rdma, hosts, 0) % SIGHTINGS];
}

void pairing_note_request(struct rdma *rdma, const struct rdma_half *half, const struct roce *roce)
{
	uint32_t serial = ++rdma->sightings.newest;
	struct rdma_sighting *sighting = &rdma->sightings.log[serial % SIGHTINGS];

	*sighting = (struct rdma_sighting){
		.half = half_number(rdma, half),
		.psn = roce->psn,
		.tick = (uint32_t)(rdma->now_ns >> TICK_SHIFT),
		.port = roce->source_port,
	};
	for (enum port_match chain = ANY_PORT; chain <= SAME_PORT; chain++) {
		uint32_t *head = chain_head(rdma, &half->key, roce->psn, roce->source_port, chain);

		sighting->older[chain] = *head;
		*head = serial;
	}
}

/* An answer from a half that is unpaired or only guessed, and the requests it may be for. */
struct inquiry {
	struct rdma *rdma;
	const struct roce *roce;
	struct rdma_half *responder; /* NULL if this is its first packet */
	struct half_key hosts;	     /* of the requests */
	struct candidates candidates;
};

static void add_candidate(struct inquiry *inquiry, uint32_t serial)
{
	struct rdma *rdma = inquiry->rdma;
	struct rdma_sighting *sighting = &rdma->sightings.log[serial % SIGHTINGS];
	struct candidates *candidates = &inquiry->candidates;
	struct rdma_half *half = &rdma->halves[sighting->half];

	if (!half->is_entered) { /* it has restarted, perhaps with this request */
		half = half_find(rdma, &half->key, NULL);
		if (!half || !sequence_covers(&half->sequence,
					      position_of_psn(&half->sequence, sighting->psn)))
			return;
	}
	if (half == inquiry->responder)
		return;
	half = restart_check_candidate(rdma, half, inquiry->responder, inquiry->roce);
	if (!half || (half->peer && !half->roce.is_guess))
		return;
	for (unsigned i = 0; i < MIN(candidates->count, PORT_SHARERS_MAX + 1U); i++)
		if (candidates->list[i].half == half)
			return;
	candidates->list[candidates->count++] = (struct peer_candidate){ half, sighting, serial };
}

/* From the newest. Those that are a second older than it were answered long ago, or never. */
static void gather_at(struct inquiry *inquiry, uint32_t psn, enum port_match chain)
{
	struct rdma_sightings *sightings = &inquiry->rdma->sightings;
	uint16_t port = inquiry->roce->source_port;
	uint32_t serial = *chain_head(inquiry->rdma, &inquiry->hosts, psn, port, chain);
	const struct rdma_sighting *newest = NULL;

	for (unsigned steps = 0; serial && sightings->newest - serial < SIGHTINGS; steps++) {
		struct rdma_sighting *sighting = &sightings->log[serial % SIGHTINGS];

		if (newest &&
		    (int32_t)(newest->tick - sighting->tick) > (int32_t)(SILENCE_NS >> TICK_SHIFT))
			return;
		if (steps == WALK_MAX) {
			inquiry->candidates.is_partial = true;
			return;
		}
		if (sighting->psn == (psn & PSN_MASK) &&
		    (chain == ANY_PORT || sighting->port == port) &&
		    key_has_hosts(&inquiry->rdma->halves[sighting->half].key, &inquiry->hosts)) {
			newest = newest ?: sighting;
			add_candidate(inquiry, serial);
		}
		serial = sighting->older[chain];
	}
}

static bool is_sequence_nak(const struct roce *roce)
{
	return roce->answer == ANSWER_NAK && roce_nak(roce) == NAK_SEQUENCE;
}

static void gather(struct inquiry *inquiry, enum port_match chain)
{
	gather_at(inquiry, inquiry->roce->psn, chain);
	/* It names a packet that may have been lost before it was captured. */
	if (is_sequence_nak(inquiry->roce)) {
		gather_at(inquiry, inquiry->roce->psn - 1, chain);
		gather_at(inquiry, inquiry->roce->psn + 1, chain);
	}
}

static struct rdma_half *find_by_port(const struct inquiry *inquiry)
{
	const struct candidates *candidates = &inquiry->candidates;
	const struct roce *roce = inquiry->roce;
	struct rdma_half *found = NULL;

	if (candidates->count > PORT_SHARERS_MAX || roce->source_port < PORT_BASE + UCX_PATHS)
		return NULL;
	for (unsigned i = 0; i < candidates->count; i++) {
		struct rdma_half *half = candidates->list[i].half;

		if (port_of_qps(half->key.to, roce->qp) != roce->source_port)
			continue;
		if (found)
			return NULL;
		found = half;
	}
	return found;
}

static bool is_young(const struct rdma *rdma, const struct rdma_half *half)
{
	return half->roce.guessed_answers + rdma->halves[half->peer].roce.guessed_answers <=
	       GUESS_YOUNG;
}

/* Takes back what the answers of a false peer may have shown. */
static void doubt(struct rdma_half *half, bool was_young)
{
	struct sequence *sequence = &half->sequence;

	if (position_before(sequence->next, sequence->acked))
		sequence->acked = sequence->next;
	if (was_young && !sequence->heard)
		sequence->delays = sequence->delay_sum_ns = sequence->delay_max_ns = 0;
	sequence->heard |= sequence->answered;
	sequence->answered = false;
	half->roce.is_guess = false;
	half->roce.guessed_answers = half->roce.objections = 0;
}

/* Returns whether the half is now unpaired. */
static bool undo_guess(struct rdma *rdma, struct rdma_half *half)
{
	struct rdma_half *peer = half ? half_at(rdma, half->peer) : NULL;
	bool was_young;

	if (!peer)
		return true;
	was_young = is_young(rdma, half);
	if (!half_part(rdma, half))
		return false;
	doubt(half, was_young);
	doubt(peer, was_young);
	return true;
}

/* Counts an objection. Returns whether there have been too many to blame on the capture. */
static bool objects_again(struct rdma_half *responder)
{
	responder->roce.objections += responder->roce.objections < OBJECTIONS_MAX;
	return responder->roce.objections == OBJECTIONS_MAX;
}

/* Whether the other had its answer from its own peer before the candidate sent its request. */
static bool is_earlier(const struct inquiry *inquiry, const struct peer_candidate *other,
		       const struct peer_candidate *candidate)
{
	const struct sequence *sequence = &other->half->sequence;
	const struct sequence *later = &candidate->half->sequence;

	if (!other->half->peer)
		return false;
	if (other->sighting->answered)
		return position_before(other->sighting->answered, candidate->serial);
	/* That answer was to a later packet, and its time is known only if it was the last. */
	return position_before(position_of_psn(sequence, other->sighting->psn), sequence->acked) &&
	       position_before(other->serial, candidate->serial) &&
	       (!is_young(inquiry->rdma, other->half) ||
		(later->timing && sequence->waiting_ns < later->timed_ns));
}

/* Choosing the one that is left when the others are guessed would make two errors of one. */
static bool is_singled_out(const struct inquiry *inquiry, const struct peer_candidate *candidate)
{
	const struct candidates *candidates = &inquiry->candidates;

	for (unsigned i = 0; i < candidates->count; i++)
		if (candidates->list[i].half != candidate->half &&
		    !is_earlier(inquiry, &candidates->list[i], candidate))
			return false;
	return !candidate->sighting->is_disputed && !candidates->is_partial;
}

static void note_fit(const struct inquiry *inquiry, const struct peer_candidate *candidate,
		     bool is_alone)
{
	candidate->sighting->answered = inquiry->rdma->sightings.newest;
	candidate->sighting->backs_guess = is_alone;
}

/* Whether the guess that the responder is part of survives this answer. */
static bool review_guess(struct inquiry *inquiry)
{
	struct rdma *rdma = inquiry->rdma;
	struct rdma_half *responder = inquiry->responder,
			 *requester = &rdma->halves[responder->peer];
	struct roce_half *state = &responder->roce;
	const struct peer_candidate *own = NULL;
	bool is_alone;

	for (unsigned i = 0; !own && i < inquiry->candidates.count; i++)
		if (inquiry->candidates.list[i].half == requester)
			own = &inquiry->candidates.list[i];
	if (!inquiry->candidates.count)
		return true;
	is_alone = own && is_singled_out(inquiry, own);
	requester->roce.has_rival |= !is_alone;
	if (own)
		note_fit(inquiry, own, is_alone);
	if (is_alone) {
		state->objections = 0;
		state->guessed_answers += state->guessed_answers < GUESS_PROVEN;
		if (state->guessed_answers == GUESS_PROVEN && !requester->roce.has_rival)
			state->is_guess = requester->roce.is_guess = false;
		return true;
	}
	/* If only others sent it, that may still be a request that the capture missed. */
	if (!is_young(rdma, responder) &&
	    (own || inquiry->candidates.is_partial || !objects_again(responder)))
		return true;
	return !undo_guess(rdma, responder);
}

/* All the candidates have been given to others, so one of those guesses may be false. */
static void object(struct inquiry *inquiry)
{
	const struct candidates *candidates = &inquiry->candidates;
	struct rdma_half *responder = inquiry->responder;
	bool insists = responder && candidates->count == 1 && objects_again(responder);

	for (unsigned i = 0; i < candidates->count; i++) {
		struct rdma_sighting *sighting = candidates->list[i].sighting;
		struct rdma_half *half = candidates->list[i].half;

		half->roce.has_rival = sighting->is_disputed = true;
		if (half->peer &&
		    (insists || sighting->backs_guess || is_young(inquiry->rdma, half)))
			undo_guess(inquiry->rdma, half);
	}
}

static struct rdma_half *guess(struct inquiry *inquiry)
{
	struct peer_candidate *unpaired = NULL;

	for (unsigned i = 0; i < inquiry->candidates.count; i++)
		if (!inquiry->candidates.list[i].half->peer)
			unpaired = &inquiry->candidates.list[i];
	if (!unpaired)
		object(inquiry);
	if (!unpaired || !is_singled_out(inquiry, unpaired))
		return NULL;
	note_fit(inquiry, unpaired, true);
	return unpaired->half;
}

/* The delay goes to the one that has waited longest, which makes their mean right. */
static void overhear(const struct inquiry *inquiry)
{
	const struct roce *roce = inquiry->roce;
	struct sequence *longest = NULL;

	for (unsigned i = 0; i < inquiry->candidates.count; i++) {
		struct rdma_half *half = inquiry->candidates.list[i].half;
		struct sequence *sequence = &half->sequence;
		uint32_t position = position_of_psn(sequence, roce->psn);

		if (half->peer)
			continue;
		sequence_overhear(sequence, &inquiry->rdma->sequences,
				  position + (roce->answer == ANSWER_ACK), inquiry->rdma->now_ns);
		half->roce.is_crowded |= inquiry->candidates.is_partial;
		if (roce->answer != ANSWER_ACK)
			sequence_refuse(sequence, position);
		else if (position_before(sequence->timed, position))
			sequence->timing = false;
		else if (sequence->timing && sequence->timed == position &&
			 (!longest || sequence->timed_ns < longest->timed_ns))
			longest = sequence;
	}
	if (longest)
		sequence_time(longest, longest->timed + 1, inquiry->rdma->now_ns);
}

static struct rdma_half *pair(struct inquiry *inquiry, const struct half_key *key,
			      struct rdma_half *requester, bool is_guess)
{
	struct rdma_half *responder = inquiry->responder;

	if (!responder)
		responder = half_add(inquiry->rdma, key, requester);
	else if (!responder->peer)
		half_join(inquiry->rdma, responder, requester);
	responder->roce.is_guess = requester->roce.is_guess = is_guess;
	responder->roce.guessed_answers = 1;
	responder->roce.objections = 0;
	if (!is_guess)
		*ports_agree(inquiry->rdma, key) = *ports_agree(inquiry->rdma, &inquiry->hosts) =
			true;
	return responder;
}

struct rdma_half *pairing_answer(struct rdma *rdma, const struct half_key *key,
				 struct rdma_half *half, const struct roce *roce)
{
	struct inquiry inquiry; /* not cleared, for its list is long */
	struct candidates *candidates = &inquiry.candidates;
	struct rdma_half *requester;

	inquiry.rdma = rdma;
	inquiry.roce = roce;
	inquiry.responder = half;
	inquiry.hosts = key_reversed(key);
	candidates->count = 0;
	candidates->is_partial = false;
	gather(&inquiry, SAME_PORT);
	requester = find_by_port(&inquiry);
	if (!candidates->count && !*ports_agree(rdma, key))
		gather(&inquiry, ANY_PORT);
	rdma->sees_answers |= candidates->count > 0;
	if (requester && (requester->peer == (half ? half_number(rdma, half) : 0) ||
			  (undo_guess(rdma, requester) && undo_guess(rdma, half))))
		return pair(&inquiry, key, requester, false);
	for (unsigned i = 0; candidates->count > 1 && i < candidates->count; i++)
		candidates->list[i].half->roce.has_rival = true;
	if (half && half->peer && review_guess(&inquiry))
		return half;
	if ((requester = guess(&inquiry)))
		return pair(&inquiry, key, requester, true);
	overhear(&inquiry);
	return half;
}
