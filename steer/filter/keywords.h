/*
 * The words of libpcap's filter language, apart from a few for rare link types. They serve for
 * spelling advice, and to let a rules file use capitals. Any thread may call.
 */
#ifndef RCAP_STEER_FILTER_KEYWORDS_H
#define RCAP_STEER_FILTER_KEYWORDS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/spelling.h"

/* Both take any case. Constants are such as tcp-syn and icmp-echo. */
bool is_filter_keyword(const char *text, size_t bytes);
bool is_filter_constant(const char *text, size_t bytes);

/* Offers each keyword as a correction. */
void keywords_offer(struct spelling *spelling);

/*
 * Turns the filter's keywords, constants and port names to lower case, the only case that libpcap
 * knows. Where a name is due, capitals are how one writes a host called "GATEWAY", so they stay.
 */
void keywords_lower(char *filter);

#endif
