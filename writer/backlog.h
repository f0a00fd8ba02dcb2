/*
 * The packets in a pipe that its reader has yet to read to their end. A packet counts as written
 * once it has been read, and as lost if it never is. For the thread that writes the pipe.
 */
#ifndef RCAP_WRITER_BACKLOG_H
#define RCAP_WRITER_BACKLOG_H

#include "writer/sink.h"

/* Starts zeroed. */
struct backlog {
	uint64_t *ends; /* offsets in the stream, in order; those from `first` on are unread */
	size_t first, count, capacity;
};

/* Notes the records that are about to be written at this offset. Returns 0 or -ENOMEM. */
int backlog_add(struct backlog *backlog, struct span span, enum encoding encoding, uint64_t offset);

/* Counts what ends within the bytes that the reader has taken. */
void backlog_note_read(struct backlog *backlog, uint64_t read_bytes, struct sink *sink);
/* Counts the rest as lost, and frees it. The next stream starts at offset 0. */
void backlog_give_up(struct backlog *backlog, struct sink *sink);

static inline bool backlog_is_empty(const struct backlog *backlog)
{
	return backlog->first == backlog->count;
}

#endif
