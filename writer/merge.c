#include "writer/merge.h"

#include <stdlib.h>

/* A stamp this far back is a clock that was set, and time order starts afresh from it. */
#define CLOCK_STEP_NS (10 * NS_PER_S)

struct run {
	uint64_t time_ns; /* of its next record */
	uint64_t arrival; /* breaks ties: the chunk's number, then the run's place in it */
	uint8_t *at;	  /* NULL for a chunk that has not been split into runs */
	uint8_t *end;
	struct chunk *chunk;
};

enum { RUN_PLACE_BITS = 22 };
_Static_assert(POOL_BUFFER_MAX <= 1 << RUN_PLACE_BITS, "an offset in a chunk fits the bits");

static ALWAYS_INLINE bool comes_before(uint64_t time_ns, uint64_t arrival, const struct run *other)
{
	return time_ns < other->time_ns || (time_ns == other->time_ns && arrival < other->arrival);
}

static ALWAYS_INLINE bool run_before(const struct run *run, const struct run *other)
{
	return comes_before(run->time_ns, run->arrival, other);
}

static bool heap_push(struct merge *merge, struct run run)
{
	size_t at = merge->heap_count;

	if (at == merge->heap_capacity) {
		size_t capacity = MAX(2 * at, 64);
		struct run *heap = realloc(merge->heap, capacity * sizeof(*heap));

		if (!heap)
			return false;
		merge->heap = heap;
		merge->heap_capacity = capacity;
	}
	for (; at && run_before(&run, &merge->heap[(at - 1) / 2]); at = (at - 1) / 2)
		merge->heap[at] = merge->heap[(at - 1) / 2];
	merge->heap[at] = run;
	merge->heap_count++;
	run.chunk->runs++;
	return true;
}

static ALWAYS_INLINE void heap_replace_top(struct merge *merge, struct run run)
{
	struct run *heap = merge->heap;
	size_t at = 0;

	for (size_t child = 1; child < merge->heap_count; child = 2 * at + 1) {
		child +=
			child + 1 < merge->heap_count && run_before(&heap[child + 1], &heap[child]);
		if (!run_before(&heap[child], &run))
			break;
		heap[at] = heap[child];
		at = child;
	}
	heap[at] = run;
}

static ALWAYS_INLINE struct run heap_runner_up(const struct merge *merge)
{
	const struct run *heap = merge->heap;

	if (merge->heap_count < 2)
		return (struct run){ .time_ns = TIME_NEVER, .arrival = UINT64_MAX };
	return heap[merge->heap_count > 2 && run_before(&heap[2], &heap[1]) ? 2 : 1];
}

/* Returns whether that was the last run of its chunk, which is then gone. */
static bool finish_top_run(struct merge *merge)
{
	struct chunk *chunk = merge->heap[0].chunk;

	merge->heap_count--;
	heap_replace_top(merge, merge->heap[merge->heap_count]);
	if (--chunk->runs)
		return false;
	TAILQ_REMOVE(&merge->held, chunk, held);
	merge->held_bytes -= chunk->buffer_bytes;
	inbox_recycle(merge->inbox, chunk);
	return true;
}

void merge_init(struct merge *merge, struct inbox *inbox, struct merge_target target)
{
	*merge = (struct merge){ .inbox = inbox, .target = target };
	TAILQ_INIT(&merge->held);
}

void merge_destroy(struct merge *merge)
{
	free(merge->heap);
}

void merge_flush(struct merge *merge)
{
	struct span span;

	if (!merge->staging)
		return;
	span = chunk_span(merge->staging);
	span.newest_ns = MAX(span.newest_ns, merge->passed_ns);
	merge->target.write(merge->target.context, &span, NULL);
	chunk_free(merge->inbox->pool, merge->staging);
	merge->staging = NULL;
}

static void pass_whole(struct merge *merge, const struct chunk *chunk)
{
	struct span span = chunk_span(chunk);

	merge_flush(merge);
	merge->target.write(merge->target.context, &span, chunk);
}

void merge_add(struct merge *merge, struct chunk *chunk, uint64_t now_ns)
{
	uint64_t tick_ns = encoding_tick_ns(merge->inbox->encoding);
	struct chunk *before = TAILQ_LAST(&merge->held, chunk_list);
	struct run run = { .arrival = merge->chunks_added++ << RUN_PLACE_BITS, .chunk = chunk };

	/* From here on the bounds are compared with stamps as the records hold them. */
	chunk->oldest_ns -= chunk->oldest_ns % tick_ns;
	chunk->newest_ns -= chunk->newest_ns % tick_ns;
	chunk->arrival_ns = now_ns;
	run.time_ns = chunk->oldest_ns;
	if (!heap_push(merge, run)) { /* out of memory: give up the order, not the packets */
		counter_add(&merge->late, chunk->packets);
		pass_whole(merge, chunk);
		inbox_recycle(merge->inbox, chunk);
		return;
	}
	while (before && before->newest_ns > chunk->newest_ns)
		before = TAILQ_PREV(before, chunk_list, held);
	if (before)
		TAILQ_INSERT_AFTER(&merge->held, before, chunk, held);
	else
		TAILQ_INSERT_HEAD(&merge->held, chunk, held);
	merge->held_bytes += chunk->buffer_bytes;
}

