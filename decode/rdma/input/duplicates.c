/*
 * A packet is known by what no switch changes. Its tap, the place where it was copied, is known by
 * the rest: the interface, direction, MAC addresses, tags and TTL.
 *
 * A mirror copies every packet that passes, and a host sends again only when it is prompted or has
 * timed out. So a repeat is a copy
 *  - if the packets just before it, between the same hosts, had such copies too; or else
 *  - if nothing has prompted it, and it comes as soon as this capture's copies do.
 * Equal packets from one tap are taken for copies only once the capture has shown some beyond
 * doubt: packet after packet repeated, with new ones in between. A QP that goes back sends
 * nothing new until it has caught up.
 *
 * CNPs, NAKs and pauses are repeated unprompted and unchanged. They teach nothing, and count as
 * copies only where other packets have them.
 */
#include "decode/rdma/input/duplicates.h"

#include <linux/if_ether.h>

#include "base/clock.h"
#include "base/hash.h"

/* A switch may hold a packet this long between its two copies, if the port is paused. */
#define LAG_MAX_NS (50 * NS_PER_MS)
/* Shorter than an adapter's timeout. */
#define QUICK_NS (500 * NS_PER_US)
/* Allows for jitter, and for stamps in microseconds. */
#define LAG_SLACK_NS (5 * NS_PER_US)

enum {
	RUN_GAP_MAX = 8, /* the switch, or the mirror, drops some packets between the taps */
	RUN_COPIES_MIN = 2,
	INTERLEAVINGS_MIN = 2,
	CHAIN_MAX = 32,	     /* only one PSN that is sent again and again makes longer ones */
	BUCKETS_AHEAD = 8,   /* a cache line */
	YOUNG_PACKETS = 256, /* the first of a capture may be copies of packets from before it */
	TCP_CHECKSUM_AT = 16,
};

struct arrival {
	uint64_t key, time_ns;
	uint64_t source, destination; /* hashes */
	uint32_t bucket, qp;
	uint16_t tap;
	enum prompt prompt; /* that would explain a repeat */
	bool is_signal, is_pause, congested;
};

static uint64_t hash_words(uint64_t seed, uint64_t one, uint64_t other)
{
	return hash_fold(one ^ seed ^ UINT64_C(0x9e3779b97f4a7c15),
			 other ^ (seed << 32 | seed >> 32) ^ UINT64_C(0xc2b2ae3d27d4eb4f));
}

static uint64_t hash_address(uint64_t seed, const uint8_t *address, unsigned bytes)
{
	return bytes == 4 ? hash_words(seed, load32(address), 0)
			  : hash_words(seed, load64(address), load64(address + 8));
}

static uint64_t hash_pair(uint64_t source, uint64_t destination)
{
	return hash_mix(source + 3 * destination, 0);
}

static uint16_t tap_of(const struct rdma_frame *frame, const struct packet *packet)
{
	const struct headers *headers = &frame->headers;
	uint64_t ttl = headers->ip ? headers->ip[headers->ip_version == 4 ? 8 : 7] : 0;
	uint64_t place = (uint64_t)headers->interface_index << 32 | ttl << 24 |
			 (uint64_t)headers->direction << 16 | packet->link;
	uint64_t link = hash_words(0, headers->macs ? load64(headers->macs) : 0,
				   frame->sender ? load32(frame->sender + 2) : 0);

	if (headers->tag_count)
		link = hash_mix(link, load64((const uint8_t *)headers->vlans));
	return (uint16_t)(hash_mix(link, place) >> 48);
}

static uint64_t ip_id(const struct headers *headers)
{
	return headers->ip_version == 4 ? headers->fragment_id : 0;
}

