/* What the RDMA report says of its capture points, as findings, sentences and JSON. */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "base/units.h"
#include "cli/rdma/points.h"

enum { POINT_LINES_MAX = 16, SEGMENT_LINES_MAX = 16 };

/* For printf's arguments. It lasts until the end of the enclosing block. */
#define NAME(points, point) rdma_point_name(points, point, (char[POINT_NAME_MAX]){ 0 })

static bool is_listed(const struct point_comparison *comparison, unsigned point)
{
	return comparison->points[point].part_of == point;
}

bool rdma_points_are_compared(const struct rdma_points *points)
{
	for (unsigned i = 0; points && points->comparison && i < points->comparison->point_count;
	     i++)
		if (points->comparison->points[i].is_compared)
			return true;
	return false;
}

void rdma_points_diagnose(const struct rdma_points *points, struct rdma_diagnosis *diagnosis)
{
	for (unsigned i = 0; points->comparison && i < points->comparison->segment_count; i++) {
		const struct path_segment *segment = &points->comparison->segments[i];
		const struct rdma_finding finding = {
			.kind = FINDING_LOST_BETWEEN,
			.host = rdma_hosts_find(&diagnosis->hosts, segment->source),
			.peer = rdma_hosts_find(&diagnosis->hosts, segment->destination),
			.weight = (double)segment->lost,
			.evidence = { { "lost", (double)segment->lost },
				      { "packets", (double)segment->packets },
				      { "segment", i } },
		};

		if (segment->lost)
			rdma_diagnosis_add(diagnosis, &finding);
	}
}

void rdma_word_lost_between(const struct rdma_report *report, const struct rdma_finding *finding,
			    char text[FINDING_TEXT_MAX])
{
	const struct rdma_points *points = report->points;
	const struct path_segment *segment =
		&points->comparison->segments[(size_t)rdma_finding_figure(finding, "segment")];

	snprintf(text, FINDING_TEXT_MAX,
		 "%" PRIu64 " packet%s from %s to %s %s lost between %s and %s, out of %" PRIu64
		 ".",
		 segment->lost, plural(segment->lost), segment->source, segment->destination,
		 segment->lost == 1 ? "was" : "were", NAME(points, segment->from),
		 NAME(points, segment->to), segment->packets);
}

static void word_point(FILE *out, const struct rdma_points *points, unsigned number)
{
	const struct capture_point *point = &points->comparison->points[number];
	char time[CELL_MAX];

	fprintf(out, "%s: %" PRIu64 " packet%s, ", NAME(points, number), point->packets,
		plural(point->packets));
	if (!point->is_compared) {
		fputs("none of them seen at another point.", out);
		return;
	}
	fprintf(out, "%" PRIu64 " of them seen at another point.", point->shared);
	if (point->clock_lead_ns)
		fprintf(out, " Its clock is %s %s that of %s.",
			rdma_word_time((double)llabs(point->clock_lead_ns), time),
			point->clock_lead_ns > 0 ? "ahead of" : "behind",
			NAME(points, point->reference));
	if (point->missed)
		fprintf(out, " Its capture, not the fabric, missed %" PRIu64 ".", point->missed);
}

static void word_segments(FILE *out, const struct rdma_points *points)
{
	const struct point_comparison *comparison = points->comparison;
	unsigned count = 0;

	if (!comparison->segment_count || !comparison->segments->lost)
		fprintf(out, "No packet is known to be lost between the capture points.\n");
	for (unsigned i = 0; i < comparison->segment_count; i++) {
		const struct path_segment *segment = &comparison->segments[i];

		if (segment->unconfirmed && count++ < SEGMENT_LINES_MAX)
			fprintf(out,
				"%" PRIu64 " packet%s from %s to %s passed %s, and may have been "
				"either lost or missed by %s.\n",
				segment->unconfirmed, plural(segment->unconfirmed), segment->source,
				segment->destination, NAME(points, segment->from),
				NAME(points, segment->to));
	}
	if (count > SEGMENT_LINES_MAX)
		fprintf(out, "... and %u more like that; --json lists all\n",
			count - SEGMENT_LINES_MAX);
	if (comparison->left_out)
		fprintf(out, "Past the limits, %" PRIu64 " packet%s could not be compared.\n",
			comparison->left_out, plural(comparison->left_out));
}

void rdma_word_points(FILE *out, const struct rdma_report *report)
{
	const struct rdma_points *points = report->points;
	unsigned count = 0;

	if (!rdma_points_are_compared(points))
		return;
	for (unsigned i = 0; i < points->comparison->point_count; i++) {
		if (!is_listed(points->comparison, i) || count++ >= POINT_LINES_MAX)
			continue;
		word_point(out, points, i);
		fputc('\n', out);
	}
	if (count > POINT_LINES_MAX)
		fprintf(out, "... and %u more capture points; --json lists all\n",
			count - POINT_LINES_MAX);
	word_segments(out, points);
}

static json_t *pack_point(const struct rdma_points *points, unsigned number)
{
	const struct capture_point *point = &points->comparison->points[number];

	return json_pack("{s:s, s:I, s:I, s:o, s:s?, s:o}", "name", NAME(points, number), "packets",
			 (json_int_t)point->packets, "shared", (json_int_t)point->shared, "missed",
			 point->is_compared ? json_integer((json_int_t)point->missed) : json_null(),
			 "clock_reference",
			 point->is_compared ? NAME(points, point->reference) : NULL,
			 "clock_lead_ns",
			 point->is_compared ? json_integer(point->clock_lead_ns) : json_null());
}

static json_t *pack_segment(const struct rdma_points *points, const struct path_segment *segment)
{
	return json_pack("{s:s, s:s, s:s, s:s, s:I, s:I, s:I}", "source", segment->source,
			 "destination", segment->destination, "from", NAME(points, segment->from),
			 "to", NAME(points, segment->to), "packets", (json_int_t)segment->packets,
			 "lost", (json_int_t)segment->lost, "unconfirmed",
			 (json_int_t)segment->unconfirmed);
}

void rdma_write_points_json(FILE *out, const struct rdma_report *report)
{
	const struct rdma_points *points = report->points;
	bool are_compared = rdma_points_are_compared(points);
	const struct point_comparison *comparison = are_compared ? points->comparison : NULL;

	fputs(",\n \"points\": [", out);
	for (unsigned i = 0; are_compared && i < comparison->point_count; i++)
		if (is_listed(comparison, i))
			rdma_write_json_item(out, !i, pack_point(points, i));
	fputs("],\n \"segments\": [", out);
	for (unsigned i = 0; are_compared && i < comparison->segment_count; i++)
		rdma_write_json_item(out, !i, pack_segment(points, &comparison->segments[i]));
	fprintf(out, "],\n \"not_compared\": %" PRIu64, are_compared ? comparison->left_out : 0);
}
