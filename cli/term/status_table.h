/*
 * The statistics of a running `rcap run`, as tables on standard output. They come as the JSON of
 * stats_json(), from the control socket.
 */
#ifndef RCAP_CLI_TERM_STATUS_TABLE_H
#define RCAP_CLI_TERM_STATUS_TABLE_H

#include <jansson.h>
#include <stdbool.h>

struct status_view {
	size_t columns; /* longer lines are cut */
	size_t lines;	/* tables are shortened to fit, as far as they can be */
	bool redraws;	/* each line erases what was to its right */
};

/* Rates are those since `before`, which may be NULL. Returns -1 if there is no memory. */
int status_table_print(json_t *now, json_t *before, const struct status_view *view);

#endif