static void describe_roce(struct arrival *arrival, uint64_t seed, const struct rdma_frame *frame)
{
	const struct roce *roce = &frame->roce;
	uint64_t flow, kind = (uint64_t)roce->opcode << 8 | roce->answer << 5 | roce->answer_code;

	arrival->source = hash_address(seed, roce->source, roce->address_bytes);
	arrival->destination = hash_address(seed, roce->destination, roce->address_bytes);
	flow = hash_mix(hash_pair(arrival->source, arrival->destination),
			(uint64_t)roce->source_qp << 32 | roce->qp);
	arrival->key = hash_words(flow, kind << 48 | (uint64_t)roce->psn << 16 | roce->source_port,
				  (uint64_t)(roce->payload_bytes + roce->read_bytes) << 16 |
					  ip_id(&frame->headers));
	/* A datagram's sender need not number it, so only its content tells it from the next. */
	if (roce->cm_message && roce->cm.captured >= 4)
		arrival->key = hash_mix(arrival->key,
					(uint64_t)roce->cm_message << 32 | load32(roce->cm.data));
	arrival->qp = roce->qp;
	arrival->congested = roce->congested;
	arrival->is_signal = roce->kind == ROCE_CNP || roce->answer != ANSWER_ACK;
	if (roce->kind == ROCE_READ_RESPONSE)
		arrival->prompt = PROMPT_READ;
	else if (roce->kind == ROCE_ACK || roce->kind == ROCE_ATOMIC_ACK)
		arrival->prompt = PROMPT_RESEND;
	/* A QP's packets fill neighbouring buckets, so that few miss the cache. */
	arrival->bucket = (uint32_t)(arrival->is_signal || roce->transport == TRANSPORT_UD
					     ? arrival->key
					     : flow + roce->psn);
}

/* The checksum is left out: a copy from before an offload does not have it yet. */
static void describe_tcp(struct arrival *arrival, uint64_t seed, const struct headers *headers)
{
	unsigned address_bytes = headers->ip_version == 4 ? 4 : 16;

	arrival->source = hash_address(seed, headers->source, address_bytes);
	arrival->destination = hash_address(seed, headers->destination, address_bytes);
	arrival->key = hash_bytes(hash_mix(hash_pair(arrival->source, arrival->destination),
					   ip_id(headers) << 32 | headers->rest.length),
				  headers->rest.data, TCP_CHECKSUM_AT);
	arrival->bucket = (uint32_t)arrival->key;
	arrival->qp = load32(headers->rest.data);
	arrival->congested = headers->ecn == ECN_CE;
}

static void describe_pause(struct arrival *arrival, uint64_t seed, const struct rdma_frame *frame)
{
	const struct pause *pause = &frame->pause;

	arrival->source = frame->sender ? hash_bytes(seed, frame->sender, ETH_ALEN) : seed;
	arrival->key =
		hash_bytes(hash_mix(arrival->source, pause->priorities << 1 | pause->per_priority),
			   (const uint8_t *)pause->quanta, sizeof(pause->quanta));
	arrival->bucket = (uint32_t)arrival->key;
	arrival->is_signal = arrival->is_pause = true;
}

static void describe(struct arrival *arrival, uint64_t seed, const struct rdma_frame *frame)
{
	if (frame->kind == FRAME_ROCE)
		describe_roce(arrival, seed, frame);
	else if (frame->kind == FRAME_TCP)
		describe_tcp(arrival, seed, &frame->headers);
	else
		describe_pause(arrival, seed, frame);
	arrival->bucket %= RECENT_BUCKETS;
}

/* One that is not there replaces the least lately used. */
static inline struct host_pair *find_pair(struct duplicates *duplicates, uint64_t source,
					  uint64_t destination)
{
	uint64_t hash = hash_pair(source, destination);
	struct host_pair *set = duplicates->pairs[hash % HOST_PAIR_SETS], *pair = set;
	uint32_t key = (uint32_t)(hash >> 32), now = duplicates->serial;

	for (unsigned i = 1; i < HOST_PAIR_WAYS && pair->key != key; i++)
		if (set[i].key == key || now - set[i].used > now - pair->used)
			pair = &set[i];
	if (pair->key != key)
		*pair = (struct host_pair){ .key = key };
	pair->used = now;
	return pair;
}