/* The end of the ascending run that starts at `at`. */
static uint8_t *run_end(enum encoding encoding, uint8_t *at, const uint8_t *end)
{
	for (uint64_t last_ns = 0; at < end; at += record_size(encoding, at)) {
		uint64_t time_ns = record_time_ns(encoding, at);

		if (time_ns < last_ns)
			break;
		last_ns = time_ns;
	}
	return at;
}

/* Replaces the unsplit chunk at the top of the heap by its runs. */
static void split_top(struct merge *merge)
{
	enum encoding encoding = merge->inbox->encoding;
	struct run run = merge->heap[0];
	struct chunk *chunk = run.chunk;
	uint64_t arrival = run.arrival;

	/* The top entry stays on top meanwhile: no run of its chunk comes before it. */
	for (run.at = chunk->start;; run.at = run.end) {
		run.end = chunk->unsorted ? run_end(encoding, run.at, chunk->end) : chunk->end;
		run.time_ns = record_time_ns(encoding, run.at);
		run.arrival = arrival + (uint64_t)(run.at - chunk->start);
		if (run.end == chunk->end || !heap_push(merge, run))
			break;
	}
	run.end = chunk->end;
	heap_replace_top(merge, run);
}

static void note_late(struct merge *merge, uint64_t time_ns)
{
	counter_add(&merge->late, 1);
	if (merge->passed_ns - time_ns > CLOCK_STEP_NS) {
		merge_flush(merge);
		merge->passed_ns = time_ns;
	}
}

/* Makes room for a record, or failing that writes it from where it is and returns false. */
static bool renew_staging(struct merge *merge, uint8_t *record, uint32_t size)
{
	struct span span = { record, size, 0, 1, merge->passed_ns };

	merge_flush(merge);
	merge->staging = chunk_new(merge->inbox->pool, merge->held_bytes, size,
				   merge->target.file_offset(merge->target.context));
	if (!merge->staging)
		merge->target.write(merge->target.context, &span, NULL);
	return merge->staging;
}

/* Copies records from the top run for as long as it stays on top. Returns whether it ended. */
static ALWAYS_INLINE bool advance_top(struct merge *merge, enum encoding encoding)
{
	struct run run = merge->heap[0], rival = heap_runner_up(merge);

	do {
		uint32_t size = record_size(encoding, run.at);

		if (UNLIKELY(run.time_ns < merge->passed_ns))
			note_late(merge, run.time_ns);
		else
			merge->passed_ns = run.time_ns;
		if (LIKELY(merge->staging &&
			   size <= (size_t)(merge->staging->limit - merge->staging->end)) ||
		    renew_staging(merge, run.at, size)) {
			record_copy_data(merge->staging->end, run.at, size);
			merge->staging->end += size;
			merge->staging->packets++;
		}
		run.at += size;
		if (UNLIKELY(run.at == run.end))
			return true;
		run.time_ns = record_time_ns(encoding, run.at);
	} while (run_before(&run, &rival));
	heap_replace_top(merge, run);
	return false;
}

static bool top_can_pass_whole(const struct merge *merge)
{
	const struct run *top = &merge->heap[0];
	struct run rival = heap_runner_up(merge);

	return !top->chunk->unsorted && top->time_ns >= merge->passed_ns &&
	       comes_before(top->chunk->newest_ns, top->arrival, &rival);
}

static ALWAYS_INLINE void retire_first(struct merge *merge, enum encoding encoding)
{
	const struct chunk *first = merge_first(merge);

	for (;;) {
		const struct chunk *chunk = merge->heap[0].chunk;

		if (LIKELY(merge->heap[0].at)) {
			if (!advance_top(merge, encoding))
				continue;
		} else if (top_can_pass_whole(merge)) {
			pass_whole(merge, chunk);
			merge->passed_ns = chunk->newest_ns;
		} else {
			split_top(merge);
			continue;
		}
		if (finish_top_run(merge) && chunk == first)
			return;
	}
}

void merge_retire_first(struct merge *merge)
{
	if (merge->inbox->encoding == PCAP_NANO) /* the default deserves its own loop */
		retire_first(merge, PCAP_NANO);
	else
		retire_first(merge, merge->inbox->encoding);
}
