/*
 * The one copy of a packet, from the receive ring into a chunk, as a finished pcap or pcapng
 * record. This runs on the worker for every packet that an output keeps.
 *
 * fill_chunk() is the inner loop. It is compiled once for each encoding and each kind of store, so
 * that it tests neither. A busy lane uses streaming stores (base/vector/streaming.h), which bypass
 * the cache.
 *
 * A sealed chunk goes to the writer through the inbox, a lock-free stack. Workers push one chunk at
 * a time, and the writer takes the whole stack with one exchange and reverses it.
 *
 * A striped output has a lane for each stripe, linked in a ring. The worker fills one for a turn,
 * and then moves to the next whose disk is keeping up.
 */
#include "writer/lane.h"

#include <sys/eventfd.h>

#include "base/net/checksum.h"

/* Workers leave this much in the pool, for the writers to merge into. */
#define MERGE_RESERVE (2 * POOL_BUFFER_MAX)
/* A replay's chunks should still be in the cache when they are written and used again. */
#define REPLAY_CHUNK_MAX (2 * MIB)
/* A lane this busy would only push the rings out of the cache with what it writes. */
#define STREAMED_CHUNK_MIN (512 * KIB)
/* A stripe's turn is one large write, and leaves room in its chunk for the batch that ends it. */
#define TURN_BYTES (POOL_BUFFER_MAX / 4 * 3)
/* A stripe is behind when it holds this much more than another. */
#define BEHIND_BYTES (2 * POOL_BUFFER_MAX)
/*
 * A chunk that will be held should fill in about this time, long before it is sealed for its age.
 */
#define HELD_CHUNK_FILL_NS (12 * NS_PER_MS)

void lane_init(struct lane *lane, struct inbox *inbox, struct worker_lanes *worker_lanes)
{
	*lane = (struct lane){ .inbox = inbox,
			       .worker_lanes = worker_lanes,
			       .open_oldest_ns = TIME_NEVER };
}

void lane_add_stripe(struct lane *first, struct lane *lane)
{
	lane->next_stripe = first->next_stripe ?: first;
	first->next_stripe = lane;
	first->turn.lane = first;
}

/* Memory that is held must not be mostly empty, so these chunks follow the rate closely. */
static size_t next_held_bytes(const struct lane *lane, size_t used)
{
	uint64_t age_ns = lane->inbox->waits ? 0 : clock_steady_ns() - lane->opened_ns;

	return MIN(used * HELD_CHUNK_FILL_NS / MAX(age_ns, HELD_CHUNK_FILL_NS / 4),
		   lane->inbox->memory.chunk_max_bytes);
}

/* Hands the open chunk to the writer. */
static void lane_seal(struct lane *lane)
{
	struct chunk *chunk = lane->chunk;
	struct inbox *inbox = lane->inbox;
	size_t used = (size_t)(chunk->end - chunk->start);

	if (lane->streams)
		stream_close(&lane->tail, chunk->end);
	lane->filled_bytes += used;
	/* A full chunk is followed by a larger one; a lane that has gone quiet shrinks again. */
	lane->next_chunk_bytes = MIN(3 * used, inbox->waits ? REPLAY_CHUNK_MAX : POOL_BUFFER_MAX);
	if (inbox->memory.make_room)
		lane->next_chunk_bytes = next_held_bytes(lane, used);
	lane->chunk = NULL;
	LIST_REMOVE(lane, open_link);

	chunk->next = atomic_load(&inbox->newest);
	while (!atomic_compare_exchange_weak(&inbox->newest, &chunk->next, chunk))
		;
	/* After the push: a writer that sees no open chunk must find these records in its inbox. */
	atomic_store(&lane->open_oldest_ns, TIME_NEVER);
	if (!inbox->is_armed)
		wakeup_signal(&inbox->wakeup);
}

/* An output may hold as much as is still free, so stalled ones always leave some to the rest. */
static bool has_share(const struct inbox *inbox)
{
	size_t available = pool_available_bytes(inbox->pool);

	return available > MERGE_RESERVE &&
	       (!inbox->shares_pool ||
		inbox->pool_bytes * inbox->peers <= available - MERGE_RESERVE);
}

