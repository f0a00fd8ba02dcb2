#include "base/flow/fragments.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/hash.h"
#include "base/macros.h"

/* How long a datagram is remembered, as in Linux, and how long a fragment waits for its first. */
#define REMEMBER_NS (30 * NS_PER_S)
#define WAIT_NS (5 * NS_PER_S)

enum { SETS = 4096, WAYS = 4 };

enum datagram_state {
	DATAGRAM_UNUSED,
	/* All of it has come. IDs come round again, so another fragment may be of the next
	 * datagram, and waits. If no first follows, it was a copy. */
	DATAGRAM_WHOLE,
	DATAGRAM_HEADLESS,
	DATAGRAM_BEGUN,
};

struct fragmented_datagram {
	struct flow_tuple tuple;
	uint64_t hash; /* of what its fragments share */
	uint64_t seen_ns;
	struct flow_tally waiting;
	TAILQ_ENTRY(fragmented_datagram) link; /* while any wait */
	int16_t balance;
	enum datagram_state state;
};

struct flow_fragments {
	struct fragment_target target;
	TAILQ_HEAD(, fragmented_datagram) waiting; /* oldest first */
	struct fragmented_datagram sets[SETS][WAYS];
};

struct flow_fragments *flow_fragments_new(struct fragment_target target)
{
	struct flow_fragments *fragments = calloc(1, sizeof(*fragments));

	if (fragments) {
		fragments->target = target;
		TAILQ_INIT(&fragments->waiting);
	}
	return fragments;
}

static uint64_t time_between(uint64_t a_ns, uint64_t b_ns)
{
	return MAX(a_ns, b_ns) - MIN(a_ns, b_ns);
}

static void release_waiting(struct flow_fragments *fragments, struct fragmented_datagram *datagram)
{
	if (!datagram->waiting.packets)
		return;
	TAILQ_REMOVE(&fragments->waiting, datagram, link);
	fragments->target.count(fragments->target.context, &datagram->tuple, &datagram->waiting);
	datagram->waiting.packets = 0;
}

/* It has no seed, so that results do not depend on one. A search never leaves its set. */
uint64_t flow_datagram_hash(const struct packet_summary *summary)
{
	struct flow_tuple shared = summary->tuple;

	shared.ports[FLOW_SRC] = shared.ports[FLOW_DST] = 0;
	shared.lacks_ports = false;
	if (shared.ip_version == 6) /* the first may have more headers before its protocol */
		shared.protocol = 0;
	return hash_mix(hash_bytes(0, (const uint8_t *)&shared, sizeof(shared)),
			summary->fragment_id);
}

static bool is_in_progress(const struct fragmented_datagram *datagram)
{
	return datagram->state > DATAGRAM_WHOLE || datagram->waiting.packets;
}

static struct fragmented_datagram *find(struct flow_fragments *fragments,
					const struct packet_summary *summary, uint64_t time_ns)
{
	uint64_t hash = flow_datagram_hash(summary);
	struct fragmented_datagram *set = fragments->sets[hash % SETS], *spare = set;

	for (struct fragmented_datagram *way = set; way < set + WAYS; way++) {
		if (way->state && way->hash == hash &&
		    time_between(way->seen_ns, time_ns) < REMEMBER_NS)
			return way;
		if ((COMPARE(is_in_progress(way), is_in_progress(spare))
			     ?: COMPARE(way->seen_ns, spare->seen_ns)) < 0)
			spare = way;
	}
	release_waiting(fragments, spare);
	*spare = (struct fragmented_datagram){ .tuple = summary->tuple,
					       .hash = hash,
					       .state = DATAGRAM_HEADLESS };
	return spare;
}

static void make_wait(struct flow_fragments *fragments, struct fragmented_datagram *datagram,
		      const struct flow_tally *tally)
{
	struct flow_tally *waiting = &datagram->waiting;

	if (waiting->first_ns / FLOW_MINUTE_NS != tally->first_ns / FLOW_MINUTE_NS ||
	    waiting->packets == UINT16_MAX)
		release_waiting(fragments, datagram);
	if (!waiting->packets) {
		*waiting = *tally;
		TAILQ_INSERT_TAIL(&fragments->waiting, datagram, link);
		return;
	}
	waiting->first_ns = MIN(waiting->first_ns, tally->first_ns);
	waiting->last_ns = MAX(waiting->last_ns, tally->last_ns);
	waiting->bytes += tally->bytes;
	waiting->packets++;
}

void flow_fragments_add(struct flow_fragments *fragments, const struct packet_summary *summary,
			const struct flow_tally *tally)
{
	struct fragmented_datagram *datagram = find(fragments, summary, tally->first_ns);

	datagram->seen_ns = tally->first_ns;
	if (summary->fragment_kind == FRAGMENT_FIRST) {
		if (!datagram->waiting.packets)
			datagram->balance = 0;
		datagram->tuple = summary->tuple;
		datagram->state = DATAGRAM_BEGUN;
	}
	datagram->balance = (int16_t)(datagram->balance + summary->fragment_balance);
	if (datagram->state != DATAGRAM_BEGUN) {
		make_wait(fragments, datagram, tally);
		return;
	}
	fragments->target.count(fragments->target.context, &datagram->tuple, tally);
	release_waiting(fragments, datagram);
	if (!datagram->balance && summary->fragment_balance)
		datagram->state = DATAGRAM_WHOLE;
}

void flow_fragments_expire(struct flow_fragments *fragments, uint64_t now_ns)
{
	struct fragmented_datagram *oldest;

	while ((oldest = TAILQ_FIRST(&fragments->waiting)) &&
	       time_between(oldest->waiting.first_ns, now_ns) >= WAIT_NS)
		release_waiting(fragments, oldest);
}
