#include "writer/flow/lines.h"

#include "format/flow/line.h"

static const char *newline_of(const char *line)
{
	return rawmemchr(line, '\n');
}

size_t lines_first_bytes(const struct span *span)
{
	const char *line = (const char *)span->data;

	return (size_t)(newline_of(line) + 1 - line);
}

uint64_t lines_first_ns(const struct span *span)
{
	return flow_line_first_ns((const char *)span->data);
}

uint64_t lines_oldest_ns(const struct span *span)
{
	const char *line = (const char *)span->data, *end = line + span->bytes;
	uint64_t oldest_ns = TIME_NEVER;

	for (; line < end; line = newline_of(line) + 1) {
		uint64_t first_ns = flow_line_first_ns(line);

		oldest_ns = MIN(oldest_ns, first_ns);
	}
	return oldest_ns;
}

struct span lines_take(struct span *span, struct span_limit limit)
{
	struct span front = *span;

	if (span->bytes > limit.bytes || span->newest_ns >= limit.before_ns) {
		front.bytes = front.packets = front.newest_ns = 0;
		while (front.bytes < span->bytes) {
			const char *line = (const char *)front.data + front.bytes;
			const char *newline = newline_of(line);
			size_t size = (size_t)(newline + 1 - line);
			struct flow_record record;

			flow_line_read(line, newline, &record);
			if (front.bytes + size > limit.bytes || record.first_ns >= limit.before_ns)
				break;
			front.bytes += size;
			front.packets += flow_record_packets(&record);
			front.newest_ns = MAX(front.newest_ns, record.last_ns);
		}
	}
	span->data += front.bytes;
	span->bytes -= front.bytes;
	span->packets -= front.packets;
	return front;
}
