#include "cli/term/printer.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/escape.h"
#include "cli/term/listing_time.h"
#include "decode/summary/dump.h"
#include "decode/summary/summary.h"
#include "decode/summary/text.h"

/* An entry is all that is printed of one packet. */
enum {
	WRITE_BYTES = 64 * 1024,
	WRITE_ENTRIES = 2048,
	NAME_BYTES = ESCAPE_GROWTH * LINK_NAME_MAX,
	NAME_COLUMNS = 6,
	COOKED_NAME_COLUMNS = 5, /* tcpdump's */
	DIRECTION_COLUMNS = 3,
	NUMBER_COLUMNS = 5,
	ENTRY_BYTES_MAX = 64 + LISTING_TIME_MAX + NAME_BYTES + SUMMARY_MAX + DUMP_MAX(SNAPLEN_MAX),
	NAMES_KEPT = 256,
};

struct interface_name {
	uint64_t key; /* the link, and the host's index of the interface; 0 if the slot is free */
	char text[NAME_BYTES];
};

struct printer {
	struct sink sink;
	struct disk disk;
	const struct link_table *links;
	enum encoding encoding;
	struct listing_options options;
	struct summary_style style;
	struct listing_time clock;
	uint64_t entries;
	struct interface_name names[NAMES_KEPT];
	size_t entry_ends[WRITE_ENTRIES];
	char buffer[WRITE_BYTES + ENTRY_BYTES_MAX];
};

static struct printer *printer_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct printer, sink);
}

/* Cached, since looking a name up takes system calls. `index` is from a cooked header, or 0. */
static const char *interface_name(struct printer *printer, unsigned link_index, uint32_t index)
{
	struct interface_name *name = &printer->names[(link_index + index) % NAMES_KEPT];
	const struct link *link = &printer->links->links[link_index];
	uint64_t key = (uint64_t)(link_index + 1) << 32 | index;
	const struct listing_options *options = &printer->options;
	char local[IF_NAMESIZE];
	const char *text = link->name;

	if (name->key == key)
		return name->text;
	name->key = key;
	if (index) /* only a live capture's index is known to be this host's */
		text = link->clock && options->name_index &&
				       options->name_index(options->context, link_index, index,
							   local)
			       ? local
			       : "";
	if (*text)
		return escape_text(text, name->text, sizeof(name->text));
	*text_decimal(text_put(name->text, index ? "if" : "#"), index ? index : link_index) = '\0';
	return name->text;
}

static char *put_column(char *at, const char *text, size_t columns)
{
	char *start = at;

	at = text_put(at, text);
	do
		*at++ = ' ';
	while (at <= start + columns);
	return at;
}

static char *put_dump(const struct listing_options *options, char *at, const struct packet *packet,
		      struct slice payload)
{
	unsigned count = options->hex_and_text ?: options->hex ?: options->text;

	if (count > 1)
		payload = (struct slice){ .data = packet->data, .captured = packet->caplen };
	payload.captured = MIN(payload.captured, (uint32_t)SNAPLEN_MAX);
	if (options->hex_and_text)
		return dump_hex_and_text(at, payload.data, payload.captured);
	if (options->hex)
		return dump_hex(at, "\t", payload.data, payload.captured);
	return dump_text(at, payload.data, payload.captured);
}

static char *put_entry(struct printer *printer, char *at, const struct packet *packet)
{
	const struct listing_options *options = &printer->options;
	uint32_t linktype = printer->links->links[packet->link].linktype;
	struct headers headers;

	headers_parse(&headers, linktype, packet);
	if (options->numbered)
		at += sprintf(at, "%*" PRIu64 "  ", NUMBER_COLUMNS, ++printer->entries);
	at = listing_time_put(&printer->clock, at, packet->time_ns);
	if (printer->links->count > 1 || linktype == LINK_SLL2) {
		at = put_column(at, interface_name(printer, packet->link, headers.interface_index),
				linktype == LINK_SLL2 ? COOKED_NAME_COLUMNS : NAME_COLUMNS);
		at = put_column(at, summary_direction(linktype, packet), DIRECTION_COLUMNS);
	}
	at = summary_write(at, &printer->style, linktype, packet, &headers);
	if (options->hex_and_text || options->hex || options->text)
		at = put_dump(options, at, packet, summary_payload(linktype, packet, &headers));
	return text_put(at, "\n");
}

