#include "format/pcap/parser.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/array.h"

/* A name that is too long is cut between two characters. */
static void name_for_recorder(struct link *link, const char *recorder)
{
	size_t bytes = strnlen(recorder, sizeof(link->name) - 1);

	while (bytes && ((uint8_t)recorder[bytes] & 0xc0) == 0x80)
		bytes--;
	*(char *)mempcpy(link->name, recorder, bytes) = '\0';
	link->snaplen = SNAPLEN_MAX;
}

struct file_link *reader_add_link(struct reader *reader, struct link *link, struct error *err)
{
	uint32_t snaplen =
		link->snaplen && link->snaplen < SNAPLEN_MAX ? link->snaplen : SNAPLEN_MAX;
	int index;

	if (reader->file_link_count == LINKS_MAX) {
		reader_damaged(reader, err, "more than %d interfaces", LINKS_MAX);
		return NULL;
	}
	link->snaplen = snaplen;
	link->swapped = reader->swapped;
	link->recording = reader->recording;
	if (reader->recorder)
		name_for_recorder(link, reader->recorder);
	/* Interfaces that one file describes alike must still stay apart in the table. */
	for (unsigned i = 0; !reader->recorder && i < reader->file_link_count; i++)
		link->twin += link_is_like(&reader->links->links[reader->file_links[i].link], link);
	index = link_table_add(reader->links, link, err);
	if (index < 0) {
		reader_damaged(reader, err, "more than %d different interfaces", LINKS_MAX);
		return NULL;
	}
	if (ARRAY_APPEND(reader->file_links, reader->file_link_count, reader->file_link_capacity,
			 (struct file_link){ (uint16_t)index, link->linktype, snaplen, 0, 0 }))
		return &reader->file_links[reader->file_link_count - 1];
	fail(err, ENOMEM, NULL, "%s", reader->input.name);
	return NULL;
}

int reader_damaged(const struct reader *reader, struct error *err, const char *fmt, ...)
{
	char what[128];
	va_list args;

	va_start(args, fmt);
	vsnprintf(what, sizeof(what), fmt, args);
	va_end(args);
	return fail(err, 0, NULL, "%s: %s, at byte %" PRIu64, reader->input.name, what,
		    input_offset(&reader->input));
}

int reader_too_long(const struct reader *reader, uint32_t caplen, struct error *err)
{
	return reader_damaged(reader, err,
			      "invalid packet capture length %u, bigger than maximum of %d", caplen,
			      SNAPLEN_MAX);
}
