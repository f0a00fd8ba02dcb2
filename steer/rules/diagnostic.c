#include "steer/rules/diagnostic.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/escape.h"
#include "base/text_file.h"

enum { MESSAGE_MAX = 2048, EXCERPT_CHARACTERS = 160 };

/* One error or warning in the text: where it sorts, and its length. */
struct report {
	uint64_t order;
	size_t bytes;
};

/*
 * Prints one character as one, so that the caret lines up, and nothing that could control the
 * terminal. Returns the next character.
 */
static const char *print_character(FILE *out, const char *text)
{
	const char *next = text;
	uint32_t code = text_next(&next);

	if (text_is_blank(code))
		fputc(' ', out);
	else if (text_is_printable(code))
		fwrite(text, 1, (size_t)(next - text), out);
	else
		fputc('?', out);
	return next;
}

static void print_text(FILE *out, const char *text)
{
	while (*text)
		text = print_character(out, text);
}

/* Prints the line, with a caret under the column. Of a long line, only the part around it. */
static void print_excerpt(FILE *out, const struct location *location)
{
	unsigned before = MAX(location->column, 1) - 1;
	unsigned skipped = before > EXCERPT_CHARACTERS - 20 ? before - EXCERPT_CHARACTERS / 2 : 0;
	const char *text = text_skip(location->line_text, skipped);
	const char *ellipsis = skipped ? "..." : "";

	fprintf(out, "    %s", ellipsis);
	for (unsigned i = 0; *text && i < EXCERPT_CHARACTERS; i++)
		text = print_character(out, text);
	fprintf(out, "%s\n    %*s^\n", *text ? "..." : "",
		(int)(strlen(ellipsis) + before - skipped), "");
}

static void print_finding(FILE *out, const struct location *location, const char *label,
			  const char *message)
{
	escape_print(out, location->file);
	if (location->line)
		fprintf(out, ":%u:%u", location->line, location->column);
	fprintf(out, ": %s: ", label);
	print_text(out, message);
	fputc('\n', out);
	if (location->line && location->line_text)
		print_excerpt(out, location);
}

/*
 * Names and filters are checked after the whole file is read, so reports do not come in the order
 * of their lines. This sorts each into the text.
 */
static void insert_report(struct diagnostics *diagnostics, struct report report, const char *text)
{
	size_t offset = 0, at = 0;
	char *all;

	if (!ARRAY_RESERVE(diagnostics->reports, diagnostics->report_capacity,
			   diagnostics->report_count + 1) ||
	    !ARRAY_RESERVE(diagnostics->text, diagnostics->text_capacity,
			   diagnostics->text_bytes + report.bytes + 1))
		return;
	all = diagnostics->text;
	while (at < diagnostics->report_count && diagnostics->reports[at].order <= report.order)
		offset += diagnostics->reports[at++].bytes;
	memmove(diagnostics->reports + at + 1, diagnostics->reports + at,
		(diagnostics->report_count++ - at) * sizeof(report));
	diagnostics->reports[at] = report;
	memmove(all + offset + report.bytes, all + offset, diagnostics->text_bytes - offset);
	memcpy(all + offset, text, report.bytes);
	diagnostics->text_bytes += report.bytes;
	all[diagnostics->text_bytes] = '\0';
}

/* By line, then column. A set file's reports follow the statement that reads it. */
static uint64_t order_of(const struct location *location)
{
	if (location->read_from)
		return order_of(location->read_from) + location->line;
	return (uint64_t)location->line << 32 | location->column;
}

void diagnose(struct diagnostics *diagnostics, enum severity severity,
	      const struct location *location, const char *suggestion, const char *fmt, ...)
{
	const char *label = severity == SEVERITY_ERROR ? "error" : "warning";
	unsigned count =
		severity == SEVERITY_ERROR ? ++diagnostics->errors : ++diagnostics->warnings;
	struct report report = { .order = order_of(location) };
	char message[MESSAGE_MAX], *text = NULL;
	va_list args;
	FILE *out;

	if (count > DIAGNOSTICS_SHOWN_MAX + 1 || !(out = open_memstream(&text, &report.bytes)))
		return;
	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);
	if (count > DIAGNOSTICS_SHOWN_MAX) {
		report.order = UINT64_MAX;
		print_text(out, (location->read_from ? location->read_from : location)->file);
		fprintf(out, ": note: only %d %ss are shown\n", DIAGNOSTICS_SHOWN_MAX, label);
	} else {
		print_finding(out, location, label, message);
		if (suggestion) {
			fputs("    ", out);
			print_text(out, suggestion);
			fputc('\n', out);
		}
		if (location->read_from)
			print_finding(out, location->read_from, "note",
				      "the set file is read here");
	}
	if (!fclose(out))
		insert_report(diagnostics, report, text);
	free(text);
}

void diagnostics_free(struct diagnostics *diagnostics)
{
	free(diagnostics->text);
	free(diagnostics->reports);
	*diagnostics = (struct diagnostics){ 0 };
}
