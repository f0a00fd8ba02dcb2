#include "format/pcap/reader.h"

#include <stdlib.h>

#include "format/foreign.h"
#include "format/pcap/host_order.h"

/* Stands in for the parser until the window shows which format this is. */
static int parse_magic(struct reader *reader, struct batch *batch, unsigned most, struct error *err)
{
	if (input_bytes(&reader->input) < sizeof(uint32_t))
		return 0;
	reader->is_pcapng = load32(reader->input.at) == PCAPNG_SECTION;
	if (!reader->is_pcapng && !pcap_has_magic(reader->input.at)) {
		reader->recognised = foreign_explain(&reader->input, err);
		reader->holds_no_packets = !reader->recognised;
		return -1;
	}
	reader->parse = reader->is_pcapng ? pcapng_parse : pcap_parse;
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

int reader_start(struct reader *reader, const char *path, unsigned manner, struct error *err)
{
	struct batch none = { 0 };

	reader->parse = parse_magic;
	if (input_open(&reader->input, path, manner, err))
		return -1;
	for (;;) {
		int result = reader->parse(reader, &none, 0, err);

		if (reader->file_link_count) /* any damage after the header will show again */
			return 0;
		if (result)
			return -1;
		result = refill(reader, err);
		if (result == READ_WAIT)
			input_wait(&reader->input);
		if (result > READ_ENDED)
			continue;
		if (result == READ_ENDED && reader->recognised) /* sections, and no interface */
			return 0;
		reader->holds_no_packets =
			!reader->recognised && (result == READ_ENDED || reader->input.end_offset);
		if (result == READ_ENDED)
			fail(err, 0, NULL, "%s: truncated dump file: it is empty", path);
		return -1;
	}
}

int reader_open(struct reader *reader, const char *path, unsigned manner, struct link_table *links,
		struct error *err)
{
	*reader = (struct reader){ .links = links };
	return reader_start(reader, path, manner, err);
}

void reader_close(struct reader *reader)
{
	input_close(&reader->input);
	free(reader->skipped);
	free(reader->file_links);
}

static enum read_result read_packets(struct reader *reader, struct batch *batch, unsigned most,
				     struct error *err)
{
	enum read_result result = READ_MORE;

	batch->count = 0;
	batch->stripped = NULL;
	while (result == READ_MORE) {
		bool damaged = reader->parse(reader, batch, most, err);

		if (batch->count) /* any damage is met again by the next call */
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

static void preview_with(struct reader *scout, unsigned known_links, struct preview *preview)
{
	struct batch batch;
	struct error again;

	do {
		batch.count = 0;
		preview->complete &= !scout->parse(scout, &batch, BATCH_MAX, &again);
		for (unsigned i = 0; i < batch.count; i++)
			preview->has_packets[batch.packets[i].link] =
				batch.packets[i].link < known_links;
	} while (batch.count);
	preview->snaplen = scout->has_overlong ? SNAPLEN_MAX : 0;
	for (unsigned i = 0; i < scout->links->count; i++)
		preview->snaplen = MAX(preview->snaplen, scout->links->links[i].snaplen);
}

/*
 * Parses the window with a copy of the reader and its link table. The copy has no annotations, so
 * the parsers leave the window unchanged.
 */
void reader_preview(struct reader *reader, struct preview *preview)
{
	bool complete = input_fill_to_end(&reader->input);
	struct reader scout = *reader;

	*preview = (struct preview){ 0 };
	scout.annotations = NULL;
	scout.drops = NULL;
	scout.skipped = NULL;
	scout.links = malloc(sizeof(*scout.links));
	scout.file_link_capacity = reader->file_link_count + 1;
	scout.file_links = calloc(scout.file_link_capacity, sizeof(*scout.file_links));
	if (scout.links && scout.file_links && reader->file_link_count) {
		memcpy(scout.links, reader->links, sizeof(*scout.links));
		memcpy(scout.file_links, reader->file_links,
		       reader->file_link_count * sizeof(*scout.file_links));
		preview->complete = complete;
		preview_with(&scout, reader->links->count, preview);
	}
	free(scout.links);
	free(scout.file_links);
}

void reader_seek(struct reader *reader, struct extent extent)
{
	extent.start = MAX(extent.start, reader_offset(reader));
	extent.end = MAX(extent.end, extent.start);
	reader->skip_bytes = 0;
	free(reader->skipped);
	reader->skipped = NULL;
	input_seek(&reader->input, &extent);
}
