/*
 * Spans of flow lines (format/flow/line.h), for the sinks of files. A line stands for all the
 * packets of its record, and such a span counts those.
 */
#ifndef RCAP_WRITER_FLOW_LINES_H
#define RCAP_WRITER_FLOW_LINES_H

#include "writer/span.h"

/* Of a span that is not empty. */
size_t lines_first_bytes(const struct span *span);
uint64_t lines_first_ns(const struct span *span);
/* Records are written as they end, so this need not be the first line's. */
uint64_t lines_oldest_ns(const struct span *span);

/* As span_take(), but it knows no limit of packets. */
struct span lines_take(struct span *span, struct span_limit limit);

#endif
