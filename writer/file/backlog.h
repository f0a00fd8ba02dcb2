/* The packets in a pipe that its reader has yet to read to their end. For the pipe's writer. */
#ifndef RCAP_WRITER_FILE_BACKLOG_H
#define RCAP_WRITER_FILE_BACKLOG_H

#include "writer/span.h"

/* Starts zeroed. */
struct backlog {
	uint64_t *ends; /* offsets in the stream, in order; those from `first` on are unread */
	size_t first, count, capacity;
	uint64_t read_packets, unread_bytes; /* as of the last update */
};

/* These note packets that are about to be written, and return 0 or -ENOMEM. */
int backlog_add(struct backlog *backlog, struct span span, enum encoding encoding, uint64_t offset);
/* For packets that can be read only together, as those of a compressed block. */
int backlog_add_piece(struct backlog *backlog, uint64_t packets, uint64_t end_offset);

/*
 * Asks the pipe, which keeps its bytes while the writer's end is open, even with no reader. Returns
 * how many more packets have been read.
 */
uint64_t backlog_update(struct backlog *backlog, int fd, uint64_t written_bytes);

static inline uint64_t backlog_packets(const struct backlog *backlog)
{
	return backlog->count - backlog->first;
}

/* Leaves it ready for a new stream. */
void backlog_clear(struct backlog *backlog);

#endif