static struct chunk *take_chunk(struct lane *lane, size_t record_bytes)
{
	struct inbox *inbox = lane->inbox;
	const struct own_memory *own = &inbox->memory;

	if (!(own->make_room ? own->make_room(own->context) : has_share(inbox)))
		return NULL;
	return chunk_new(inbox->pool, lane->next_chunk_bytes, record_bytes,
			 lane->filled_bytes + lane->file_skew);
}

/*
 * Seals the open chunk, if any, and opens one with room for the record. With no buffer to be had, a
 * live capture gets NULL and a replay waits.
 */
static struct chunk *lane_renew(struct lane *lane, size_t record_bytes, uint64_t time_ns)
{
	struct chunk *chunk;

	if (lane->chunk)
		lane_seal(lane);
	while (!(chunk = take_chunk(lane, record_bytes))) {
		if (!lane->inbox->waits)
			return NULL;
		/* The worker's other lanes may hold what is missing. */
		worker_lanes_seal(lane->worker_lanes, TIME_NEVER);
		wakeup_wait(&lane->worker_lanes->refilled, 100 * NS_PER_MS);
	}
	lane->inbox->pool_bytes += chunk->buffer_bytes;
	chunk->lane = lane;
	chunk->lane_offset = lane->filled_bytes;
	chunk->oldest_ns = chunk->newest_ns = time_ns;
	lane->chunk = chunk;
	lane->streams = chunk->buffer_bytes >= STREAMED_CHUNK_MIN && !lane->inbox->waits;
	lane->opened_ns = clock_steady_ns();
	LIST_INSERT_HEAD(&lane->worker_lanes->open_lanes, lane, open_link);
	atomic_store(&lane->open_oldest_ns, time_ns);
	return chunk;
}

/* The merge must now split this chunk into runs, and the writer must know its new oldest stamp. */
static __attribute__((cold, noinline)) void note_out_of_order(struct lane *lane, uint64_t time_ns)
{
	lane->chunk->unsorted = true;
	if (time_ns < lane->chunk->oldest_ns) {
		lane->chunk->oldest_ns = time_ns;
		atomic_store(&lane->open_oldest_ns, time_ns);
	}
}

/*
 * Copies packets until the open chunk is full, and returns the mask of those that are left. The
 * chunk's fields are kept in locals, since the compiler must assume that a store of bytes changes
 * them.
 */
static ALWAYS_INLINE uint64_t fill_chunk(struct lane *lane, enum encoding encoding, bool streams,
					 enum isa isa, const struct batch *batch, uint64_t mask)
{
	struct chunk *chunk = lane->chunk;
	size_t room = (size_t)(chunk->limit - chunk->end);
	uint64_t newest_ns = chunk->newest_ns, wanted = mask;
	uint32_t snaplen = lane->inbox->snaplen;
	bool has_gaps = batch->has_backlog && batch->has_gaps;
	struct record_clock clock = lane->clock;
	struct streamer stream = { .at = chunk->end };
	struct stream_window window;

	if (streams)
		stream = stream_resume(&window, &lane->tail, chunk->end);
	stream.isa = isa;
	stream.prefetches_far = batch->has_backlog;
	for (; mask; mask &= mask - 1) {
		const struct packet packet = batch->packets[__builtin_ctzll(mask)];
		uint32_t caplen = MIN(packet.caplen, snaplen);
		uint32_t size = record_size_for(encoding, &packet, caplen);

		if (UNLIKELY(size > room))
			break;
		room -= size;
		/* Here rather than in the source, so that reading overlaps with writing. */
		if (has_gaps)
			prefetch_ahead_of_three(packet.data - CACHE_LINE);
		else
			stream_prefetch(&stream, packet.data);
		if (UNLIKELY(packet.time_ns < newest_ns))
			note_out_of_order(lane, packet.time_ns);
		else
			newest_ns = packet.time_ns;
		if (streams)
			record_stream(&stream, encoding, &clock, &packet, caplen);
		else
			stream.at = record_write(encoding, &clock, stream.at, &packet, caplen);
	}
	if (streams)
		stream_suspend(&stream, &lane->tail);
	lane->clock = clock;
	chunk->end = chunk->limit - room;
	chunk->newest_ns = newest_ns;
	chunk->packets += mask_count(wanted & ~mask);
	return mask;
}

