#include "writer/span.h"

struct span span_take(struct span *span, enum encoding encoding, struct span_limit limit)
{
	struct span front = *span;

	/* Usually all of it fits, and no record is read. */
	if (span->packets > limit.packets || span->bytes > limit.bytes ||
	    span->newest_ns >= limit.before_ns) {
		front.bytes = front.packets = front.newest_ns = 0;
		while (front.packets < MIN(span->packets, limit.packets)) {
			const uint8_t *record = front.data + front.bytes;
			uint64_t time_ns = record_time_ns(encoding, record);
			size_t size = record_size(encoding, record);

			if (front.bytes + size > limit.bytes || time_ns >= limit.before_ns)
				break;
			front.bytes += size;
			front.packets++;
			front.newest_ns = MAX(front.newest_ns, time_ns);
		}
	}
	span->data += front.bytes;
	span->bytes -= front.bytes;
	span->packets -= front.packets;
	if (span->headroom)
		span->headroom += front.bytes;
	return front;
}
