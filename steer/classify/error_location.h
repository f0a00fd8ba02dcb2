/* libpcap says what is wrong with a filter but not where. These find out by compiling its parts. */
#ifndef RCAP_STEER_CLASSIFY_ERROR_LOCATION_H
#define RCAP_STEER_CLASSIFY_ERROR_LOCATION_H

#include "steer/filter/ast.h"

/* Each takes libpcap's error, may reword it, and returns a pointer into the filter. */
const char *error_location_filter(struct compiler *compiler, const char *filter, struct error *err);
const char *error_location_word(const struct ast_node *test, struct error *err);

/* False if the test is wrong whatever the member. */
bool error_location_takes_members(struct compiler *compiler, const char *test, struct error *err);

#endif