static ALWAYS_INLINE uint64_t fill_chunk_encoded(struct lane *lane, bool streams, enum isa isa,
						 const struct batch *batch, uint64_t mask)
{
	switch (lane->inbox->encoding) {
	case PCAP_MICRO:
		return fill_chunk(lane, PCAP_MICRO, streams, isa, batch, mask);
	case PCAP_NANO:
		return fill_chunk(lane, PCAP_NANO, streams, isa, batch, mask);
	case PCAPNG_MICRO:
		return fill_chunk(lane, PCAPNG_MICRO, streams, isa, batch, mask);
	default:
		return fill_chunk(lane, PCAPNG_NANO, streams, isa, batch, mask);
	}
}

#ifdef __x86_64__
TARGET_AVX2 __attribute__((flatten)) static uint64_t
stream_avx2(struct lane *lane, const struct batch *batch, uint64_t mask)
{
	return fill_chunk_encoded(lane, true, ISA_AVX2, batch, mask);
}

TARGET_AVX512 __attribute__((flatten)) static uint64_t
stream_avx512(struct lane *lane, const struct batch *batch, uint64_t mask)
{
	return fill_chunk_encoded(lane, true, ISA_AVX512, batch, mask);
}
#endif

static uint64_t fill_open_chunk(struct lane *lane, const struct batch *batch, uint64_t mask)
{
	if (!lane->streams)
		return fill_chunk_encoded(lane, false, ISA_BASE, batch, mask);
#ifdef __x86_64__
	if (isa_best() == ISA_AVX512)
		return stream_avx512(lane, batch, mask);
	if (isa_best() == ISA_AVX2)
		return stream_avx2(lane, batch, mask);
#endif
	return fill_chunk_encoded(lane, true, ISA_BASE, batch, mask);
}

/* What finds no buffer is counted as lost, so that the worker never waits for a live output. */
static void copy_packets(struct lane *lane, const struct batch *batch, uint64_t mask)
{
	const struct inbox *inbox = lane->inbox;

	counter_add(&lane->matched, mask_count(mask));
	while ((mask = lane->chunk ? fill_open_chunk(lane, batch, mask) : mask)) {
		const struct packet *next = &batch->packets[__builtin_ctzll(mask)];
		uint32_t caplen = MIN(next->caplen, inbox->snaplen);

		if (!lane_renew(lane, record_size_for(inbox->encoding, next, caplen),
				next->time_ns)) {
			counter_add(&lane->lost, mask_count(mask));
			counter_add(&lane->worker_lanes->lost, mask_count(mask));
			return;
		}
	}
}

/* How far a stripe's writer is behind. One that is resting after a loss comes last. */
static size_t backlog_bytes(const struct lane *lane)
{
	return lane->inbox->resting ? SIZE_MAX / 2 : lane->inbox->pool_bytes;
}

/* The next in the ring that is neither resting nor behind; it may be the same again. */
static struct lane *choose_stripe(struct lane *last)
{
	size_t least = backlog_bytes(last);
	struct lane *lane;

	for (lane = last->next_stripe; lane != last; lane = lane->next_stripe)
		least = MIN(least, backlog_bytes(lane));
	for (lane = last->next_stripe; lane != last; lane = lane->next_stripe)
		if (backlog_bytes(lane) <= least + BEHIND_BYTES)
			break;
	return lane;
}

/* With no open chunk, the last was sealed for its age or there was no buffer for it. */
static bool turn_is_over(const struct turn *turn)
{
	const struct lane *lane = turn->lane;
	const struct chunk *chunk = lane->chunk;

	return !chunk || lane->filled_bytes + (size_t)(chunk->end - chunk->start) >=
				 turn->from_bytes + TURN_BYTES;
}

