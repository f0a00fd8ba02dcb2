/*
 * Each point has a list of blocks of records, of which the last is being filled. The points that
 * have packets left are in a min-heap by the time of their next.
 */
#include "decode/rdma/points/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/guard/guard.h"

#define BLOCK_BYTES (64 * KIB)

struct spool_block {
	uint8_t *data; /* NULL if it is in the file */
	uint64_t offset;
	size_t bytes, capacity;
};

struct spool_series {
	struct spool_block *blocks;
	size_t count, capacity;

	size_t next_block;
	const uint8_t *at, *end;
	uint64_t time_ns; /* of the record at `at` */
	uint8_t *buffer;  /* for a block from the file */
	size_t buffer_capacity;
};

struct spool {
	int fd;
	uint64_t file_bytes, memory_bytes;
	const struct point_clock *clocks;
	struct spool_series **heap;
	unsigned heap_count, points;
	bool has_lent;
	struct spool_series series[];
};

struct spool *spool_new(unsigned points)
{
	struct spool *spool = calloc(1, sizeof(*spool) + points * sizeof(*spool->series));

	if (!spool || !(spool->heap = calloc(points, sizeof(struct spool_series *)))) {
		free(spool);
		return NULL;
	}
	spool->fd = -1;
	spool->points = points;
	return spool;
}

void spool_free(struct spool *spool)
{
	if (!spool)
		return;
	for (struct spool_series *series = spool->series; series < spool->series + spool->points;
	     series++) {
		for (size_t i = 0; i < series->count; i++)
			free(series->blocks[i].data);
		free(series->blocks);
		free(series->buffer);
	}
	if (spool->fd >= 0)
		close(spool->fd);
	free(spool->heap);
	free(spool);
}

static size_t record_bytes(const struct point_packet *record)
{
	return sizeof(*record) + ROUND_UP(record->packet.caplen, sizeof(uint64_t));
}

static int move_to_file(struct spool *spool, struct spool_block *block, struct error *err)
{
	static const char remedy[] = "set TMPDIR to a directory with room for the packets' headers";
	const char *directory = secure_getenv("TMPDIR");

	if (!directory || !*directory)
		directory = "/var/tmp"; /* /tmp is often in memory */
	if (spool->fd < 0 && (spool->fd = guard_open_temporary(directory)) < 0)
		return fail(err, errno, remedy, "cannot make a temporary file in %s", directory);
	for (size_t done = 0; done < block->bytes;) {
		ssize_t written = write(spool->fd, block->data + done, block->bytes - done);

		if (written < 0)
			return fail(err, errno, remedy, "cannot write a temporary file in %s",
				    directory);
		done += (size_t)written;
	}
	block->offset = spool->file_bytes;
	spool->file_bytes += block->bytes;
	spool->memory_bytes -= block->capacity;
	free(block->data);
	block->data = NULL;
	return 0;
}

static struct spool_block *block_with_room(struct spool *spool, struct spool_series *series,
					   size_t bytes, struct error *err)
{
	struct spool_block *last = series->count ? &series->blocks[series->count - 1] : NULL;
	struct spool_block added = { .capacity = MAX(bytes, BLOCK_BYTES) };

	if (last && last->data && last->bytes + bytes <= last->capacity)
		return last;
	if (last && last->data && spool->memory_bytes >= SPOOL_MEMORY_BYTES &&
	    move_to_file(spool, last, err))
		return NULL;
	if (!(added.data = malloc(added.capacity + PACKET_SLACK)) ||
	    !ARRAY_APPEND(series->blocks, series->count, series->capacity, added)) {
		free(added.data);
		fail(err, ENOMEM, NULL, "cannot hold the packets of several capture points");
		return NULL;
	}
	spool->memory_bytes += added.capacity;
	return &series->blocks[series->count - 1];
}

int spool_add(struct spool *spool, const struct point_packet *packet, struct error *err)
{
	size_t bytes = record_bytes(packet);
	struct spool_block *block =
		block_with_room(spool, &spool->series[packet->point], bytes, err);

	if (!block)
		return -1;
	memcpy(block->data + block->bytes, packet, sizeof(*packet));
	memcpy(block->data + block->bytes + sizeof(*packet), packet->packet.data,
	       packet->packet.caplen);
	block->bytes += bytes;
	return 0;
}

static int open_next_block(const struct spool *spool, struct spool_series *series,
			   struct error *err)
{
	const struct spool_block *block = &series->blocks[series->next_block++];

	if (!block->data &&
	    (!ARRAY_RESERVE(series->buffer, series->buffer_capacity, block->bytes + PACKET_SLACK) ||
	     pread(spool->fd, series->buffer, block->bytes, (off_t)block->offset) !=
		     (ssize_t)block->bytes))
		return fail(err, errno, NULL, "cannot read the packets back from a temporary file");
	series->at = block->data ?: series->buffer;
	series->end = series->at + block->bytes;
	return 0;
}

static const struct point_packet *next_record(const struct spool_series *series)
{
	return (const void *)series->at;
}

/* Finds the time of its next record. 1, or 0 if it has none, or -1. */
static int look_ahead(const struct spool *spool, struct spool_series *series, struct error *err)
{
	if (series->at == series->end) {
		if (series->next_block == series->count)
			return 0;
		if (open_next_block(spool, series, err))
			return -1;
	}
	series->time_ns = point_clock_correct(&spool->clocks[series - spool->series],
					      next_record(series)->packet.time_ns);
	return 1;
}

static bool series_before(const struct spool_series *a, const struct spool_series *b)
{
	return a->time_ns < b->time_ns || (a->time_ns == b->time_ns && a < b);
}

static void sift_series_down(struct spool *spool, unsigned at)
{
	struct spool_series **heap = spool->heap, *series = heap[at];

	for (unsigned child; (child = 2 * at + 1) < spool->heap_count; at = child) {
		if (child + 1 < spool->heap_count && series_before(heap[child + 1], heap[child]))
			child++;
		if (!series_before(heap[child], series))
			break;
		heap[at] = heap[child];
	}
	heap[at] = series;
}

int spool_rewind(struct spool *spool, const struct point_clock *clocks, struct error *err)
{
	spool->clocks = clocks;
	spool->heap_count = 0;
	spool->has_lent = false;
	for (unsigned i = 0; i < spool->points; i++) {
		struct spool_series *series = &spool->series[i];
		int found;

		series->next_block = 0;
		series->at = series->end = NULL;
		if ((found = look_ahead(spool, series, err)) < 0)
			return -1;
		if (found)
			spool->heap[spool->heap_count++] = series;
	}
	for (unsigned i = spool->heap_count / 2; i--;)
		sift_series_down(spool, i);
	return 0;
}

int spool_next(struct spool *spool, struct point_packet *packet, struct error *err)
{
	struct spool_series *series = spool->heap[0];

	if (spool->has_lent) {
		int found = look_ahead(spool, series, err);

		if (found < 0)
			return -1;
		if (!found)
			spool->heap[0] = spool->heap[--spool->heap_count];
		sift_series_down(spool, 0);
		series = spool->heap[0];
	}
	spool->has_lent = spool->heap_count;
	if (!spool->heap_count)
		return 0;
	*packet = *next_record(series);
	packet->packet.data = series->at + sizeof(*packet);
	packet->packet.time_ns = series->time_ns;
	packet->point = spool->clocks[packet->point].part_of;
	series->at += record_bytes(packet);
	return 1;
}