static struct host_pair *find_way_back(struct duplicates *duplicates, const struct arrival *arrival)
{
	return find_pair(duplicates, arrival->destination, arrival->source);
}

static uint32_t bit_of(uint64_t key)
{
	return UINT32_C(1) << (key >> 59);
}

static struct recent_packet *find_recent(struct duplicates *duplicates,
					 const struct arrival *arrival)
{
	const struct recent_bucket *bucket = &duplicates->buckets[arrival->bucket];
	uint32_t serial = bucket->newest;

	if (!(bucket->keys & bit_of(arrival->key)))
		return NULL;
	for (unsigned i = 0; i < CHAIN_MAX && duplicates->serial - serial < RECENT_PACKETS; i++) {
		struct recent_packet *recent = &duplicates->recent[serial % RECENT_PACKETS];

		if (recent->key == arrival->key)
			return recent;
		serial = recent->older;
	}
	return NULL;
}

static uint64_t lag_of(const struct recent_packet *recent, const struct arrival *arrival)
{
	return MAX(recent->time_ns, arrival->time_ns) - MIN(recent->time_ns, arrival->time_ns);
}

static uint8_t one_more(uint8_t count)
{
	return count + (count < UINT8_MAX);
}

/* Returns its index. A new one has shown none of the sendings; past the limit it takes the last. */
static unsigned find_tap(struct recent_packet *recent, uint16_t tap)
{
	unsigned at = 0;

	while (at < recent->tap_count && recent->taps[at] != tap)
		at++;
	if (at < recent->tap_count)
		return at;
	at = MIN(at, TAPS_MAX - 1);
	recent->tap_count = (uint8_t)(at + 1);
	recent->taps[at] = tap;
	recent->owed[at] = recent->sendings;
	return at;
}

static bool run_reaches(const struct repeat_run *run, uint32_t ordinal)
{
	return (int32_t)(ordinal - run->ordinal) <= RUN_GAP_MAX;
}

static bool is_as_soon_as_copies(const struct duplicates *duplicates, unsigned kind,
				 uint64_t lag_ns)
{
	return duplicates->has_copies[kind] &&
	       lag_ns <= 2 * duplicates->lag_ns[kind] + LAG_SLACK_NS;
}

/* Extends the run by an unprompted repeat. */
static void learn(struct duplicates *duplicates, struct host_pair *pair, unsigned kind,
		  const struct recent_packet *recent, const struct arrival *arrival)
{
	struct repeat_run *run = &pair->runs[kind];
	int32_t step = (int32_t)(recent->ordinal - run->ordinal);
	uint64_t lag_ns = lag_of(recent, arrival);

	if (step <= 0)
		return;
	if (step > 2 || !run->packets) {
		run->interleavings = 0;
		run->qp = arrival->qp;
	} else if ((int32_t)(recent->ordinal - run->packets) > 0 ||
		   (run->qp == arrival->qp && run->qp_went_on)) {
		run->interleavings = one_more(run->interleavings);
	}
	run->qp_went_on &= run->qp != arrival->qp;
	run->packets = pair->packets;
	if (run->interleavings < INTERLEAVINGS_MIN && (kind != OTHER_TAP || lag_ns > QUICK_NS))
		return;
	duplicates->has_copies[kind] = true;
	duplicates->lag_ns[kind] = MAX(duplicates->lag_ns[kind], lag_ns);
	if (recent->sendings == 1 &&
	    (!duplicates->most_copies || lag_ns < duplicates->least_lag_ns))
		duplicates->least_lag_ns = lag_ns;
}

/* Hosts whose packets have long come once need evidence of their own. */
static bool may_have_equal_copies(const struct repeat_run *run, uint32_t ordinal)
{
	return run->copies || run->interleavings >= INTERLEAVINGS_MIN ||
	       ordinal <= YOUNG_PACKETS + 4 * (uint64_t)run->all_copies;
}

