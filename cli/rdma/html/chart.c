#include "cli/rdma/html/chart.h"

#include <inttypes.h>
#include <time.h>

#include "cli/rdma/html/markup.h"

/* In the chart's own units. Below the throughput is a strip for each kind of event. */
enum { LEFT = 96, WIDTH = 1080, RIGHT = 84, TOP = 12, HEIGHT = 150, STRIP = 28, AXIS = 26 };
enum { BOTTOM = TOP + HEIGHT + (RDMA_SERIES - 1) * STRIP + 6 };
enum { RATE_STEPS_MAX = 5, TIME_STEPS_MAX = 8, HOUR_S = 3600, DAY_S = 24 * HOUR_S };

static const struct {
	const char *style, *label;
} strips[RDMA_SERIES] = {
	[SERIES_BYTES] = { "throughput", "Throughput" },    [SERIES_NAKS] = { "naks", "NAKs" },
	[SERIES_RETRANSMITS] = { "retransmits", "Resent" }, [SERIES_CNPS] = { "cnps", "CNPs" },
	[SERIES_PAUSES] = { "pauses", "Pauses" },
};

struct chart {
	FILE *out;
	const struct rdma_timeline *timeline;
	double interval_ns, span_ns;
	/* Local time, as in the listing. One offset holds throughout, so that no hour repeats. */
	long utc_offset_s;
};

/* The least of 1, 2, 5, 10, 20 and so on that is at least `least`. */
static double round_step(double least)
{
	double power = 1;

	while (5 * power < least)
		power *= 10;
	return least <= power ? power : least <= 2 * power ? 2 * power : 5 * power;
}

/* The same for a clock, whose round steps from a second to a day are not decimal. */
static uint64_t round_time_step(double least_ns)
{
	static const unsigned steps_s[] = { 1,	 2,   5,    10,	  15,	30,    60,    120,  300,
					    600, 900, 1800, 3600, 7200, 10800, 21600, 43200 };

	if (least_ns <= NS_PER_S)
		return (uint64_t)round_step(least_ns);
	for (size_t i = 0; i < ARRAY_SIZE(steps_s); i++)
		if (least_ns <= (double)steps_s[i] * NS_PER_S)
			return steps_s[i] * NS_PER_S;
	return (uint64_t)round_step(least_ns / NS_PER_S / DAY_S) * DAY_S * NS_PER_S;
}

/* The time of day, to the second, millisecond and so on that tells steps of `step_ns` apart. */
static const char *word_clock(const struct chart *chart, uint64_t since_ns, uint64_t step_ns,
			      char text[CELL_MAX])
{
	uint64_t start_ns = chart->timeline->start_ns;
	uint64_t part_ns = start_ns % NS_PER_S + since_ns % NS_PER_S, unit_ns = NS_PER_S;
	time_t seconds = (time_t)(start_ns / NS_PER_S + since_ns / NS_PER_S + part_ns / NS_PER_S) +
			 chart->utc_offset_s;
	struct tm fields;
	size_t used;
	int digits = 0;

	gmtime_r(&seconds, &fields);
	if (step_ns >= DAY_S * NS_PER_S)
		used = strftime(text, CELL_MAX, "%F", &fields);
	else if (step_ns >= HOUR_S * NS_PER_S)
		used = strftime(text, CELL_MAX, "%F %R", &fields);
	else
		used = strftime(text, CELL_MAX, "%T", &fields);
	for (; unit_ns > step_ns; unit_ns /= 1000)
		digits += 3;
	if (digits)
		snprintf(text + used, CELL_MAX - used, ".%0*" PRIu64, MIN(digits, 9),
			 part_ns % NS_PER_S / unit_ns);
	return text;
}

static void write_time_axis(const struct chart *chart)
{
	uint64_t step_ns = round_time_step(chart->span_ns / TIME_STEPS_MAX);
	int64_t offset_ns = chart->utc_offset_s * (int64_t)NS_PER_S % (int64_t)step_ns;
	uint64_t past_tick_ns =
		(chart->timeline->start_ns % step_ns + step_ns + (uint64_t)offset_ns) % step_ns;
	uint64_t since_ns = (step_ns - past_tick_ns) % step_ns;
	char text[CELL_MAX];

	for (unsigned i = 0; i <= TIME_STEPS_MAX && (double)since_ns <= chart->span_ns; i++) {
		double x = LEFT + WIDTH * (double)since_ns / chart->span_ns;

		fprintf(chart->out,
			"<path class=\"rule\" d=\"M%.1f %dV%d\"/>"
			"<text class=\"time\" x=\"%.1f\" y=\"%d\">%s</text>\n",
			x, TOP, BOTTOM + 5, x, BOTTOM + 19,
			word_clock(chart, since_ns, step_ns, text));
		since_ns += step_ns;
	}
}

static void write_rule(FILE *out, double y, double label_y, const char *class, const char *label)
{
	fprintf(out,
		"<path class=\"rule\" d=\"M%d %.1fh%d\"/>"
		"<text class=\"%s\" x=\"%d\" y=\"%.1f\">%s</text>\n",
		LEFT, y, WIDTH, class, LEFT - 8, label_y, label);
}

