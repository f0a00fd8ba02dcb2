/*
 * The capture points of an RDMA report: which files and interfaces they are, and what the report
 * says of them. With fewer than two, it is not in use and says nothing. For one thread at a time.
 */
#ifndef RCAP_CLI_RDMA_POINTS_H
#define RCAP_CLI_RDMA_POINTS_H

#include "capture/file/recordings.h"
#include "cli/rdma/report.h"
#include "decode/rdma/points/points.h"

enum { POINT_NAME_MAX = 400 };

/* Starts as zeroes. */
struct rdma_points {
	struct points *points;		     /* NULL unless there are several */
	struct point_comparison *comparison; /* NULL until they are finished */
	const struct link_table *links;
	const struct recordings *recordings;
	bool has_failed;     /* to hold a packet, so there can be no report */
	unsigned link_count; /* at the start */
	uint16_t point_of_link[LINKS_MAX], point_of_recording[RECORDINGS_MAX + 1];
	uint16_t link_of_point[POINTS_MAX];
	uint16_t points_in_recording[RECORDINGS_MAX + 1];
};

/* Before the first packet. Borrows from the session. */
int rdma_points_start(struct rdma_points *points, struct session *session, struct error *err);
void rdma_points_destroy(struct rdma_points *points);

/* Only if it is in use. */
int rdma_points_add(struct rdma_points *points, const struct packet *packet, struct error *err);
/* Hands any packets that it holds to the analysis. */
int rdma_points_finish(struct rdma_points *points, struct rdma *rdma, struct error *err);

/* After that: a recording states that it lost this many packets. */
void rdma_points_note_loss(const struct rdma_points *points, unsigned recording, uint64_t packets);

/* Safe for a terminal. Of a very long path, it is the end. */
const char *rdma_point_name(const struct rdma_points *points, unsigned point,
			    char name[POINT_NAME_MAX]);

/* From points_report.c. */

void rdma_points_diagnose(const struct rdma_points *points, struct rdma_diagnosis *diagnosis);
void rdma_word_lost_between(const struct rdma_report *report, const struct rdma_finding *finding,
			    char text[FINDING_TEXT_MAX]);
/* Whether any points share packets. Accepts NULL. */
bool rdma_points_are_compared(const struct rdma_points *points);
/* Lines that are safe for a terminal, but not for HTML. */
void rdma_word_points(FILE *out, const struct rdma_report *report);
/* Members, each after a comma. */
void rdma_write_points_json(FILE *out, const struct rdma_report *report);

#endif
