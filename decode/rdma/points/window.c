/*
 * The first copy of each packet is in a hash table by fingerprint, and leads a list of the others.
 * A packet that is sent again may have the same fingerprint. A copy joins the newest such packet
 * that its point has not seen, so the number of packets that a point lacks comes out right even if
 * they are mixed up.
 */
#include "decode/rdma/points/window.h"

#include <stdlib.h>
#include <string.h>

/* A copy runs on past the queue's end rather than wrap. This is more than the largest. */
#define OVERRUN_BYTES MIB
/* An equal packet at the same point is an echo within this time, or else was sent again. */
#define ECHO_NS (50 * NS_PER_US)
#define ECHO_IN_DOUBT_NS (2 * NS_PER_US)
#define NAK_EFFECT_NS NS_PER_MS

enum { WINDOW_BUCKETS = 1 << 19, SEARCH_STEPS_MAX = 32, ECHOES_MAX = 64 };

struct copy_window {
	const struct point_clock *clocks;
	uint64_t head, tail;
	uint64_t buckets[WINDOW_BUCKETS];
	uint64_t queue[(WINDOW_BYTES + OVERRUN_BYTES) / sizeof(uint64_t)];
};

struct copy_window *window_new(const struct point_clock *clocks)
{
	struct copy_window *window = calloc(1, sizeof(*window));

	if (window) {
		window->clocks = clocks;
		window->head = window->tail = WINDOW_BYTES;
	}
	return window;
}

struct window_copy *window_at(struct copy_window *window, uint64_t position)
{
	return position ? (void *)&window->queue[position % WINDOW_BYTES / sizeof(uint64_t)] : NULL;
}

static uint32_t copy_bytes(const struct point_packet *packet)
{
	return (uint32_t)(sizeof(struct window_copy) +
			  ROUND_UP(packet->packet.caplen, sizeof(uint64_t)));
}

struct window_copy *window_take(struct copy_window *window, const struct point_packet *next)
{
	struct window_copy *oldest = window_at(window, window->head);

	if (window->head == window->tail ||
	    (next && window->tail + copy_bytes(next) <= window->head + WINDOW_BYTES &&
	     next->packet.time_ns <= oldest->at.packet.time_ns + TRANSIT_MAX_NS))
		return NULL;
	window->head += oldest->bytes;
	return oldest;
}

static bool is_echo_of(const struct window_copy *copy, const struct window_copy *earlier)
{
	uint64_t time_ns = copy->at.packet.time_ns, nak_ns = copy->track->station->nak_ns;
	bool is_in_doubt =
		copy->track->is_rarely_echoed || (nak_ns && time_ns - nak_ns < NAK_EFFECT_NS);

	return copy->at.identity.ttl != earlier->at.identity.ttl ||
	       time_ns - earlier->at.packet.time_ns <= (is_in_doubt ? ECHO_IN_DOUBT_NS : ECHO_NS);
}

/* Adds it to the copies of an equal packet, if it can be one of them. */
static bool join_copies(struct copy_window *window, struct window_copy *first,
			struct window_copy *added, bool may_echo)
{
	struct window_copy *last = first;

	FOR_EACH_COPY(copy, window, first) {
		last = copy;
		if (copy->track != added->track || copy->is_echo)
			continue;
		if (!may_echo || first->echoes == ECHOES_MAX || !is_echo_of(added, copy))
			return false;
		added->is_echo = true;
		first->echoes++;
	}
	last->next_copy = added->position;
	return true;
}

static void match(struct copy_window *window, struct window_copy *added)
{
	uint64_t fingerprint = added->at.identity.fingerprint;
	uint64_t *bucket = &window->buckets[fingerprint % WINDOW_BUCKETS], position = *bucket;
	struct window_copy *newest = NULL;
	uint16_t reference = window->clocks[added->at.point].reference;

	for (unsigned i = 0; i < SEARCH_STEPS_MAX && position >= window->head; i++) {
		struct window_copy *first = window_at(window, position);

		position = first->bucket_earlier;
		if (first->at.identity.fingerprint != fingerprint ||
		    window->clocks[first->at.point].reference != reference)
			continue;
		if (join_copies(window, first, added, !newest))
			return;
		newest = newest ?: first;
	}
	if (newest) {
		newest->next_equal = added->position;
		newest->is_repeated = added->is_repeated = true;
	}
	added->is_first = true;
	added->bucket_earlier = *bucket;
	*bucket = added->position;
}

struct window_copy *window_add(struct copy_window *window, const struct point_packet *packet,
			       struct track *track)
{
	struct window_copy *copy = window_at(window, window->tail);

	*copy = (struct window_copy){
		.at = *packet, .track = track, .position = window->tail, .bytes = copy_bytes(packet)
	};
	copy->at.packet.data = memcpy(copy + 1, packet->packet.data, packet->packet.caplen);
	window->tail += copy->bytes;
	if (!track)
		return copy;
	match(window, copy);
	if (packet->identity.role == ROLE_NAK)
		track->station->nak_ns = packet->packet.time_ns;
	return copy;
}
