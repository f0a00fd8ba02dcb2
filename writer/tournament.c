/*
 * A tree of losers, the classic structure for a k-way merge.
 *
 * Each run is a leaf, and each inner node holds the key that lost the match played there. When the
 * winner's record has been copied, the next key of its run replays only the matches on the path
 * from that leaf to the root. A match is a minimum and two XORs, with no branch.
 *
 * A key holds the run's number in its low bits, so the winning key also says where to copy from.
 */
#include "writer/tournament.h"

enum { PREFETCH_BYTES = 512 };

#define SPAN_MAX_NS (UINT64_MAX >> TOURNAMENT_BITS)

/* The time since from_ns, with the run's number in the low bits to break ties. */
static ALWAYS_INLINE uint64_t key_of(enum encoding encoding, const uint8_t *record,
				     uint64_t from_ns, size_t run)
{
	return MIN(record_time_ns(encoding, record) - from_ns, SPAN_MAX_NS) << TOURNAMENT_BITS |
	       run;
}

/* Leaves each match's loser at its node, and the winner of all at node 0. */
static void seed_tree(uint64_t *losers, const uint64_t *keys, size_t leaves)
{
	uint64_t winners[2 * TOURNAMENT_RUNS_MAX];

	memcpy(winners + leaves, keys, leaves * sizeof(*keys));
	for (size_t node = leaves - 1; node; node--) {
		winners[node] = MIN(winners[2 * node], winners[2 * node + 1]);
		losers[node] = MAX(winners[2 * node], winners[2 * node + 1]);
	}
	losers[0] = winners[1];
}

/* Takes a run's new key up the tree, and returns the new winner. */
static ALWAYS_INLINE uint64_t replay_matches(uint64_t *losers, unsigned rounds, size_t run,
					     uint64_t key)
{
	size_t node = ((size_t)1 << rounds) + run;

	for (unsigned round = 0; round < rounds; round++) {
		uint64_t rival = losers[node /= 2], winner = MIN(rival, key);

		losers[node] = rival ^ key ^ winner;
		key = winner;
	}
	return key;
}

static ALWAYS_INLINE void play(struct tournament *restrict tournament, enum encoding encoding,
			       unsigned rounds)
{
	uint64_t keys[TOURNAMENT_RUNS_MAX], losers[TOURNAMENT_RUNS_MAX], key, last_key = 0;
	uint64_t from_ns = tournament->from_ns, packets = 0;
	uint64_t stop_key = MIN(tournament->before_ns - from_ns, SPAN_MAX_NS) << TOURNAMENT_BITS;
	size_t room = (size_t)(tournament->limit - tournament->to);
	struct stream_window window;
	struct streamer stream = stream_resume(&window, tournament->tail, tournament->to);

	for (size_t run = 0; run < (size_t)1 << rounds; run++)
		keys[run] = run < tournament->count
				    ? key_of(encoding, tournament->at[run], from_ns, run)
				    : UINT64_MAX;
	seed_tree(losers, keys, (size_t)1 << rounds);
	/*
	 * From here on keys[] is one record ahead in each run, so that no match waits for a load.
	 * Past a run's end that reads other bytes, which is harmless: the loop stops there.
	 */
	for (size_t run = 0; run < tournament->count; run++)
		keys[run] = key_of(encoding,
				   tournament->at[run] + record_size(encoding, tournament->at[run]),
				   from_ns, run);
	for (key = losers[0]; key < stop_key;) {
		size_t run = key % TOURNAMENT_RUNS_MAX;
		uint8_t *record = tournament->at[run], *next;
		uint32_t size = record_size(encoding, record);

		if (UNLIKELY(size > room))
			break;
		last_key = key;
		key = replay_matches(losers, rounds, run, keys[run]);
		__builtin_prefetch(record + PREFETCH_BYTES);
		record_stream_data(&stream, record, size);
		room -= size;
		packets++;
		tournament->at[run] = next = record + size;
		if (UNLIKELY(next == tournament->end[run]))
			break;
		keys[run] = key_of(encoding, next + record_size(encoding, next), from_ns, run);
	}
	stream_suspend(&stream, tournament->tail);
	tournament->to = tournament->limit - room;
	tournament->packets = packets;
	tournament->last_ns = from_ns + (last_key >> TOURNAMENT_BITS);
}

void tournament_play(struct tournament *tournament)
{
	unsigned rounds = 1;

	while (1U << rounds < tournament->count)
		rounds++;
	/* The default encoding with up to four runs gets a loop with both as constants. */
	if (tournament->encoding == PCAP_NANO && rounds <= 2)
		play(tournament, PCAP_NANO, 2);
	else
		play(tournament, tournament->encoding, rounds);
}
