#include "cli/printer.h"

#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <stdlib.h>
#include <unistd.h>

#include "decode/summary.h"
#include "decode/text.h"

enum {
	BUFFER_BYTES = 64 * 1024,
	CLOCK_BYTES = sizeof("23:59:59.") - 1,
	NAME_COLUMNS = 6,
	LINE_BYTES_MAX = CLOCK_BYTES + sizeof("123456789 ") + LINK_NAME_MAX + sizeof(" Out ") +
			 SUMMARY_MAX + 1,
	NAMES_KEPT = 256,
};

struct interface_name {
	uint32_t index;
	char text[IF_NAMESIZE];
};

struct printer {
	struct sink sink;
	struct disk disk;
	const struct link_table *links;
	enum encoding encoding;
	uint64_t clock_s; /* the second that `clock` shows */
	char clock[CLOCK_BYTES + 1];
	struct interface_name names[NAMES_KEPT]; /* of this host's interfaces, by index */
	char buffer[BUFFER_BYTES];
};

static struct printer *printer_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct printer, sink);
}

static char *put_time(struct printer *printer, char *at, uint64_t time_ns)
{
	uint32_t fraction_ns = (uint32_t)(time_ns % NS_PER_S);

	if (time_ns / NS_PER_S != printer->clock_s) {
		time_t seconds = (time_t)(time_ns / NS_PER_S);
		struct tm local = { 0 };

		localtime_r(&seconds, &local);
		strftime(printer->clock, sizeof(printer->clock), "%H:%M:%S.", &local);
		printer->clock_s = time_ns / NS_PER_S;
	}
	at = mempcpy(at, printer->clock, CLOCK_BYTES);
	if (printer->encoding == PCAPNG_NANO)
		return text_digits(at, fraction_ns, 9);
	return text_digits(at, fraction_ns / NS_PER_US, 6);
}

/* Empty if the interface has gone. */
static const char *local_name(struct printer *printer, uint32_t index)
{
	struct interface_name *name = &printer->names[index % NAMES_KEPT];

	if (name->index != index && !if_indextoname(index, name->text))
		*name->text = '\0';
	name->index = index;
	return name->text;
}

/* A name from a file could otherwise drive the terminal, or forge a line. */
static char *put_name(char *at, const char *name)
{
	for (; *name; name++)
		*at++ = (char)(*name > ' ' && *name <= '~' ? *name : '?');
	return at;
}

static char *put_interface(struct printer *printer, char *at, const struct packet *packet,
			   const struct headers *headers)
{
	const struct link *link = &printer->links->links[packet->link];
	uint32_t index = headers->interface_index;
	const char *name = link->name;
	char *start = at;

	if (index) /* in a file, it is another host's */
		name = link->clock ? local_name(printer, index) : "";
	if (*name)
		at = put_name(at, name);
	else
		at = text_decimal(text_put(at, index ? "if" : "#"), index ? index : packet->link);
	do
		*at++ = ' ';
	while (at <= start + NAME_COLUMNS);
	return at;
}

static char *put_line(struct printer *printer, char *at, const struct packet *packet)
{
	static const char directions[][5] = { "    ", "In  ", "Out " };
	uint32_t linktype = printer->links->links[packet->link].linktype;
	bool several = printer->links->count > 1 || linktype == LINK_SLL2;
	struct headers headers;

	headers_parse(&headers, linktype, packet);
	at = text_put(put_time(printer, at, packet->time_ns), " ");
	if (several)
		at = put_interface(printer, at, packet, &headers);
	if (several || linktype == LINK_SLL)
		at = mempcpy(at, directions[headers.direction], sizeof(*directions) - 1);
	return text_put(summary_write(at, linktype, &headers), "\n");
}

static int write_lines(struct printer *printer, struct span lines)
{
	uint64_t before = printer->disk.stored, whole = lines.packets;
	int result = disk_write(&printer->disk, &lines);

	if (result) {
		whole = 0;
		for (uint64_t i = 0; i < printer->disk.stored - before; i++)
			whole += printer->buffer[i] == '\n';
	}
	counter_add(&printer->sink.written, whole);
	counter_add(&printer->sink.lost, lines.packets - whole);
	return result;
}

/* Nothing is kept between calls: spans are large when there is much to print. */
static enum sink_state printer_write(struct sink *sink, struct span *span, struct error *err)
{
	struct printer *printer = printer_of(sink);
	int result = 0;

	while (span->packets && !result) {
		struct span lines = { .data = (uint8_t *)printer->buffer };

		while (span->packets && lines.bytes <= BUFFER_BYTES - LINE_BYTES_MAX) {
			struct packet packet = span_take_packet(span, printer->encoding);
			char *end = put_line(printer, printer->buffer + lines.bytes, &packet);

			lines.bytes = (size_t)(end - printer->buffer);
			lines.packets++;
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
	free(printer_of(sink));
}

static const struct sink_ops printer_ops = {
	.write = printer_write,
	.tick = printer_tick,
	.free = printer_free,
};

struct sink *printer_open(void *context, const struct file_format *format, struct error *err)
{
	struct printer *printer = calloc(1, sizeof(*printer));

	(void)context;
	if (!printer) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	printer->sink.ops = &printer_ops;
	printer->links = format->links;
	printer->encoding = format->encoding;
	printer->clock_s = TIME_NEVER;
	if (!disk_judge(disk_start(&printer->disk, STDOUT_FILENO, false, &printer->sink),
			"standard output", err))
		return &printer->sink;
	free(printer);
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
