/*
 * The layout of a chunk's buffer:
 *
 *  | headroom | records ... | RECORD_SLACK | struct chunk |
 *
 * Only a buffer that is large enough for a direct write has headroom. The writer puts the file's
 * last partial block there, in front of the records, so that one write starts on a block boundary.
 */
#include "writer/chunk.h"

enum {
	TAIL_BYTES = RECORD_SLACK + ROUND_UP(sizeof(struct chunk), CACHE_LINE),
	/* One block to reach the offset, and one that lets the disk code move the records. */
	HEADROOM_MAX = 2 * DISK_BLOCK,
};

struct chunk *chunk_new(struct pool *pool, size_t wanted_bytes, size_t record_bytes,
			uint64_t file_offset)
{
	size_t least = pool_buffer_size(HEADROOM_MAX + record_bytes + TAIL_BYTES);
	size_t bytes = pool_buffer_size(wanted_bytes);
	uint8_t *buffer = pool_take(pool, &bytes, least), *start = buffer;
	struct chunk *chunk;

	if (!buffer)
		return NULL;
	if (bytes > DIRECT_WRITE_MIN)
		start += DISK_BLOCK + file_offset % DISK_BLOCK;
	chunk = (struct chunk *)(buffer + bytes - TAIL_BYTES + RECORD_SLACK);
	*chunk = (struct chunk){
		.buffer = buffer,
		.buffer_bytes = bytes,
		.start = start,
		.end = start,
		.limit = buffer + bytes - TAIL_BYTES,
	};
	return chunk;
}

void chunk_free(struct pool *pool, struct chunk *chunk)
{
	pool_give(pool, chunk->buffer, chunk->buffer_bytes);
}

struct span chunk_span(const struct chunk *chunk)
{
	return (struct span){
		.data = chunk->start,
		.bytes = (size_t)(chunk->end - chunk->start),
		.headroom = (size_t)(chunk->start - chunk->buffer),
		.packets = chunk->packets,
		.newest_ns = chunk->newest_ns,
	};
}
