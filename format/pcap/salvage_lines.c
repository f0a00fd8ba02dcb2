/* Salvage of a flow file. Each line says whether it is sound, so no chain of them is needed. */
#include "format/flow/line.h"
#include "format/pcap/salvage_walk.h"

static bool is_printable(const uint8_t *at, size_t bytes)
{
	while (bytes && at[bytes - 1] >= ' ' && at[bytes - 1] <= '~')
		bytes--;
	return !bytes;
}

ssize_t walk_measure_line(const uint8_t *at, size_t bytes)
{
	const uint8_t *newline = memchr(at, '\n', MIN(bytes, FLOW_LINE_MAX));
	struct flow_record record;

	if (!newline)
		return bytes < FLOW_LINE_MAX && is_printable(at, bytes) ? ITEM_CUT_SHORT
									: ITEM_INVALID;
	return is_printable(at, (size_t)(newline - at)) &&
			       flow_line_read((const char *)at, (const char *)newline, &record)
		       ? newline + 1 - at
		       : ITEM_INVALID;
}

void walk_count_line(struct walk *walk, const uint8_t *line, size_t bytes)
{
	struct salvage *found = &walk->found;
	struct flow_record record;

	flow_line_read((const char *)line, (const char *)line + bytes - 1, &record);
	found->first_ns = found->packets ? MIN(found->first_ns, record.first_ns) : record.first_ns;
	found->last_ns = MAX(found->last_ns, record.last_ns);
	found->packets += flow_record_packets(&record);
}

void walk_plain_lines(struct walk *walk)
{
	const uint8_t *at;
	size_t bytes;

	for (uint64_t offset = 0; at = window_look(walk->window, offset, &bytes), bytes;) {
		ssize_t size = walk_measure_line(at, bytes);
		const uint8_t *next;

		if (size == ITEM_CUT_SHORT)
			return; /* a torn line */
		if (size == ITEM_INVALID) {
			next = memchr(at + 1, *FLOW_LINE_START, bytes - 1);
			size = next ? next - at : (ssize_t)bytes;
			walk_note_hole(walk, offset, offset + (size_t)size);
		} else {
			walk_take(walk, at, (size_t)size);
		}
		offset += (size_t)size;
		if (!walk->found.hole_count)
			walk->found.whole_bytes = offset;
	}
}
