/*
 * Puts sealed chunks' records in time order; ties keep their order of arrival. Every ascending run
 * of every chunk is an entry in one heap, so disorder inside a queue and between queues is the same
 * problem. A chunk that overlaps no other is passed on whole, without being read. For one thread.
 */
#ifndef RCAP_WRITER_MERGE_H
#define RCAP_WRITER_MERGE_H

#include "writer/lane.h"

/* Where ordered records go. */
struct merge_target {
	/* `whole` is the chunk that the span is all of, or NULL. */
	void (*write)(void *context, struct span *span, const struct chunk *whole);
	/* Where in its file the next span will land. A wrong answer costs only a copy. */
	uint64_t (*file_offset)(void *context);
	void *context;
};

struct merge {
	struct inbox *inbox;
	struct merge_target target;
	TAILQ_HEAD(chunk_list, chunk) held; /* by newest_ns */
	size_t held_bytes;
	struct run *heap;
	size_t heap_count, heap_capacity;
	uint64_t chunks_added;
	struct chunk *staging; /* what has been merged and not yet written */
	struct stream_tail staging_tail;
	uint64_t passed_ns;  /* the latest stamp passed on */
	struct counter late; /* records passed on after a later one */
};

void merge_init(struct merge *merge, struct inbox *inbox, struct merge_target target);
/* It must hold nothing. */
void merge_destroy(struct merge *merge);

/* Takes over the chunk, and recycles it when done. */
void merge_add(struct merge *merge, struct chunk *chunk, uint64_t now_ns);

/* The held chunk that ends first, or NULL. */
static inline const struct chunk *merge_first(const struct merge *merge)
{
	return TAILQ_FIRST(&merge->held);
}

/* Passes on all of merge_first(), and the records of other chunks that belong among its own. */
void merge_retire_first(struct merge *merge);
/* Passes on the records from before this time, and keeps the rest of their chunks. */
void merge_pass_before(struct merge *merge, uint64_t before_ns);
/* Drops them instead, and returns how many. */
uint64_t merge_drop_before(struct merge *merge, uint64_t before_ns);
/* Flushes, and starts the order afresh: no record is late for following those passed so far. */
void merge_restart(struct merge *merge);
/* Writes what has been passed on and is still gathered. */
void merge_flush(struct merge *merge);

#endif
