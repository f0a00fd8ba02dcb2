/*
 * Finds what lies in the directory of a rules file and is in no budget: the recordings of outputs
 * that have left the rules, and other files among those of the outputs. It removes nothing.
 * Any thread may call.
 */
#ifndef RCAP_WRITER_ARCHIVE_SURVEY_H
#define RCAP_WRITER_ARCHIVE_SURVEY_H

#include "writer/retention/floor.h"

/* Past this many directories, the last entry stands for the rest under the name of their parent. */
enum { UNBUDGETED_MAX = 16 };

struct unbudgeted {
	const struct volume_survey *survey;
	char directory[PATH_MAX];
	uint64_t files, bytes;
};

struct volume_survey;

/* Borrows both. NULL for want of memory. */
struct volume_survey *survey_new(const char *directory, struct floor *floor);
void survey_free(struct volume_survey *survey);

/* Call it often. It looks at a few files at a time, so that it never stalls a writer. */
void survey_step(struct volume_survey *survey, const struct notifier *notifier);
/* The outputs have changed, so the next round is due. */
void survey_request_round(struct volume_survey *survey);
/*
 * Adds the findings of the last whole round to a list, unless it has them or is full. Returns the
 * new count. Never waits for the disk.
 */
unsigned survey_add_findings(struct volume_survey *survey, struct unbudgeted list[UNBUDGETED_MAX],
			     unsigned count);

#endif