/* The leading packets that a file would give this same stamp. */
static uint64_t leading_ties(const struct batch *batch, uint64_t mask, uint64_t time_ns,
			     uint64_t tick_ns)
{
	uint64_t rest = mask, from_ns = time_ns - time_ns % tick_ns;

	while (rest && batch->packets[__builtin_ctzll(rest)].time_ns - from_ns < tick_ns)
		rest &= rest - 1;
	return mask & ~rest;
}

/* A turn never ends between equal stamps: a reader could not tell which stripe came first. */
static void deal_packets(struct turn *turn, const struct batch *batch, uint64_t mask)
{
	uint64_t last_ns = batch->packets[63 - __builtin_clzll(mask)].time_ns;

	if (turn_is_over(turn)) {
		uint64_t ties = leading_ties(batch, mask, turn->last_ns,
					     encoding_tick_ns(turn->lane->inbox->encoding));

		copy_packets(turn->lane, batch, ties);
		if (!(mask &= ~ties))
			return;
		if (turn->lane->chunk)
			lane_seal(turn->lane);
		turn->lane = choose_stripe(turn->lane);
		turn->from_bytes = turn->lane->filled_bytes;
	}
	copy_packets(turn->lane, batch, mask);
	turn->last_ns = last_ns;
}

/*
 * Finishes the checksums in the ring's own buffers, copies the packets, and then restores the
 * buffers, because other outputs must record the packets as they were captured.
 */
static __attribute__((noinline)) void copy_finished(struct lane *lane, const struct batch *batch,
						    uint64_t mask)
{
	struct checksum_undo undos[BATCH_MAX];
	unsigned count = 0;

	for (uint64_t rest = mask; rest; rest &= rest - 1) {
		const struct packet *packet = &batch->packets[__builtin_ctzll(rest)];

		if (packet->checksum != CHECKSUM_AS_ON_WIRE)
			checksum_finish(packet, batch->linktype, &undos[count++]);
	}
	copy_packets(lane, batch, mask);
	while (count)
		checksum_restore(&undos[--count]);
}

void lane_append(struct lane *lane, const struct batch *batch, uint64_t mask)
{
	if (UNLIKELY(lane->inbox->finishes_checksums))
		copy_finished(lane, batch, mask);
	else if (lane->next_stripe && mask)
		deal_packets(&lane->turn, batch, mask);
	else
		copy_packets(lane, batch, mask);
}

void worker_lanes_seal(struct worker_lanes *worker_lanes, uint64_t opened_before_ns)
{
	struct lane *lane, *next;

	atomic_store(&worker_lanes->hurried, false);
	for (lane = LIST_FIRST(&worker_lanes->open_lanes); lane; lane = next) {
		next = LIST_NEXT(lane, open_link);
		if (atomic_exchange(&lane->hurried, false) || lane->opened_ns < opened_before_ns)
			lane_seal(lane);
	}
}

void worker_lanes_wake(struct worker_lanes *worker_lanes)
{
	eventfd_write(worker_lanes->wake_fd, 1);
}

void lane_hurry(struct lane *lane)
{
	if (atomic_load(&lane->open_oldest_ns) != TIME_NEVER)
		atomic_store(&lane->hurried, true);
	if (!atomic_exchange(&lane->worker_lanes->hurried, true))
		worker_lanes_wake(lane->worker_lanes);
}

struct chunk *inbox_take(struct inbox *inbox)
{
	struct chunk *chunk = atomic_exchange(&inbox->newest, NULL), *oldest = NULL;

	while (chunk) {
		struct chunk *older = chunk->next;

		chunk->next = oldest;
		oldest = chunk;
		chunk = older;
	}
	return oldest;
}

void inbox_recycle(struct inbox *inbox, struct chunk *chunk)
{
	struct worker_lanes *worker_lanes = chunk->lane->worker_lanes;

	inbox->pool_bytes -= chunk->buffer_bytes;
	chunk_free(inbox->pool, chunk);
	if (inbox->waits)
		wakeup_signal(&worker_lanes->refilled);
}
