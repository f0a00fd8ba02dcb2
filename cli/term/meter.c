#include "cli/term/meter.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/units.h"
#include "cli/term/console.h"
#include "cli/term/report.h"

enum { BAR_WIDTH = 24, LINE_MAX_BYTES = 128 + REPORT_LOSS_TEXT_MAX };

void meter_start(struct meter *meter, enum meter_kind kind)
{
	*meter = (struct meter){ .kind = kind, .started_ns = clock_steady_ns() };
	meter->drawn_ns = meter->started_ns;
}

bool meter_is_due(const struct meter *meter)
{
	uint64_t period_ms = meter->kind == METER_COUNT	 ? 1000
			     : meter->kind == METER_LIVE ? 500
							 : 200;

	return meter->kind && clock_steady_ns() - meter->drawn_ns >= period_ms * NS_PER_MS;
}

static void word_live(char *line, const struct meter *meter, const struct stats *stats,
		      const struct writer_counts *total, uint64_t now_ns)
{
	double seconds = (double)(now_ns - meter->drawn_ns) / NS_PER_S;
	uint64_t elapsed_s = (now_ns - meter->started_ns) / NS_PER_S;
	char text[4][QUANTITY_TEXT_MAX], losses[REPORT_LOSS_TEXT_MAX];

	snprintf(line, LINE_MAX_BYTES,
		 "%" PRIu64 ":%02" PRIu64 "  %spackets  %sB  %spkt/s  %sbit/s  %s", elapsed_s / 60,
		 elapsed_s % 60, format_quantity((double)total->written, text[0]),
		 format_quantity((double)total->bytes, text[1]),
		 format_quantity((double)(stats->matched - MIN(meter->packets, stats->matched)) /
					 seconds,
				 text[2]),
		 format_quantity(8 * (double)(total->bytes - MIN(meter->bytes, total->bytes)) /
					 seconds,
				 text[3]),
		 report_loss_text(stats, losses));
}

static void word_progress(char *line, const struct meter *meter, const struct stats *stats,
			  uint64_t now_ns)
{
	double rate = (double)stats->read_bytes * NS_PER_S / (double)(now_ns - meter->started_ns);
	char text[3][QUANTITY_TEXT_MAX], bar[BAR_WIDTH + 16] = "";

	if (stats->total_bytes) {
		double done = MIN((double)stats->read_bytes / (double)stats->total_bytes, 1);
		int filled = (int)(done * BAR_WIDTH);

		snprintf(bar, sizeof(bar), "[%.*s%*s] %3d%%  ", filled, "########################",
			 BAR_WIDTH - filled, "", (int)(done * 100));
	}
	snprintf(line, LINE_MAX_BYTES, "%s%sB read  %sB/s  %smatched", bar,
		 format_quantity((double)stats->read_bytes, text[0]),
		 format_quantity(rate, text[1]), format_quantity((double)stats->matched, text[2]));
}

void meter_draw(struct meter *meter, const struct stats *stats)
{
	struct writer_counts total = stats_output_total(stats);
	uint64_t now_ns = clock_steady_ns();
	char line[LINE_MAX_BYTES];

	if (meter->kind == METER_COUNT) {
		fprintf(stderr, "Got %" PRIu64 "\r", stats->matched);
	} else {
		if (meter->kind == METER_LIVE)
			word_live(line, meter, stats, &total, now_ns);
		else
			word_progress(line, meter, stats, now_ns);
		console_status(line);
	}
	meter->drawn_ns = now_ns;
	meter->packets = stats->matched;
	meter->bytes = total.bytes;
}

void meter_erase(const struct meter *meter)
{
	if (meter->kind == METER_COUNT && meter->drawn_ns != meter->started_ns)
		fputc('\n', stderr);
	else
		console_status("");
}
