/* The words of libpcap's filter language, but for a few of rare link types. */
#ifndef RCAP_STEER_FILTER_KEYWORDS_H
#define RCAP_STEER_FILTER_KEYWORDS_H

#include <stdbool.h>
#include <stddef.h>

#include "base/spelling.h"

/* Both take any case. Constants are such as tcp-syn and icmp-echo. */
bool is_filter_keyword(const char *text, size_t bytes);
bool is_filter_constant(const char *text, size_t bytes);

void keywords_offer(struct spelling *spelling);

#endif