/* Bits a second for the throughput, and a count for the others. */
static double value_at(const struct chart *chart, unsigned interval, size_t series)
{
	double count = (double)chart->timeline->intervals[interval][series];

	return series == SERIES_BYTES ? count * 8 * NS_PER_S / chart->interval_ns : count;
}

static double peak_of(const struct chart *chart, size_t series)
{
	double peak = 0;

	for (unsigned i = 0; i < chart->timeline->count; i++)
		peak = MAX(peak, value_at(chart, i, series));
	return peak;
}

/* Returns the rate at the top. */
static double write_rate_axis(const struct chart *chart)
{
	static const char *const prefixes[] = { "", "k", "M", "G", "T", "P" };
	double peak = peak_of(chart, SERIES_BYTES), step = round_step(peak / RATE_STEPS_MAX);
	double unit = 1;
	unsigned steps = 1, prefix = 0;
	char text[CELL_MAX];

	while (steps * step < peak)
		steps++;
	for (; steps * step >= 1000 * unit && prefix + 1 < ARRAY_SIZE(prefixes); prefix++)
		unit *= 1000;
	for (unsigned i = 0; i <= steps; i++) {
		double y = TOP + HEIGHT - (double)HEIGHT * i / steps;

		snprintf(text, sizeof(text), "%g %sb/s", i * step / unit, prefixes[prefix]);
		write_rule(chart->out, y, y + 4, "rate", i ? text : "0");
	}
	return steps * step;
}

/* The bars stand on `base`, and one of value `top` is `height` tall. A lone event must show. */
static void write_bars(const struct chart *chart, size_t series, int base, int height, double top)
{
	double width = (double)WIDTH / chart->timeline->count;
	double least = series == SERIES_BYTES ? 1 : 4;

	fprintf(chart->out, "<path class=\"%s\" d=\"", strips[series].style);
	for (unsigned i = 0; i < chart->timeline->count; i++) {
		double value = value_at(chart, i, series);

		if (value > 0)
			fprintf(chart->out, "M%.2f %dv-%.1fH%.2fV%dz", LEFT + width * i, base,
				MAX(least, height * value / top), LEFT + width * (i + 1), base);
	}
	fputs("\"/>\n", chart->out);
}

static void write_strip(const struct chart *chart, size_t series)
{
	int base = TOP + HEIGHT + (int)series * STRIP + 6;
	double peak = peak_of(chart, series);
	char text[CELL_MAX];

	write_rule(chart->out, base, base - 5, "strip", strips[series].label);
	write_bars(chart, series, base, STRIP - 7, peak);
	fprintf(chart->out, "<text x=\"%d\" y=\"%d\">%s%s</text>\n", LEFT + WIDTH + 8, base - 5,
		peak > 0 ? "peak " : "", peak > 0 ? html_count(peak, text) : "none");
}

/* A clear column over each interval, which gives its figures when pointed at. */
static void write_readings(const struct chart *chart)
{
	double width = (double)WIDTH / chart->timeline->count;
	char clock[CELL_MAX], text[CELL_MAX];

	for (unsigned i = 0; i < chart->timeline->count; i++) {
		fprintf(chart->out,
			"<rect class=\"mark\" x=\"%.2f\" y=\"%d\" width=\"%.2f\" height=\"%d\">"
			"<title>%s: %s",
			LEFT + width * i, TOP, width, BOTTOM - TOP,
			word_clock(chart, (uint64_t)i << chart->timeline->shift,
				   (uint64_t)chart->interval_ns, clock),
			rdma_word_quantity(value_at(chart, i, SERIES_BYTES), "b/s", text));
		for (size_t series = SERIES_NAKS; series < RDMA_SERIES; series++)
			if (chart->timeline->intervals[i][series])
				fprintf(chart->out, " &#183; %s %s", strips[series].label,
					html_count(value_at(chart, i, series), text));
		fputs("</title></rect>\n", chart->out);
	}
}

void html_write_chart(FILE *out, const struct rdma_timeline *timeline)
{
	struct chart chart = { .out = out, .timeline = timeline };
	time_t start = (time_t)(timeline->start_ns / NS_PER_S);
	char zone[CELL_MAX], text[CELL_MAX];
	struct tm local;

	chart.interval_ns = (double)(UINT64_C(1) << timeline->shift);
	chart.span_ns = chart.interval_ns * timeline->count;
	chart.utc_offset_s = localtime_r(&start, &local)->tm_gmtoff;
	strftime(zone, sizeof(zone), "%z", &local);
	fprintf(out,
		"<section id=\"time\">\n<h2>Over time</h2>\n"
		"<p class=\"aside\">Each bar is %s. Times are UTC%s. NAKs include RNR NAKs.</p>\n"
		"<div class=\"scroll\"><svg class=\"chart\" viewBox=\"0 0 %d %d\" role=\"img\" "
		"aria-label=\"Throughput and events over time\">\n",
		rdma_word_time(chart.interval_ns, text), chart.utc_offset_s ? zone : "",
		LEFT + WIDTH + RIGHT, BOTTOM + AXIS);
	write_time_axis(&chart);
	write_bars(&chart, SERIES_BYTES, TOP + HEIGHT, HEIGHT, write_rate_axis(&chart));
	for (size_t series = SERIES_NAKS; series < RDMA_SERIES; series++)
		write_strip(&chart, series);
	write_readings(&chart);
	fputs("</svg></div>\n</section>\n", out);
}