static bool is_copy(struct duplicates *duplicates, struct host_pair *pair, unsigned kind,
		    const struct recent_packet *recent, const struct arrival *arrival)
{
	struct repeat_run *run = &pair->runs[kind];
	uint64_t lag_ns = lag_of(recent, arrival);
	bool is_prompted = pair->prompts[arrival->prompt] != recent->prompts, copy;

	if (!run_reaches(run, recent->ordinal))
		run->copies = 0;
	copy = run->copies >= RUN_COPIES_MIN;
	if (!is_prompted && (kind == OTHER_TAP || lag_ns <= QUICK_NS)) {
		learn(duplicates, pair, kind, recent, arrival);
		copy |= is_as_soon_as_copies(duplicates, kind, lag_ns) &&
			(kind == OTHER_TAP || may_have_equal_copies(run, recent->ordinal));
	} else if (!copy) {
		return false;
	}
	if ((int32_t)(recent->ordinal - run->ordinal) > 0)
		run->ordinal = recent->ordinal;
	run->copies = copy ? one_more(run->copies) : 0;
	run->all_copies += copy;
	if (copy && recent->sendings == 1)
		duplicates->most_copies =
			MAX(duplicates->most_copies, recent->equal_copies + recent->tap_count -
							     (kind == OTHER_TAP ? 1U : 0));
	return copy;
}

static bool is_copy_of_signal(const struct duplicates *duplicates, const struct host_pair *pair,
			      unsigned kind, const struct recent_packet *recent,
			      const struct arrival *arrival)
{
	uint64_t lag_ns = lag_of(recent, arrival);

	if (pair->runs[kind].copies && run_reaches(&pair->runs[kind], recent->ordinal))
		return true;
	return pair->packets <= RUN_GAP_MAX && ((kind == OTHER_TAP && lag_ns <= LAG_SLACK_NS) ||
						is_as_soon_as_copies(duplicates, kind, lag_ns));
}

/*
 * A pause passes no switch. So a mirror that has data twice may have pauses once, and where it has
 * them twice the copies are equal, and wait in no queue.
 */
static bool is_copy_of_pause(struct duplicates *duplicates, const struct host_pair *pair,
			     unsigned kind, const struct recent_packet *recent,
			     const struct arrival *arrival)
{
	uint64_t lag_ns = lag_of(recent, arrival);

	if (kind != OTHER_TAP && recent->equal_copies >= duplicates->most_copies)
		return false;
	if (lag_ns <= 2 * duplicates->least_lag_ns + LAG_SLACK_NS &&
	    pair->last_key == (uint32_t)arrival->key) {
		duplicates->pause_copies++;
		return true;
	}
	if (8 * duplicates->pause_copies < duplicates->pauses)
		return false;
	for (kind = 0; kind < REPEAT_KINDS; kind++)
		if (is_as_soon_as_copies(duplicates, kind, lag_ns))
			return true;
	return false;
}

static bool take_as_copy(struct duplicates *duplicates, struct host_pair *pair,
			 struct recent_packet *recent, const struct arrival *arrival)
{
	unsigned tap = find_tap(recent, arrival->tap);
	unsigned kind =
		recent->owed[tap] ? OTHER_TAP : MIN(1U + recent->equal_copies, REPEAT_KINDS - 1U);
	bool copy;

	if (arrival->is_pause)
		copy = is_copy_of_pause(duplicates, pair, kind, recent, arrival);
	else if (arrival->is_signal)
		copy = is_copy_of_signal(duplicates, pair, kind, recent, arrival);
	else
		copy = is_copy(duplicates, pair, kind, recent, arrival);
	if (kind == OTHER_TAP)
		recent->owed[tap] -= copy;
	else if (copy)
		recent->equal_copies = one_more(recent->equal_copies);
	return copy;
}

static void count_new(struct host_pair *pair, uint32_t qp)
{
	pair->packets++;
	for (struct repeat_run *run = pair->runs; run < pair->runs + REPEAT_KINDS; run++)
		run->qp_went_on |= run->qp == qp;
}

