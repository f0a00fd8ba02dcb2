/* libpcap says what is wrong with a filter but not where. These find out by compiling its parts. */
#ifndef RCAP_STEER_CLASSIFY_BLAME_H
#define RCAP_STEER_CLASSIFY_BLAME_H

#include "steer/filter/phrase.h"

/* Each takes libpcap's error, may reword it, and returns a pointer into the filter. */
const char *blame_filter(struct compiler *compiler, const char *filter, struct error *err);
const char *blame_word(const struct phrase_node *test, struct error *err);

/* The test with the member in place of its `$name`, to free(). NULL if that is no single value. */
char *blame_with_member(const char *test, const char *member, struct error *err);

/* False if the test is wrong whatever the member. */
bool blame_takes_members(struct compiler *compiler, const char *test, struct error *err);

#endif
