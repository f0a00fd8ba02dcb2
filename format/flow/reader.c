#include "format/flow/reader.h"

#include <inttypes.h>
#include <jansson.h>

#include "format/flow/line.h"
#include "format/input.h"

enum { LINE_BYTES_MAX = 64 * KIB };

struct line_reader {
	struct input input;
	const struct flow_reading *reading;
	uint64_t damage_offset; /* of the first damaged line, or UINT64_MAX */
	bool is_stopped;
};

/*
 * For a line that a program such as jq has rewritten, with blanks or in another order. It puts
 * back the form that rcap writes, so that one parser judges all values.
 */
static bool read_any_json(const char *line, size_t bytes, struct flow_record *record)
{
	static const char *const keys[] = {
		"version",	   "first_ns",	    "last_ns",	 "protocol",	 "src",
		"src_port",	   "dst",	    "dst_port",	 "packets",	 "bytes",
		"reverse_packets", "reverse_bytes", "tcp_flags", "community_id", "ethertype",
		"vlans",	   "tunnel_ids",
	};
	json_t *given = json_loadb(line, bytes, 0, NULL), *ordered = json_object();
	json_t *defaults = json_pack("{si s[] s[]}", "ethertype", 0, "vlans", "tunnel_ids");
	char text[FLOW_LINE_MAX];
	size_t length;

	json_object_update_missing(given, defaults);
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		json_object_set(ordered, keys[i], json_object_get(given, keys[i]));
	length = json_dumpb(ordered, text, sizeof(text), JSON_COMPACT | JSON_PRESERVE_ORDER);
	json_decref(given);
	json_decref(ordered);
	json_decref(defaults);
	if (!length || length >= sizeof(text))
		return false;
	text[length] = '\n';
	return flow_line_read(text, text + length, record);
}

static void note_damage(struct line_reader *reader, const char *line)
{
	uint64_t offset = input_offset_of(&reader->input, (const uint8_t *)line);

	reader->damage_offset = MIN(reader->damage_offset, offset);
}

static void pass_on(struct line_reader *reader, const struct flow_record *record)
{
	reader->is_stopped |= !reader->reading->visit(reader->reading->context, record);
}

static void read_line(struct line_reader *reader, const char *line, const char *newline)
{
	struct flow_record record;

	if (line == newline)
		return;
	if (flow_line_read(line, newline, &record) ||
	    read_any_json(line, (size_t)(newline - line), &record))
		pass_on(reader, &record);
	else
		note_damage(reader, line);
}

static const char *find(const char *text, const char *end, const char *needle)
{
	return memmem(text, (size_t)(end - text), needle, strlen(needle));
}

static const char *line_start(const char *text, const char *within)
{
	const char *newline = memrchr(text, '\n', (size_t)(within - text));

	return newline ? newline + 1 : text;
}

/* A line that has an earlier needle too has been read already. */
static void read_lines_with(struct line_reader *reader, unsigned needle, const char *text,
			    const char *end)
{
	const struct flow_reading *reading = reader->reading;
	const char *found;

	while (!reader->is_stopped && (found = find(text, end, reading->needles[needle]))) {
		const char *line = line_start(text, found), *newline = rawmemchr(found, '\n');
		unsigned earlier = 0;

		while (earlier < needle && !find(line, newline, reading->needles[earlier]))
			earlier++;
		if (earlier == needle)
			read_line(reader, line, newline);
		text = newline + 1;
	}
}

/* The text is whole lines. */
static void read_lines(struct line_reader *reader, const char *text, const char *end)
{
	const char *zero;

	if (!reader->reading->needle_count) {
		for (const char *newline; text < end && !reader->is_stopped; text = newline + 1)
			read_line(reader, text, newline = rawmemchr(text, '\n'));
		return;
	}
	/* A power cut leaves zeros, where a needle may have been. */
	if ((zero = memchr(text, '\0', (size_t)(end - text))))
		note_damage(reader, line_start(text, zero));
	for (unsigned i = 0; i < reader->reading->needle_count; i++)
		read_lines_with(reader, i, text, end);
}

/* Drops the rest of the line. Returns false if that goes on past the window. */
static bool skip_line(struct input *input)
{
	const uint8_t *newline = memchr(input->at, '\n', input_bytes(input));

	input->at = newline ? newline + 1 : input->end;
	return newline;
}

/* Takes the whole lines of the window that begin before that offset. */
static void read_window(struct line_reader *reader, uint64_t end_offset)
{
	struct input *input = &reader->input;
	const char *text = (const char *)input->at;
	const char *end = line_start(text, (const char *)input->end);

	if (input_offset(input) >= end_offset)
		return;
	if (input_offset_of(input, (const uint8_t *)end) > end_offset)
		end = (const char *)rawmemchr(text + (end_offset - input_offset(input) - 1), '\n') +
		      1;
	read_lines(reader, text, end);
	input->at = (const uint8_t *)end;
}

static int read_part(struct line_reader *reader, struct flow_file_part part, struct error *err)
{
	struct input *input = &reader->input;
	enum read_result result = READ_MORE;
	bool is_inside_line = part.start;
	struct flow_record last;

	if (input->decompressor && part.start)
		return 0;
	if (input->decompressor)
		part.end = UINT64_MAX;
	if (part.start)
		input_seek(input, &(struct extent){ .start = part.start - 1, .end = UINT64_MAX });
	for (; result > READ_ENDED; result = input_fill(input, err)) {
		is_inside_line = is_inside_line && !skip_line(input);
		read_window(reader, part.end);
		if (reader->is_stopped || input_offset(input) >= part.end)
			return 0;
		if (input_bytes(input) > LINE_BYTES_MAX) {
			note_damage(reader, (const char *)input->at);
			is_inside_line = !skip_line(input);
		}
	}
	if (result == READ_FAILED)
		return part.growing && input->torn ? 0 : -1;
	if (!input_bytes(input) || part.growing)
		return 0;
	if (!read_any_json((const char *)input->at, input_bytes(input), &last))
		return fail(err, 0, NULL, "%s is cut short, inside a record", part.path);
	pass_on(reader, &last);
	return 0;
}

int flow_file_read(const struct flow_file_part *part, const struct flow_reading *reading,
		   struct error *err)
{
	struct line_reader reader = { .reading = reading, .damage_offset = UINT64_MAX };
	int result = input_open(&reader.input, part->path, part->growing ? INPUT_GROWING : 0, err)
			     ?: read_part(&reader, *part, err);

	input_close(&reader.input);
	if (!result && reader.damage_offset != UINT64_MAX)
		return fail(err, 0, NULL,
			    "%s: the line at byte %" PRIu64 " is no flow record of version 1",
			    part->path, reader.damage_offset);
	return result;
}

bool is_flow_file(const char *path)
{
	struct flow_record record;
	struct input input;
	struct error ignored;
	bool is_one = false;

	if (!input_open(&input, path, INPUT_FRUGAL, &ignored) &&
	    (input_bytes(&input) || input_fill(&input, &ignored) == READ_MORE)) {
		const char *line = (const char *)input.at;
		const char *end =
			memchr(line, '\n', input_bytes(&input)) ?: (const void *)input.end;

		is_one = find(line, end, FLOW_LINE_START) == line ||
			 (*line == '{' && read_any_json(line, (size_t)(end - line), &record));
	}
	input_close(&input);
	return is_one;
}
