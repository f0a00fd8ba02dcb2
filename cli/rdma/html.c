/* The RDMA report as one page, with no script and nothing to fetch. */
#include <inttypes.h>

#include "cli/rdma/report.h"

enum { PAGE_ROWS_MAX = 1000, SOURCES_SHOWN = 8, TICKS = 4 };
/* The chart, in its own units. Below the throughput is a strip for each kind of event. */
enum { LEFT = 110, WIDTH = 1024, RIGHT = 40, TOP = 12, HEIGHT = 200, STRIP = 24, AXIS = 28 };
enum { BOTTOM = TOP + HEIGHT + RDMA_SERIES * STRIP };

static const char head[] =
	"<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
	"<meta name=\"viewport\" content=\"width=device-width\">\n"
	"<meta http-equiv=\"Content-Security-Policy\" "
	"content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
	"<title>RDMA report</title>\n<style>\n"
	":root { color-scheme: light dark }\n"
	"body { font: 14px/1.4 system-ui, sans-serif; max-width: 90em; margin: 2em auto; "
	"padding: 0 1em }\n"
	"p { margin: .2em 0 } h2 { margin-top: 1.4em } code { overflow-wrap: anywhere }\n"
	"svg { width: 100% } svg text { font-size: 12px; fill: currentColor }\n"
	"line { stroke: #8885 } .throughput { fill: #3b82c4 } .naks { fill: #d9362b }\n"
	".retransmits { fill: #e08a00 } .cnps { fill: #9560cf } .pauses { fill: #1a9c78 }\n"
	".scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }\n"
	"th, td { padding: .3em .6em; text-align: right; white-space: nowrap }\n"
	"tr { border-top: 1px solid #8885 } tr > :nth-child(-n+3) { text-align: left }\n"
	".trouble { border: 0; color: #d9362b } .trouble td { white-space: normal; "
	"padding: 0 .6em .4em 2em }\n"
	"</style>\n<h1>RDMA report</h1>\n";

static const struct {
	const char *style, *label;
} strips[RDMA_SERIES] = {
	[SERIES_NAKS] = { "naks", "NAKs" },
	[SERIES_RETRANSMITS] = { "retransmits", "Retransmissions" },
	[SERIES_CNPS] = { "cnps", "CNPs" },
	[SERIES_PAUSES] = { "pauses", "Pauses" },
};

static void write_code(FILE *out, const char *text)
{
	fputs(" <code>", out);
	for (; *text; text++) {
		if (strchr("<>&\"'", *text))
			fprintf(out, "&#%d;", *text);
		else
			fputc((unsigned char)*text < ' ' ? ' ' : *text, out);
	}
	fputs("</code>", out);
}

static void write_origin(FILE *out, const struct rdma_report *report)
{
	const struct options *options = report->options;
	const struct string_list *sources =
		options->files.count ? &options->files : &options->interfaces;
	const struct rdma_totals *totals = rdma_totals(report->rdma);
	time_t seconds = (time_t)(totals->first_ns / NS_PER_S);
	char start[CELL_MAX];
	struct tm utc;

	fputs("<p>From", out);
	for (unsigned i = 0; i < MIN(sources->count, SOURCES_SHOWN); i++)
		write_code(out, sources->items[i]);
	if (sources->count > SOURCES_SHOWN)
		fprintf(out, " and %u more", sources->count - SOURCES_SHOWN);
	if (*options->capture.filter) {
		fputs(", with the filter", out);
		write_code(out, options->capture.filter);
	}
	if (totals->packets && gmtime_r(&seconds, &utc) &&
	    strftime(start, sizeof(start), "%F %T", &utc))
		fprintf(out, ", starting at %s UTC", start);
	fputs(".</p>\n", out);
}

static double interval_ns(const struct rdma_timeline *timeline)
{
	return (double)(UINT64_C(1) << timeline->shift);
}

static double peak_of(const struct rdma_timeline *timeline, size_t series)
{
	uint64_t peak = 1;

	for (unsigned i = 0; i < timeline->count; i++)
		peak = MAX(peak, timeline->intervals[i][series]);
	return (double)peak;
}

static double bits_per_s(const struct rdma_timeline *timeline, double bytes)
{
	return bytes * 8 * NS_PER_S / interval_ns(timeline);
}

static void write_rule(FILE *out, int y, int label_y, const char *label)
{
	fprintf(out, "<line x1=\"%d\" x2=\"%d\" y1=\"%d\" y2=\"%d\"/>", LEFT, LEFT + WIDTH, y, y);
	fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>\n", LEFT - 8, label_y,
		label);
}

