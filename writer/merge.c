/*
 * A k-way merge on a binary min-heap of runs, ordered by the stamp of each run's next record.
 *
 * A new chunk enters the heap unread, as one entry under its oldest stamp. When it reaches the top,
 * one of three things happens:
 *
 *  - It is sorted, and ends before the next entry begins. It goes to the sink whole, with no
 *    copy. This is the usual case with one queue.
 *  - Otherwise it is split into its ascending runs. Runs that overlap leave the heap together, and
 *    tournament.h copies their records into the staging chunk.
 *  - A record that the tournament cannot take, because it is late or ties with a run left in the
 *    heap, is passed on by itself.
 *
 * Running out of memory can cost order, which is counted as `late`, but never a packet.
 */
#include "writer/merge.h"

#include <stdlib.h>

#include "base/array.h"
#include "writer/tournament.h"

/* A stamp this far back is a clock that was set, and time order starts afresh from it. */
#define CLOCK_STEP_NS (10 * NS_PER_S)

struct run {
	uint64_t time_ns; /* of its next record */
	uint64_t last_ns; /* of its last; 0 if it is not ascending after all */
	uint64_t arrival; /* breaks ties: the chunk's number, then the run's offset in it */
	uint8_t *at;	  /* NULL for a chunk that has not been split into runs */
	uint8_t *end;
	struct chunk *chunk;
};

enum { RUN_OFFSET_BITS = 22 };
_Static_assert(POOL_BUFFER_MAX <= 1 << RUN_OFFSET_BITS, "an offset in a chunk fits the bits");

static bool comes_before(uint64_t time_ns, uint64_t arrival, const struct run *other)
{
	return time_ns < other->time_ns || (time_ns == other->time_ns && arrival < other->arrival);
}

static bool run_before(const struct run *run, const struct run *other)
{
	return comes_before(run->time_ns, run->arrival, other);
}

static bool heap_push(struct merge *merge, struct run run)
{
	size_t at = merge->heap_count;

	if (at == merge->heap_capacity && !ARRAY_RESERVE(merge->heap, merge->heap_capacity, at + 1))
		return false;
	for (; at && run_before(&run, &merge->heap[(at - 1) / 2]); at = (at - 1) / 2)
		merge->heap[at] = merge->heap[(at - 1) / 2];
	merge->heap[at] = run;
	merge->heap_count++;
	return true;
}

/* Sifts `run` down from the root. */
static void heap_replace_top(struct merge *merge, struct run run)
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

static struct run heap_pop(struct merge *merge)
{
	struct run top = merge->heap[0];

	merge->heap_count--;
	heap_replace_top(merge, merge->heap[merge->heap_count]);
	return top;
}

/* The entry that would be on top after a pop, or one that comes after all others. */
static struct run heap_runner_up(const struct merge *merge)
{
	const struct run *heap = merge->heap;

	if (merge->heap_count < 2)
		return (struct run){ .time_ns = TIME_NEVER, .arrival = UINT64_MAX };
	return heap[merge->heap_count > 2 && run_before(&heap[2], &heap[1]) ? 2 : 1];
}

/* The run has left the heap for good. With a chunk's last run, the chunk is recycled. */
static void finish_run(struct merge *merge, struct chunk *chunk)
{
	if (--chunk->runs)
		return;
	TAILQ_REMOVE(&merge->held, chunk, held);
	merge->held_bytes -= chunk->buffer_bytes;
	inbox_recycle(merge->inbox, chunk);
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
	stream_close(&merge->staging_tail, merge->staging->end);
	span = chunk_span(merge->staging);
	span.newest_ns = MAX(span.newest_ns, merge->passed_ns);
	merge->target.write(merge->target.context, &span, NULL);
	chunk_free(merge->inbox->pool, merge->staging);
	merge->staging = NULL;
}

void merge_restart(struct merge *merge)
{
	merge_flush(merge);
	merge->passed_ns = 0;
}

