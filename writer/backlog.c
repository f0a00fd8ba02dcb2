#include "writer/backlog.h"

#include <errno.h>
#include <stdlib.h>

static int make_room(struct backlog *backlog, size_t more)
{
	size_t unread = backlog->count - backlog->first, capacity = 2 * (unread + more);
	uint64_t *ends;

	if (backlog->first)
		memmove(backlog->ends, backlog->ends + backlog->first, unread * sizeof(*ends));
	backlog->first = 0;
	backlog->count = unread;
	if (capacity <= backlog->capacity)
		return 0;
	ends = reallocarray(backlog->ends, capacity, sizeof(*ends));
	if (!ends)
		return -ENOMEM;
	backlog->ends = ends;
	backlog->capacity = capacity;
	return 0;
}

int backlog_add(struct backlog *backlog, struct span span, enum encoding encoding, uint64_t offset)
{
	if (backlog->count + span.packets > backlog->capacity && make_room(backlog, span.packets))
		return -ENOMEM;
	for (size_t at = 0; at < span.bytes;) {
		at += record_size(encoding, span.data + at);
		backlog->ends[backlog->count++] = offset + at;
	}
	return 0;
}

void backlog_note_read(struct backlog *backlog, uint64_t read_bytes, struct sink *sink)
{
	size_t before = backlog->first;

	while (backlog->first < backlog->count && backlog->ends[backlog->first] <= read_bytes)
		backlog->first++;
	counter_add(&sink->written, backlog->first - before);
}

void backlog_give_up(struct backlog *backlog, struct sink *sink)
{
	counter_add(&sink->lost, backlog->count - backlog->first);
	free(backlog->ends);
	*backlog = (struct backlog){ 0 };
}
