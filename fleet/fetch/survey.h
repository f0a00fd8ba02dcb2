/*
 * Looks into shipped captures before they are merged, many at a time. Most are ruled out by their
 * index, and are never opened. For the main thread, after s3_input_start().
 */
#ifndef RCAP_FLEET_FETCH_SURVEY_H
#define RCAP_FLEET_FETCH_SURVEY_H

#include "capture/file/remote.h"
#include "fleet/fetch/captures.h"

struct survey_request {
	struct shipped_captures *captures; /* sorted */
	const struct index_query *query;
	bool wants_statistics; /* a pcapng file that tells of losses is then of use without a match
				*/
	bool is_quiet;	       /* about captures with no index */
};

/*
 * Fills in the files that may hold a match, which borrow the captures' strings, and counts those
 * that cannot be read in `remote->unread`. Free the files even after a failure.
 */
int remote_files_survey(struct remote_files *remote, const struct survey_request *request,
			struct error *err);
void remote_files_free(struct remote_files *remote);

#endif
