/* Points in time as people type and read them. Any thread may call. */
#ifndef RCAP_BASE_TIMESTAMP_H
#define RCAP_BASE_TIMESTAMP_H

#include <stdint.h>

#include "base/error.h"

/*
 * "2026-01-02T14:05:00Z", "2026-01-02 14:05", "2026-01-02", "14:05", "1767362700.5", "-10m" or
 * "now". With no zone it is local time. Refuses what could mean two times, and says why.
 */
int timestamp_parse(const char *text, uint64_t now_ns, uint64_t *time_ns, struct error *err);

/* RFC 3339 in local time, to the second. Returns text. */
enum { TIMESTAMP_TEXT_MAX = 40 };
const char *timestamp_format(uint64_t time_ns, char text[TIMESTAMP_TEXT_MAX]);

#endif