static void write_axes(FILE *out, const struct rdma_timeline *timeline)
{
	double peak = bits_per_s(timeline, peak_of(timeline, SERIES_BYTES));
	char text[CELL_MAX];

	for (int i = 0; i <= TICKS; i++) {
		int y = TOP + HEIGHT - HEIGHT * i / TICKS;

		write_rule(out, y, y + 4, rdma_word_quantity(peak * i / TICKS, "b/s", text));
		fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
			LEFT + WIDTH * i / TICKS, BOTTOM,
			rdma_word_time(interval_ns(timeline) * timeline->count * i / TICKS, text));
	}
}

/* A bar for each interval, which stands on `base` and names its value when pointed at. */
static void write_bars(FILE *out, const struct rdma_timeline *timeline, size_t series, int base,
		       int height)
{
	double width = (double)WIDTH / timeline->count, peak = peak_of(timeline, series);
	double least = series == SERIES_BYTES ? 1 : height / 3.0;
	char time[CELL_MAX], value[CELL_MAX];

	fprintf(out, "<g class=\"%s\">\n", series ? strips[series].style : "throughput");
	for (unsigned i = 0; i < timeline->count; i++) {
		uint64_t count = timeline->intervals[i][series];
		double bar = MAX(least, height * (double)count / peak);

		if (!count)
			continue;
		if (series == SERIES_BYTES)
			rdma_word_quantity(bits_per_s(timeline, (double)count), "b/s", value);
		else
			snprintf(value, sizeof(value), "%s: %" PRIu64, strips[series].label, count);
		fprintf(out,
			"<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\">"
			"<title>%s at %s</title></rect>\n",
			LEFT + width * i, base - bar, width, bar, value,
			rdma_word_time(interval_ns(timeline) * i, time));
	}
	fputs("</g>\n", out);
}

static void write_chart(FILE *out, const struct rdma_timeline *timeline)
{
	fprintf(out,
		"<h2>Throughput</h2>\n<svg viewBox=\"0 0 %d %d\" role=\"img\" "
		"shape-rendering=\"crispEdges\" aria-label=\"Throughput and events over time\">\n",
		LEFT + WIDTH + RIGHT, BOTTOM + AXIS / 2);
	write_axes(out, timeline);
	write_bars(out, timeline, SERIES_BYTES, TOP + HEIGHT, HEIGHT);
	for (int series = SERIES_NAKS; series < RDMA_SERIES; series++) {
		int base = TOP + HEIGHT + series * STRIP + 4;

		write_rule(out, base, base - 4, strips[series].label);
		write_bars(out, timeline, series, base, STRIP - 6);
	}
	fputs("</svg>\n", out);
}

static void write_connections(FILE *out, const struct rdma_report *report)
{
	uint64_t count = rdma_totals(report->rdma)->connections;
	struct rdma_row row;

	fputs("<h2>Connections, worst first</h2>\n<div class=\"scroll\"><table>\n<tr>", out);
	for (size_t i = 0; i < RDMA_COLUMNS; i++)
		fprintf(out, "<th>%s</th>", rdma_headings[i]);
	fputs("</tr>\n", out);
	for (size_t rank = 0; rank < MIN(count, PAGE_ROWS_MAX); rank++) {
		rdma_word_row(report, rank, &row);
		fputs("<tr>", out);
		for (size_t i = 0; i < RDMA_COLUMNS; i++)
			fprintf(out, "<td>%s</td>", row.cells[i]);
		fputs("</tr>\n", out);
		if (*row.trouble)
			fprintf(out, "<tr class=\"trouble\"><td colspan=\"%d\">%s</td></tr>\n",
				RDMA_COLUMNS, row.trouble);
	}
	fputs("</table></div>\n", out);
	if (count > PAGE_ROWS_MAX)
		fprintf(out, "<p>And %" PRIu64 " more, which <code>--json</code> lists.</p>\n",
			count - PAGE_ROWS_MAX);
}

void rdma_write_html(FILE *out, const struct rdma_report *report)
{
	fputs(head, out);
	write_origin(out, report);
	rdma_word_totals(out, report, "<p>", "</p>\n");
	if (rdma_timeline(report->rdma)->count)
		write_chart(out, rdma_timeline(report->rdma));
	write_connections(out, report);
	fputs("</html>\n", out);
}
