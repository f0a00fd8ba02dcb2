/*
 * A flow record as a line of JSON, version 1: see docs/formats.md. The keys always come in one
 * order, with no spaces, and any new ones will follow them. Any thread may call.
 */
#ifndef RCAP_FORMAT_FLOW_LINE_H
#define RCAP_FORMAT_FLOW_LINE_H

#include "base/flow/record.h"

#define FLOW_LINE_START "{\"version\":1,\"first_ns\":"

enum { FLOW_LINE_MAX = 640 };

/* Writes at most FLOW_LINE_MAX bytes, the last a newline, and returns their end. */
char *flow_line_write(char *at, const struct flow_record *record);

/*
 * Reads a line as flow_line_write() gives it, and not JSON at large. `newline` points at its last
 * byte. The Community ID is skipped, since the tuple gives it. False if it is anything else.
 */
bool flow_line_read(const char *line, const char *newline, struct flow_record *record);

/* Reads no more than that one value, from a line that is known to be sound. */
uint64_t flow_line_first_ns(const char *line);

#endif
