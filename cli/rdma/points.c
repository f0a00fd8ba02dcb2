/*
 * A recording of several files is one point. In a file that stands alone each interface is one,
 * since the file may have been merged from several hosts' captures.
 */
#include "cli/rdma/points.h"

#include <string.h>

#include "base/escape.h"
#include "base/hash.h"
#include "capture/file/files.h"
#include "cli/term/console.h"

static const struct recording *recording_of(const struct rdma_points *points,
					    const struct link *link)
{
	return &points->recordings->items[link->recording - 1];
}

static unsigned number_points(struct rdma_points *points, uint64_t families[POINTS_MAX])
{
	unsigned count = 0;

	for (unsigned i = 0; i < points->link_count; i++) {
		const struct link *link = &points->links->links[i];
		uint16_t *known = &points->points_in_recording[link->recording];

		if (!link->recording)
			continue;
		if (!*known || recording_of(points, link)->file_count == 1) {
			families[count] = hash_mix(recording_of(points, link)->family, *known);
			points->point_of_recording[link->recording] = (uint16_t)count;
			points->link_of_point[count++] = (uint16_t)i;
			++*known;
		}
		points->point_of_link[i] = points->point_of_recording[link->recording];
	}
	return count;
}

int rdma_points_start(struct rdma_points *points, struct session *session, struct error *err)
{
	uint64_t families[POINTS_MAX];
	unsigned count;

	if (!session->sources.files)
		return 0;
	points->recordings = file_source_recordings(session->sources.files);
	points->links = &session->sources.links;
	points->link_count = points->links->count;
	if (points->recordings->are_too_many) {
		console_warn(
			"the files are of more than %d recordings, and are read as those of one "
			"capture point",
			RECORDINGS_MAX);
		return 0;
	}
	count = number_points(points, families);
	if (count < 2)
		return 0;
	points->points = points_new(count, families, clock_utc_ns(), err);
	return points->points ? 0 : -1;
}

void rdma_points_destroy(struct rdma_points *points)
{
	points_free(points->points);
}

int rdma_points_add(struct rdma_points *points, const struct packet *packet, struct error *err)
{
	const struct link *link = &points->links->links[packet->link];
	unsigned point = packet->link < points->link_count
				 ? points->point_of_link[packet->link]
				 : points->point_of_recording[link->recording];

	points->has_failed = points_add(points->points, point, link->linktype, packet, err);
	return points->has_failed ? -1 : 0;
}

int rdma_points_finish(struct rdma_points *points, struct rdma *rdma, struct error *err)
{
	if (!points->points)
		return 0;
	points->comparison = points_finish(points->points, rdma, err);
	return points->comparison ? 0 : -1;
}

void rdma_points_note_loss(const struct rdma_points *points, unsigned recording, uint64_t packets)
{
	for (unsigned i = 0; points->comparison && i < points->comparison->point_count; i++)
		if (points->links->links[points->link_of_point[i]].recording == recording)
			comparison_note_loss(points->comparison, i, packets);
}

const char *rdma_point_name(const struct rdma_points *points, unsigned point,
			    char name[POINT_NAME_MAX])
{
	enum { PATH_BYTES_MAX = POINT_NAME_MAX - LINK_NAME_MAX - 32 };
	const struct link *link = &points->links->links[points->link_of_point[point]];
	const struct recording *recording = recording_of(points, link);
	size_t cut = recording->name_bytes - MIN(recording->name_bytes, PATH_BYTES_MAX);
	unsigned siblings = points->points_in_recording[link->recording];
	char raw[POINT_NAME_MAX];
	int used = sprintf(raw, "%s%.*s", cut ? "..." : "", (int)(recording->name_bytes - cut),
			   recording->path + cut);

	if (siblings > 1)
		snprintf(raw + used, POINT_NAME_MAX - (size_t)used,
			 *link->name ? " interface %u (%s)" : " interface %u%s",
			 point + siblings - 1 - points->point_of_recording[link->recording],
			 link->name);
	return escape_text(raw, name, POINT_NAME_MAX);
}