/* After a failure, a packet counts as written only if all of its entry was. */
static int write_lines(struct printer *printer, struct span lines)
{
	uint64_t before = printer->disk.stored, whole = lines.packets;
	int result = disk_write(&printer->disk, &lines);

	if (result) {
		whole = 0;
		while (whole < lines.packets &&
		       printer->entry_ends[whole] <= printer->disk.stored - before)
			whole++;
	}
	counter_add(&printer->sink.written, whole);
	counter_add(&printer->sink.lost, lines.packets - whole);
	return result;
}

/* It keeps no text between calls: under load, spans are large enough for efficient writes. */
static enum sink_state printer_write(struct sink *sink, struct span *span, struct error *err)
{
	struct printer *printer = printer_of(sink);
	int result = 0;

	while (span->packets && !result) {
		struct span lines = { .data = (uint8_t *)printer->buffer };

		while (span->packets && lines.bytes < WRITE_BYTES &&
		       lines.packets < WRITE_ENTRIES) {
			struct packet packet = span_take_packet(span, printer->encoding);
			char *end = put_entry(printer, printer->buffer + lines.bytes, &packet);

			lines.bytes = (size_t)(end - printer->buffer);
			printer->entry_ends[lines.packets++] = lines.bytes;
		}
		result = write_lines(printer, lines);
	}
	return disk_judge(result, "standard output", err);
}

static enum sink_state printer_tick(struct sink *sink, uint64_t complete_ns, struct error *err)
{
	(void)complete_ns, (void)err;
	return disk_lacks_reader(&printer_of(sink)->disk) ? SINK_READER_GONE : SINK_OPEN;
}

static void printer_free(struct sink *sink)
{
	free(printer_of(sink)->style.conversations);
	free(printer_of(sink));
}

static const struct sink_ops printer_ops = {
	.write = printer_write,
	.tick = printer_tick,
	.free = printer_free,
};

/* False if memory is short. */
static bool set_style(struct printer *printer, const struct listing_options *options)
{
	bool is_relative = !options->absolute_sequence && !options->quiet;

	printer->options = *options;
	printer->clock.style =
		(enum time_style)MIN(options->time_style, (unsigned)TIME_SINCE_FIRST);
	printer->style = (struct summary_style){
		.verbosity = options->verbosity,
		.link_header = options->link_header,
		.quiet = options->quiet,
		.trusts_checksums = options->trusts_checksums,
		.conversations = is_relative ? conversations_new() : NULL,
	};
	return !is_relative || printer->style.conversations;
}

struct sink *printer_open(void *context, const struct file_format *format, struct error *err)
{
	struct printer *printer = calloc(1, sizeof(*printer));

	if (!printer || !set_style(printer, context ? context : &(struct listing_options){ 0 })) {
		fail(err, errno, NULL, "cannot allocate an output");
		free(printer);
		return NULL;
	}
	printer->sink.ops = &printer_ops;
	printer->links = format->links;
	printer->encoding = format->encoding;
	printer->clock.in_nanoseconds = format->encoding == PCAPNG_NANO;
	if (!disk_judge(disk_start(&printer->disk, STDOUT_FILENO, false, &printer->sink),
			"standard output", err))
		return &printer->sink;
	printer_free(&printer->sink);
	return NULL;
}

bool listing_take_flag(struct listing_options *options, int flag)
{
	options->time_style += flag == 't';
	options->verbosity += flag == 'v';
	options->hex += flag == 'x';
	options->hex_and_text += flag == 'X';
	options->text += flag == 'A';
	options->link_header |= flag == 'e';
	options->absolute_sequence |= flag == 'S';
	options->quiet |= flag == 'q';
	options->numbered |= flag == '#';
	options->trusts_checksums |= flag == 'K';
	/* -f, -n and -N are about names, and none is ever looked up. */
	return flag > 0 && flag <= CHAR_MAX && strchr("AefKnNqStvxX#", flag);
}
