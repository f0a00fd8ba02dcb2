#include "format/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "format/host_order.h"
#include "format/parser.h"
#include "format/pcapng.h"

struct file_link *reader_add_link(struct reader *reader, struct link *link, struct error *err)
{
	struct file_link *links;
	int index;

	if (reader->file_link_count == LINKS_MAX) {
		reader_damaged(reader, err, "more than %d interfaces", LINKS_MAX);
		return NULL;
	}
	if (!link->snaplen || link->snaplen > SNAPLEN_MAX)
		link->snaplen = SNAPLEN_MAX;
	link->swapped = reader->swapped;
	for (unsigned i = 0; i < reader->file_link_count; i++)
		link->twin += link_is_like(&reader->links->links[reader->file_links[i].link], link);
	index = link_table_add(reader->links, link, err);
	if (index < 0)
		return NULL;
	links = realloc(reader->file_links, (reader->file_link_count + 1) * sizeof(*links));
	if (!links) {
		fail(err, errno, NULL, "%s", reader->input.name);
		return NULL;
	}
	reader->file_links = links;
	links += reader->file_link_count++;
	*links = (struct file_link){ (uint16_t)index, link->linktype, link->snaplen, 0, 0 };
	return links;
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

/* Stands in for the parser until the window shows which format this is. */
static int parse_magic(struct reader *reader, struct batch *batch, unsigned most, struct error *err)
{
	if (input_bytes(&reader->input) < sizeof(uint32_t))
		return 0;
	if (load32(reader->input.at) == PCAPNG_SECTION)
		reader->parse = pcapng_parse;
	else if (pcap_has_magic(reader->input.at))
		reader->parse = pcap_parse;
	else
		return fail(err, 0,
			    "rcap reads pcap and pcapng, plain or compressed by gzip or zstd",
			    "%s: unknown file format", reader->input.name);
	reader->recognised = true;
	return reader->parse(reader, batch, most, err);
}

static enum read_result refill(struct reader *reader, struct error *err)
{
	enum read_result result = input_fill(&reader->input, err);

	if (result != READ_ENDED || (!input_bytes(&reader->input) && !reader->skip_bytes))
		return result;
	reader->input.torn = true;
	return reader_damaged(reader, err, "truncated dump file: it ends inside a record");
}

int reader_open(struct reader *reader, const char *path, unsigned manner, struct link_table *links,
		struct error *err)
{
	struct batch none = { 0 };

	*reader = (struct reader){ .links = links, .parse = parse_magic };
	if (input_open(&reader->input, path, manner, err))
		return -1;
	for (;;) {
		int result = reader->parse(reader, &none, 0, err);

		if (reader->file_link_count) /* any damage after the header will show again */
			return 0;
		if (result || (result = refill(reader, err)) == READ_FAILED)
			return -1;
		reader->input.torn = result == READ_ENDED;
		if (reader->input.torn)
			return fail(err, 0, NULL, "%s: truncated dump file: %s", path,
				    reader->input.end_offset ? "it describes no interface"
							     : "it is empty");
		if (result == READ_WAIT)
			input_wait(&reader->input);
	}
}

void reader_close(struct reader *reader)
{
	input_close(&reader->input);
	free(reader->file_links);
}

static enum read_result read_packets(struct reader *reader, struct batch *batch, unsigned most,
				     struct error *err)
{
	enum read_result result = READ_MORE;

	batch->count = 0;
	while (result == READ_MORE) {
		bool damaged = reader->parse(reader, batch, most, err);

		if (batch->count)
			break;
		result = damaged ? READ_FAILED : refill(reader, err);
	}
	if (batch->count && reader->links->links[batch->packets[0].link].swapped)
		batch_to_host_order(batch);
	return result;
}

enum read_result reader_read(struct reader *reader, struct batch *batch, struct error *err)
{
	return read_packets(reader, batch, BATCH_MAX, err);
}

enum read_result reader_read_one(struct reader *reader, struct batch *batch, struct error *err)
{
	return read_packets(reader, batch, 1, err);
}

void reader_seek(struct reader *reader, struct extent extent)
{
	extent.start = MAX(extent.start, reader_offset(reader));
	extent.end = MAX(extent.end, extent.start);
	reader->skip_bytes = 0;
	input_seek(&reader->input, &extent);
}