/* What is staged is older, so it is written first. */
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
	struct run run = { .arrival = merge->chunks_added++ << RUN_OFFSET_BITS, .chunk = chunk };

	/* From here on the bounds are compared with stamps as the records hold them. */
	chunk->oldest_ns -= chunk->oldest_ns % tick_ns;
	chunk->newest_ns -= chunk->newest_ns % tick_ns;
	chunk->arrival_ns = now_ns;
	chunk->runs = 1;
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

/* Ends the run where its times first go back. */
static void find_run_end(enum encoding encoding, struct run *run)
{
	run->last_ns = 0;
	for (run->end = run->at; run->end < run->chunk->end;
	     run->end += record_size(encoding, run->end)) {
		uint64_t time_ns = record_time_ns(encoding, run->end);

		if (time_ns < run->last_ns)
			break;
		run->last_ns = time_ns;
	}
}

/* Replaces the unsplit chunk at the top of the heap by its runs. */
static void split_top(struct merge *merge)
{
	enum encoding encoding = merge->inbox->encoding;
	struct run run = merge->heap[0];
	struct chunk *chunk = run.chunk;
	uint64_t arrival = run.arrival;

	run.end = chunk->end;
	run.last_ns = chunk->newest_ns;
	/* The top entry stays on top meanwhile: no run of its chunk comes before it. */
	for (run.at = chunk->start;; run.at = run.end, chunk->runs++) {
		if (chunk->unsorted)
			find_run_end(encoding, &run);
		run.time_ns = record_time_ns(encoding, run.at);
		run.arrival = arrival + (uint64_t)(run.at - chunk->start);
		if (run.end == chunk->end || !heap_push(merge, run))
			break;
	}
	/* If the heap could not grow, the rest of the chunk stays one run, which is not sorted. */
	if (run.end < chunk->end)
		run.last_ns = 0;
	run.end = chunk->end;
	heap_replace_top(merge, run);
}

/* Puts back a run that was popped and has advanced. The push cannot fail, as its slot is free. */
static void return_run(struct merge *merge, struct run run)
{
	if (run.at == run.end) {
		finish_run(merge, run.chunk);
		return;
	}
	run.time_ns = record_time_ns(merge->inbox->encoding, run.at);
	heap_push(merge, run);
}

/* After a step of the clock, only the first record counts as late. */
static void note_late(struct merge *merge, uint64_t time_ns)
{
	counter_add(&merge->late, 1);
	if (merge->passed_ns - time_ns > CLOCK_STEP_NS) {
		merge_flush(merge);
		merge->passed_ns = time_ns;
	}
}

/* Whether the staging chunk, renewed if need be, has room for a record. */
static bool make_room(struct merge *merge, uint32_t size)
{
	if (merge->staging && size <= (size_t)(merge->staging->limit - merge->staging->end))
		return true;
	merge_flush(merge);
	merge->staging = chunk_new(merge->inbox->pool, merge->held_bytes, size,
				   merge->target.file_offset(merge->target.context));
	return merge->staging;
}

/* The slow path. It also takes late records, and writes straight from the run with no buffer. */
static void pass_one_record(struct merge *merge)
{
	struct run run = heap_pop(merge);
	uint32_t size = record_size(merge->inbox->encoding, run.at);

	if (run.time_ns < merge->passed_ns)
		note_late(merge, run.time_ns);
	else
		merge->passed_ns = run.time_ns;
	if (make_room(merge, size)) {
		struct stream_window window;
		struct streamer stream =
			stream_resume(&window, &merge->staging_tail, merge->staging->end);

		record_stream_data(&stream, run.at, size);
		stream_suspend(&stream, &merge->staging_tail);
		merge->staging->end += size;
		merge->staging->packets++;
	} else {
		merge->target.write(merge->target.context,
				    &(struct span){ run.at, size, 0, 1, merge->passed_ns }, NULL);
	}
	run.at += size;
	return_run(merge, run);
}

