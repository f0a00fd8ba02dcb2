#include "writer/file/backlog.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/array.h"

/* Moving the unread ends to the front is rare, since half of the array is then left free. */
static bool make_room(struct backlog *backlog, size_t more)
{
	size_t unread = backlog_packets(backlog);

	if (backlog->count + more <= backlog->capacity)
		return true;
	if (backlog->first)
		memmove(backlog->ends, backlog->ends + backlog->first,
			unread * sizeof(*backlog->ends));
	backlog->first = 0;
	backlog->count = unread;
	return ARRAY_RESERVE(backlog->ends, backlog->capacity, 2 * (unread + more));
}

int backlog_add(struct backlog *backlog, struct span span, enum encoding encoding, uint64_t offset)
{
	if (!make_room(backlog, span.packets))
		return -ENOMEM;
	for (size_t at = 0; at < span.bytes;) {
		at += record_size(encoding, span.data + at);
		backlog->ends[backlog->count++] = offset + at;
	}
	return 0;
}

int backlog_add_piece(struct backlog *backlog, uint64_t packets, uint64_t end_offset)
{
	if (!make_room(backlog, packets))
		return -ENOMEM;
	while (packets--)
		backlog->ends[backlog->count++] = end_offset;
	return 0;
}

uint64_t backlog_update(struct backlog *backlog, int fd, uint64_t written_bytes)
{
	size_t before = backlog->first;
	int unread;

	if (!backlog_packets(backlog) || ioctl(fd, FIONREAD, &unread))
		return 0;
	backlog->unread_bytes = MIN((uint64_t)unread, written_bytes);
	while (backlog_packets(backlog) &&
	       backlog->ends[backlog->first] <= written_bytes - backlog->unread_bytes)
		backlog->first++;
	backlog->read_packets += backlog->first - before;
	return backlog->first - before;
}

void backlog_clear(struct backlog *backlog)
{
	free(backlog->ends);
	*backlog = (struct backlog){ 0 };
}
