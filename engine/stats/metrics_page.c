#include "engine/stats/metrics_page.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/net/loss.h"
#include "base/text_file.h"

bool page_open(struct metrics_page *page, const char *label, const char *instance)
{
	*page = (struct metrics_page){ .label = label, .instance = instance };
	page->stream = open_memstream(&page->text, &page->bytes);
	return page->stream;
}

char *page_close(struct metrics_page *page)
{
	bool failed = ferror(page->stream);

	if (!fclose(page->stream) && !failed)
		return page->text;
	free(page->text);
	return NULL;
}

/* Only UTF-8 will do. As in the JSON, a byte that is not is read as Latin-1. */
static void put_label(FILE *stream, const char *name, const char *value)
{
	fprintf(stream, "%s=\"", name);
	while (*value) {
		const char *next = value;
		bool is_latin1 = text_next(&next) == TEXT_INVALID &&
				 strncmp(value, TEXT_INVALID_UTF8, strlen(TEXT_INVALID_UTF8));

		for (; value < next; value++) {
			unsigned char byte = (unsigned char)*value;

			if (is_latin1)
				fprintf(stream, "%c%c", 0xc0 | byte >> 6, 0x80 | (byte & 0x3f));
			else if (byte == '\\' || byte == '"' || byte == '\n')
				fprintf(stream, "\\%c", byte == '\n' ? 'n' : byte);
			else
				fputc(byte, stream);
		}
	}
	fputc('"', stream);
}

void page_family(struct metrics_page *page, const char *name, const char *help)
{
	page->name = name;
	page->help = help;
}

static void page_begin_sample(struct metrics_page *page, const char *const *labels)
{
	const char *suffix = strrchr(page->name, '_');

	if (page->help)
		fprintf(page->stream, "# HELP rcap_%s %s\n# TYPE rcap_%s %s\n", page->name,
			page->help, page->name,
			suffix && !strcmp(suffix, "_total") ? "counter" : "gauge");
	page->help = NULL;
	fprintf(page->stream, "rcap_%s{", page->name);
	put_label(page->stream, page->label, page->instance);
	for (; *labels; labels += 2) {
		fputc(',', page->stream);
		put_label(page->stream, labels[0], labels[1]);
	}
	fputs("} ", page->stream);
}

void page_count(struct metrics_page *page, const char *const *labels, uint64_t count)
{
	if (count == LOSS_UNKNOWN)
		return;
	page_begin_sample(page, labels);
	fprintf(page->stream, "%" PRIu64 "\n", count);
}

void page_duration(struct metrics_page *page, const char *const *labels, uint64_t ns)
{
	page_begin_sample(page, labels);
	fprintf(page->stream, "%.3f\n", (double)ns / NS_PER_S);
}

void page_time(struct metrics_page *page, const char *const *labels, uint64_t ns)
{
	if (ns)
		page_duration(page, labels, ns);
}

void page_single(struct metrics_page *page, const char *name, const char *help, uint64_t count)
{
	page_family(page, name, help);
	page_count(page, NO_LABELS, count);
}