/* Pops the runs that begin before any of them ends, in order of arrival. Returns how many. */
static unsigned pop_overlapping(struct merge *merge, struct run runs[TOURNAMENT_RUNS_MAX])
{
	uint64_t first_end_ns = TIME_NEVER;
	unsigned count = 0;

	while (count < TOURNAMENT_RUNS_MAX && merge->heap_count && merge->heap[0].at &&
	       merge->heap[0].time_ns <= MIN(first_end_ns, merge->heap[0].last_ns)) {
		struct run run = heap_pop(merge);
		unsigned at = count++;

		for (; at && runs[at - 1].arrival > run.arrival; at--)
			runs[at] = runs[at - 1];
		runs[at] = run;
		first_end_ns = MIN(first_end_ns, run.last_ns);
	}
	return count;
}

/* The fast path. Returns false if it could pass nothing. */
static bool pass_many_records(struct merge *merge, uint64_t before_ns)
{
	struct tournament tournament = { .encoding = merge->inbox->encoding,
					 .tail = &merge->staging_tail };
	struct run runs[TOURNAMENT_RUNS_MAX];

	tournament.from_ns = merge->heap[0].time_ns;
	if (tournament.from_ns < merge->passed_ns ||
	    !make_room(merge, record_size(tournament.encoding, merge->heap[0].at)))
		return false;
	tournament.count = pop_overlapping(merge, runs);
	tournament.before_ns =
		merge->heap_count ? MIN(merge->heap[0].time_ns, before_ns) : before_ns;
	tournament.to = merge->staging->end;
	tournament.limit = merge->staging->limit;
	for (unsigned i = 0; i < tournament.count; i++) {
		tournament.at[i] = runs[i].at;
		tournament.end[i] = runs[i].end;
	}
	tournament_play(&tournament);
	merge->staging->end = tournament.to;
	merge->staging->packets += tournament.packets;
	merge->passed_ns = tournament.last_ns;
	for (unsigned i = 0; i < tournament.count; i++) {
		runs[i].at = tournament.at[i];
		return_run(merge, runs[i]);
	}
	return tournament.packets;
}

static bool top_can_pass_whole(const struct merge *merge)
{
	const struct run *top = &merge->heap[0];
	struct run rival = heap_runner_up(merge);

	return !top->chunk->unsorted && top->time_ns >= merge->passed_ns &&
	       comes_before(top->chunk->newest_ns, top->arrival, &rival);
}

/* Passes on, or prepares to, what is at the top of the heap. That is from before this time. */
static void pass_top(struct merge *merge, uint64_t before_ns)
{
	struct chunk *chunk = merge->heap[0].chunk;

	if (merge->heap[0].at) {
		if (!pass_many_records(merge, before_ns))
			pass_one_record(merge);
	} else if (chunk->newest_ns < before_ns && top_can_pass_whole(merge)) {
		pass_whole(merge, chunk);
		merge->passed_ns = chunk->newest_ns;
		finish_run(merge, heap_pop(merge).chunk);
	} else {
		split_top(merge);
	}
}

void merge_retire_first(struct merge *merge)
{
	for (const struct chunk *first = merge_first(merge); merge_first(merge) == first;)
		pass_top(merge, TIME_NEVER);
}

void merge_pass_before(struct merge *merge, uint64_t before_ns)
{
	while (merge->heap_count && merge->heap[0].time_ns < before_ns)
		pass_top(merge, before_ns);
}

uint64_t merge_drop_before(struct merge *merge, uint64_t before_ns)
{
	enum encoding encoding = merge->inbox->encoding;
	uint64_t packets = 0;

	while (merge->heap_count && merge->heap[0].time_ns < before_ns) {
		struct run run;

		if (!merge->heap[0].at) {
			split_top(merge);
			continue;
		}
		run = heap_pop(merge);
		for (; run.at < run.end && record_time_ns(encoding, run.at) < before_ns; packets++)
			run.at += record_size(encoding, run.at);
		return_run(merge, run);
	}
	return packets;
}
