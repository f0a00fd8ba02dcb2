/*
 * Appends bytes to a descriptor: large spans with O_DIRECT from where they lie, and everything
 * else, or everything where the target refuses O_DIRECT, through the page cache. For one thread.
 */
#ifndef RCAP_WRITER_FILE_DISK_H
#define RCAP_WRITER_FILE_DISK_H

#include "writer/sink.h"

struct disk {
	int fd;
	bool regular, pipe;
	bool ours; /* we started it empty, and nobody else moves its offset */
	bool may_be_direct, is_direct;
	uint64_t origin; /* where a file that is not ours stood */
	uint64_t size;	 /* bytes accepted */
	uint64_t stored; /* bytes in the file; less than size by at most the last partial block */
	uint64_t cached; /* bytes given to the page cache since its last writeback began */
	uint64_t cached_from; /* where the first of them lies */
	struct sink *sink;    /* whose progress this is, and which may be abandoned */
	uint8_t last_block[DISK_BLOCK];
};

/* Borrows the descriptor. With `ours`, a regular file is emptied. All return 0 or -errno. */
int disk_start(struct disk *disk, int fd, bool ours, struct sink *sink);

/* May move the span's bytes within its headroom. -EINTR: the sink was abandoned. */
int disk_write(struct disk *disk, struct span *span);
/* Stores the last partial block, if a direct write left one over. */
int disk_flush(struct disk *disk);
/* Replaces bytes of a file that is ours, and takes nothing more. */
int disk_amend(struct disk *disk, uint64_t offset, const void *data, size_t bytes);
/*
 * For a file that is ours: writes the span through the page cache, and with it the bytes that
 * follow it in memory, which stay until the next write replaces them.
 */
int disk_write_ahead(struct disk *disk, const struct span *span, size_t ahead_bytes);
/* Has the kernel start to write out the page cache, and sets `cached` to 0. */
int disk_start_writeback(struct disk *disk);
/* Waits for the writeback of the first `bytes`, and gives any error that the file has met. */
int disk_await_writeback(const struct disk *disk, uint64_t bytes);
/* Writes out the page cache and waits. Neither metadata nor the device's own cache is flushed. */
int disk_write_back(struct disk *disk);
/* After a failure: drops everything past a size of at most `stored`, where the target allows. */
int disk_cut(struct disk *disk, uint64_t size);

/* Turns 0 or -errno from a write into a sink's state. With SINK_FAILED, err is filled in. */
enum sink_state disk_judge(int result, const char *name, struct error *err);

bool disk_may_go_direct(const struct disk *disk, const struct span *span);
/* Whether a direct write now would leave some of the `cached` bytes behind in the page cache. */
bool disk_would_overtake(const struct disk *disk);
/* Whether the target is a pipe that nobody has open for reading. */
bool disk_lacks_reader(const struct disk *disk);
bool disk_was_deleted(const struct disk *disk);

#endif
