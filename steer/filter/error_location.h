/*
 * libpcap says what is wrong with a filter, but not where. These functions find out, by compiling
 * its tests one at a time. They use the caller's compiler, on the caller's thread.
 */
#ifndef RCAP_STEER_FILTER_ERROR_LOCATION_H
#define RCAP_STEER_FILTER_ERROR_LOCATION_H

#include "steer/filter/ast.h"

/* Each takes libpcap's error, may reword it, and returns a pointer into the filter. */
const char *error_location_filter(struct compiler *compiler, const char *filter, struct error *err);
const char *error_location_word(const struct ast_node *test, struct error *err);

/* False if a test of a set is wrong whatever the member, so that no member is reported for it. */
bool error_location_takes_members(struct compiler *compiler, const char *test, struct error *err);

#endif
