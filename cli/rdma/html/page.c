/* The RDMA report as one page, which loads nothing and can be read with scripts off. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/escape.h"
#include "cli/rdma/counters.h"
#include "cli/rdma/html/chart.h"
#include "cli/rdma/html/heat_map.h"
#include "cli/rdma/html/markup.h"
#include "cli/rdma/html/tables.h"
#include "cli/rdma/points.h"

enum { SOURCES_SHOWN = 8, FINDINGS_OPEN = 6 };

/* A file of the tree, as a string. The Makefile names it as a prerequisite. */
#define BUILT_IN(name, path) \
	__asm__(".pushsection .rodata\n.globl " #name "\n" #name ":\n.incbin \"" path "\"\n" \
		".byte 0\n.popsection")

extern const char html_style[], html_script[];
BUILT_IN(html_style, "cli/rdma/html/page.css");
BUILT_IN(html_script, "cli/rdma/html/page.js");

static const struct string_list *sources_of(const struct options *options)
{
	return options->files.count ? &options->files : &options->interfaces;
}

static void write_head(FILE *out, const struct options *options)
{
	const struct string_list *sources = sources_of(options);

	fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	      "<meta name=\"viewport\" content=\"width=device-width\">\n"
	      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
	      "style-src 'unsafe-inline'; script-src 'unsafe-inline'; base-uri 'none'; "
	      "form-action 'none'\">\n<title>RDMA report",
	      out);
	if (sources->count)
		html_between(out, ": ", ESCAPED(sources->items[0]), "");
	fprintf(out, "</title>\n<style>\n%s</style>\n", html_style);
}

static void write_header(FILE *out, const struct rdma_report *report)
{
	fputs("<header><h1>RDMA report</h1>\n", out);
	if (rdma_totals(report->rdma)->connections)
		fputs("<nav><a href=\"#time\">Over time</a> <a href=\"#map\">Host by host</a> "
		      "<a href=\"#hosts\">Hosts</a> <a "
		      "href=\"#connections\">Connections</a></nav>\n",
		      out);
	fputs("</header>\n", out);
}

static void write_origin(FILE *out, const struct rdma_report *report)
{
	const struct options *options = report->options;
	const struct string_list *sources = sources_of(options);
	const struct rdma_totals *totals = rdma_totals(report->rdma);
	time_t seconds = (time_t)(totals->first_ns / NS_PER_S);
	char start[CELL_MAX];
	struct tm local;

	fputs("<p id=\"origin\" class=\"aside\">From", out);
	for (unsigned i = 0; i < MIN(sources->count, SOURCES_SHOWN); i++)
		html_between(out, i ? ", <code>" : " <code>", ESCAPED(sources->items[i]),
			     "</code>");
	if (sources->count > SOURCES_SHOWN)
		fprintf(out, " and %u more", sources->count - SOURCES_SHOWN);
	if (*options->capture.filter)
		html_between(out, ", with the filter <code>", options->capture.filter, "</code>");
	if (totals->packets && localtime_r(&seconds, &local) &&
	    strftime(start, sizeof(start), local.tm_gmtoff ? "%F %T UTC%z" : "%F %T UTC", &local))
		fprintf(out, ", starting at %s", start);
	fputs(".</p>\n", out);
}

static void write_finding(FILE *out, const struct rdma_report *report,
			  const struct rdma_finding *finding)
{
	char text[FINDING_TEXT_MAX];

	html_between(out, "<li>", rdma_word_finding(report, finding, text), "");
	if (finding->host) {
		html_between(out, " <a href=\"#connections\" data-hosts=\"", finding->host->address,
			     "");
		if (finding->peer)
			html_between(out, " ", finding->peer->address, "");
		fputs("\">Show connections</a>", out);
	}
	fputs("</li>\n", out);
}

static void write_findings(FILE *out, const struct rdma_report *report)
{
	const struct rdma_diagnosis *diagnosis = report->diagnosis;
	unsigned count = diagnosis->finding_count;
	uint64_t found = 0;

	fputs("<section id=\"findings\">\n<h2>Findings</h2>\n<ol>\n", out);
	if (!count)
		html_between(out, "<li class=\"none\">", rdma_word_no_finding(report), "</li>\n");
	for (unsigned i = 0; i < count; i++) {
		if (i == FINDINGS_OPEN)
			fprintf(out, "</ol>\n<details><summary>%u more</summary>\n<ol>\n",
				count - i);
		write_finding(out, report, &diagnosis->findings[i]);
	}
	fputs(count > FINDINGS_OPEN ? "</ol></details>\n" : "</ol>\n", out);
	for (size_t kind = 0; kind < FINDING_KINDS; kind++)
		found += diagnosis->found[kind];
	if (found > count)
		fprintf(out,
			"<p class=\"aside\">Lesser findings that are not listed: %" PRIu64
			".</p>\n",
			found - count);
	fputs("</section>\n", out);
}

/* A section made of the terminal's lines, which may name files and interfaces. */
struct worded_section {
	void (*word)(FILE *out, const struct rdma_report *report);
	const char *start, *before_line, *after_line, *end;
};

static const struct worded_section worded_sections[] = {
	{ rdma_word_pauses, "<div id=\"pauses\">\n", "<p>", "</p>\n", "</div>\n" },
	{ rdma_word_totals, "<section id=\"totals\">\n<h2>The capture</h2>\n", "<p>", "</p>\n",
	  "</section>\n" },
	{ rdma_word_points, "<section id=\"points\">\n<h2>Capture points</h2>\n", "<p>", "</p>\n",
	  "</section>\n" },
	{ rdma_word_counters,
	  "<section id=\"counters\">\n<h2>The adapter's counters</h2>\n<pre class=\"scroll\">", "",
	  "\n", "</pre>\n</section>\n" },
};

/* Writes nothing if there are no lines. */
static int write_worded(FILE *out, const struct rdma_report *report,
			const struct worded_section *section, struct error *err)
{
	char *text = NULL, *rest, *line;
	size_t bytes;
	FILE *lines = open_memstream(&text, &bytes);

	if (lines)
		section->word(lines, report);
	if (!lines || fclose(lines) || !text) {
		free(text);
		return fail(err, ENOMEM, NULL, "cannot make the page");
	}
	line = strtok_r(text, "\n", &rest);
	if (line) {
		fputs(section->start, out);
		for (; line; line = strtok_r(NULL, "\n", &rest))
			html_between(out, section->before_line, line, section->after_line);
		fputs(section->end, out);
	}
	free(text);
	return 0;
}

int rdma_write_html(FILE *out, const struct rdma_report *report, struct error *err)
{
	write_head(out, report->options);
	write_header(out, report);
	write_origin(out, report);
	write_findings(out, report);
	for (size_t i = 0; i < ARRAY_SIZE(worded_sections); i++)
		if (write_worded(out, report, &worded_sections[i], err))
			return -1;
	if (rdma_timeline(report->rdma)->count)
		html_write_chart(out, rdma_timeline(report->rdma));
	if (report->diagnosis->hosts.host_count) {
		html_write_heat_map(out, report->diagnosis);
		html_write_hosts(out, report->diagnosis);
	}
	if (rdma_totals(report->rdma)->connections)
		html_write_connections(out, report);
	fprintf(out, "<script>\n%s</script>\n</html>\n", html_script);
	return 0;
}
