/*
 * A bucket is a cache line of four entries. A new packet replaces the oldest entry of its bucket,
 * by compare-and-swap, if that has been held long enough, and otherwise tries the next bucket. Each
 * step asks for a shorter hold. Entries only ever get newer, so a search can stop at the first
 * bucket that any copy of the packet would have found room in.
 *
 * Two workers that race with copies pick the same oldest entry, so one swap fails, and that worker
 * looks again. For copies that pick different buckets, see confirm().
 */
#include "engine/stage/seen.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Added to stamps, so that an unused entry is old even in a file that begins in 1970. */
#define STAMP_BIAS_NS (UINT64_C(1) << 62)
#define WINDOW_MAX_NS (STAMP_BIAS_NS / 8)
/* An entry further ahead than this is from before the clock was set back, and counts as oldest. */
#define AHEAD_MAX_NS (10 * NS_PER_S)

#ifdef __x86_64__
#define TARGET_WIDE_SWAP __attribute__((target("cx16")))
#else
#define TARGET_WIDE_SWAP
#endif

enum { WAYS = CACHE_LINE / SEEN_ENTRY_BYTES, STEPS_MAX = 8 };

/* The low bits of a tag. */
enum { TAG_VERSION = 0x7f, TAG_TRAPPED = 0x80 };

/* It is written whole, and read by halves. */
union seen_entry {
	struct {
		uint64_t tag, time_ns;
	};
	__uint128_t whole;
};

struct seen_table {
	union seen_entry *entries;
	size_t bytes;
};

/* An entry's age is counted back from `horizon_ns`, AHEAD_MAX_NS past the window. */
struct seen_search {
	union seen_entry own;
	uint64_t tag_mask, window_ns, horizon_ns;
};

struct oldest {
	union seen_entry *at, value;
	uint64_t age_ns;
};

enum seen_verdict { NEW, COPY, NO_ROOM, RACED };

struct seen_table *seen_new(size_t bytes, int numa_node)
{
	struct seen_table *seen = malloc(sizeof(*seen));

	if (!seen || !(seen->entries = memory_map(bytes, numa_node))) {
		free(seen);
		return NULL;
	}
	seen->bytes = bytes;
	memset(seen->entries, 0, bytes); /* or the first packets would wait for its pages */
	return seen;
}

void seen_free(struct seen_table *seen)
{
	if (seen)
		memory_unmap(seen->entries, seen->bytes);
	free(seen);
}

struct fingerprint_lines seen_lines(const struct seen_table *seen)
{
	return (struct fingerprint_lines){ (const char *)seen->entries,
					   seen->bytes / CACHE_LINE - 1 };
}

static ALWAYS_INLINE union seen_entry *bucket_at(const struct seen_table *seen, uint64_t place)
{
	return &seen->entries[place * WAYS & (seen->bytes / SEEN_ENTRY_BYTES - 1)];
}

static ALWAYS_INLINE uint64_t load(const uint64_t *half)
{
	return __atomic_load_n(half, __ATOMIC_ACQUIRE);
}

static TARGET_WIDE_SWAP inline bool replace(union seen_entry *at, union seen_entry old,
					    union seen_entry entry)
{
	return __sync_bool_compare_and_swap(&at->whole, old.whole, entry.whole);
}

static ALWAYS_INLINE bool has_tag(const struct seen_search *search, const union seen_entry *entry)
{
	return !((load(&entry->tag) ^ search->own.tag) & search->tag_mask);
}

/* The tag is read on both sides of the time, in case the entry is replaced meanwhile. */
static ALWAYS_INLINE bool is_match(const struct seen_search *search, const union seen_entry *entry)
{
	return has_tag(search, entry) &&
	       load(&entry->time_ns) - search->own.time_ns + search->window_ns <=
		       2 * search->window_ns &&
	       has_tag(search, entry);
}

/* Whether the bucket holds the packet. If not, finds its oldest entry. */
static ALWAYS_INLINE bool scan(const struct seen_search *search, union seen_entry *bucket,
			       struct oldest *oldest)
{
	uint64_t most_ns = 0;
	size_t chosen = 0;

#pragma GCC unroll 4
	for (size_t way = 0; way < WAYS; way++) {
		uint64_t age_ns = search->horizon_ns - load(&bucket[way].time_ns);

		chosen ^= (chosen ^ way) & -(size_t)(age_ns > most_ns); /* no branch predicts it */
		most_ns = MAX(most_ns, age_ns);
	}
	oldest->at = &bucket[chosen];
	oldest->age_ns = most_ns;
	oldest->value.time_ns = search->horizon_ns - most_ns;
	oldest->value.tag = load(&oldest->at->tag);
#pragma GCC unroll 4
	for (size_t way = 0; way < WAYS; way++)
		if (is_match(search, &bucket[way]))
			return true;
	return false;
}

