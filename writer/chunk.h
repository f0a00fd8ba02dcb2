/* A pool buffer that holds records. One thread owns it at a time: a worker, then a writer. */
#ifndef RCAP_WRITER_CHUNK_H
#define RCAP_WRITER_CHUNK_H

#include <sys/queue.h>

#include "base/pool.h"
#include "writer/span.h"

/* It lives at the end of its own buffer. */
struct chunk {
	uint8_t *buffer;
	size_t buffer_bytes;
	uint8_t *start, *end; /* the records */
	uint8_t *limit;	      /* no record may end past this */
	uint64_t packets;
	uint64_t oldest_ns, newest_ns;
	bool unsorted;

	struct lane *lane;    /* that filled it */
	uint64_t lane_offset; /* the bytes that the lane had filled before */
	struct chunk *next;   /* in a writer's inbox */

	/* The merge's. */
	TAILQ_ENTRY(chunk) held;
	uint64_t arrival_ns;
	unsigned runs;
};

/*
 * An empty chunk of about wanted_bytes with room for a record of record_bytes, or NULL. A large one
 * starts its records where an address equals file_offset modulo DISK_BLOCK, so that O_DIRECT can
 * write them from where they are.
 */
struct chunk *chunk_new(struct pool *pool, size_t wanted_bytes, size_t record_bytes,
			uint64_t file_offset);
void chunk_free(struct pool *pool, struct chunk *chunk);

struct span chunk_span(const struct chunk *chunk);

#endif