/* `earlier` is its last sending, or NULL. */
static void remember(struct duplicates *duplicates, struct host_pair *pair,
		     const struct recent_packet *earlier, const struct arrival *arrival)
{
	struct recent_bucket *bucket = &duplicates->buckets[arrival->bucket];
	struct recent_packet *recent = &duplicates->recent[++duplicates->serial % RECENT_PACKETS];

	if (earlier) {
		*recent = *earlier;
		for (unsigned i = 0; i < recent->tap_count; i++)
			recent->owed[i] =
				recent->taps[i] == arrival->tap ? 0 : one_more(recent->owed[i]);
		recent->sendings = one_more(recent->sendings);
		recent->equal_copies = 0;
	} else {
		*recent = (struct recent_packet){
			.key = arrival->key, .taps = { arrival->tap }, .tap_count = 1, .sendings = 1
		};
		if (!arrival->is_signal)
			count_new(pair, arrival->qp);
	}
	if (!earlier || arrival->is_signal)
		recent->ordinal = pair->packets;
	recent->time_ns = arrival->time_ns;
	recent->prompts = pair->prompts[arrival->prompt];
	recent->congested = arrival->congested;
	recent->older = bucket->newest;
	if (duplicates->serial - bucket->newest >= RECENT_PACKETS)
		bucket->keys = 0;
	bucket->keys |= bit_of(arrival->key);
	bucket->newest = duplicates->serial;
	pair->last_key = (uint32_t)arrival->key;
	duplicates->pauses += arrival->is_pause;
}

/* Packets that were on their way when a NAK passed are sent again after the one that it names. */
static void note_prompts(struct duplicates *duplicates, struct host_pair *pair,
			 const struct arrival *arrival, const struct roce *roce, bool is_resent)
{
	if (roce->answer != ANSWER_ACK) {
		struct host_pair *back = find_way_back(duplicates, arrival);

		back->prompts[PROMPT_NAK]++;
		back->refused_psn = roce->psn + 1;
	} else if (pair->refused_psn == roce->psn + 1 && arrival->prompt == PROMPT_NAK) {
		pair->prompts[PROMPT_NAK]++;
	}
	if (roce->kind == ROCE_READ)
		find_way_back(duplicates, arrival)->prompts[PROMPT_READ]++;
	if (is_resent && !arrival->is_signal && arrival->prompt == PROMPT_NAK)
		find_way_back(duplicates, arrival)->prompts[PROMPT_RESEND]++;
}

enum duplicate duplicates_judge(struct duplicates *duplicates, const struct rdma_frame *frame,
				const struct packet *packet)
{
	struct arrival arrival = { .time_ns = packet->time_ns };
	struct recent_packet *recent;
	struct host_pair *pair;

	describe(&arrival, duplicates->seed, frame);
	__builtin_prefetch(&duplicates->buckets[(arrival.bucket + BUCKETS_AHEAD) % RECENT_BUCKETS]);
	arrival.tap = tap_of(frame, packet);
	pair = find_pair(duplicates, arrival.source, arrival.destination);
	recent = find_recent(duplicates, &arrival);
	if (recent && lag_of(recent, &arrival) > LAG_MAX_NS)
		recent = NULL;
	if (recent && take_as_copy(duplicates, pair, recent, &arrival)) {
		if (!arrival.congested || recent->congested)
			return DUPLICATE;
		recent->congested = true;
		return DUPLICATE_NEWLY_MARKED;
	}
	if (frame->kind == FRAME_ROCE)
		note_prompts(duplicates, pair, &arrival, &frame->roce, recent);
	remember(duplicates, pair, recent, &arrival);
	return NO_DUPLICATE;
}

/* With another seed, nothing in the tables is found again. */
void duplicates_rewind(struct duplicates *duplicates)
{
	duplicates->seed = hash_mix(duplicates->seed, 1);
}