/* The age beyond which an entry may be replaced, this many buckets from a packet's own. */
static ALWAYS_INLINE uint64_t hold_ns(const struct seen_search *search, unsigned step)
{
	return AHEAD_MAX_NS + 2 * search->window_ns + (SEEN_LAG_NS >> 2 * step);
}

/*
 * For a packet that has passed over some buckets and is now in the table. A copy with a later stamp
 * may just have found room in one of those. Either that shows here, or a new version of the entry
 * that it means to replace makes it look again. Only the later bucket yields, so one copy stays.
 */
static TARGET_WIDE_SWAP enum seen_verdict confirm(const struct seen_table *seen,
						  const struct seen_search *search, uint64_t place,
						  unsigned steps)
{
	for (unsigned step = 0; step < steps; step++) {
		struct oldest oldest;
		union seen_entry next;

		do {
			if (scan(search, bucket_at(seen, place + step), &oldest))
				return COPY;
			next = oldest.value;
			next.tag ^= (next.tag ^ (next.tag + 1)) & TAG_VERSION;
		} while (oldest.age_ns > hold_ns(search, step) - search->window_ns &&
			 !replace(oldest.at, oldest.value, next));
	}
	return NEW;
}

static TARGET_WIDE_SWAP __attribute__((noinline)) enum seen_verdict
add_anywhere(const struct seen_table *seen, struct seen_search search, uint64_t place)
{
	struct oldest oldest, room = { 0 };
	unsigned room_step = 0;

	for (unsigned step = 0; step < STEPS_MAX; step++) {
		if (scan(&search, bucket_at(seen, place + step), &oldest))
			return COPY;
		if (!room.at && oldest.age_ns > hold_ns(&search, step)) {
			room = oldest;
			room_step = step;
		}
		if (oldest.age_ns > hold_ns(&search, step) + search.window_ns)
			break;
	}
	if (!room.at)
		return NO_ROOM;
	return replace(room.at, room.value, search.own) ? confirm(seen, &search, place, room_step)
							: RACED;
}

static ALWAYS_INLINE struct seen_search search_for(const struct packet *packet, uint64_t tag,
						   uint64_t window_ns)
{
	uint64_t trapped = packet->trapped ? TAG_TRAPPED : 0;
	uint64_t tag_mask = ~(uint64_t)(TAG_VERSION | TAG_TRAPPED) | trapped;
	uint64_t time_ns = packet->time_ns + STAMP_BIAS_NS;

	return (struct seen_search){
		.own = { .tag = (tag | trapped) & tag_mask, .time_ns = time_ns },
		.tag_mask = tag_mask,
		.window_ns = window_ns,
		.horizon_ns = time_ns + window_ns + AHEAD_MAX_NS,
	};
}

/*
 * Nearly always, a packet's own bucket settles it. A swap waits for all that came before it, so the
 * buckets are first read side by side, and the swaps follow. One that is out of date by then fails.
 */
TARGET_WIDE_SWAP struct seen_verdicts seen_add(struct seen_table *seen, const struct batch *batch,
					       const struct fingerprint prints[BATCH_MAX],
					       uint64_t mask, uint64_t window_ns)
{
	const struct seen_table table = *seen;
	struct seen_verdicts verdicts = { 0 };
	struct swap {
		union seen_entry *at, oldest, own; /* `at` is NULL if the bucket is crowded */
		size_t packet;
	} swaps[BATCH_MAX], *end = swaps;

	window_ns = MIN(window_ns, WINDOW_MAX_NS);
	for (; mask; mask &= mask - 1) {
		size_t i = (unsigned)__builtin_ctzll(mask);
		struct seen_search search =
			search_for(&batch->packets[i], prints[i].tag, window_ns);
		struct oldest oldest;

		if (scan(&search, bucket_at(&table, prints[i].place), &oldest)) {
			verdicts.copies |= mask & -mask;
			continue;
		}
		if (UNLIKELY(oldest.age_ns <= hold_ns(&search, 0) + window_ns)) {
			__builtin_prefetch(bucket_at(&table, prints[i].place + 1), 1);
			oldest.at = NULL;
		}
		*end++ = (struct swap){ oldest.at, oldest.value, search.own, i };
	}
	for (const struct swap *swap = swaps; swap < end; swap++) {
		size_t i = swap->packet;
		enum seen_verdict verdict;

		if (LIKELY(swap->at && replace(swap->at, swap->oldest, swap->own)))
			continue;
		do
			verdict = add_anywhere(
				seen, search_for(&batch->packets[i], prints[i].tag, window_ns),
				prints[i].place);
		while (verdict == RACED);
		verdicts.copies |= (uint64_t)(verdict == COPY) << i;
		verdicts.no_room |= (uint64_t)(verdict == NO_ROOM) << i;
	}
	return verdicts;
}
