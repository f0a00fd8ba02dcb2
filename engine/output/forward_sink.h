/* An output that sends its packets out of another interface, as for an IDS. */
#ifndef RCAP_ENGINE_OUTPUT_FORWARD_SINK_H
#define RCAP_ENGINE_OUTPUT_FORWARD_SINK_H

#include "writer/file/capture_file.h"

/* Fails unless the interface exists, and what it sends cannot come back on a captured link. */
int forward_check(const char *interface, const struct link_table *captured, struct error *err);

/* Needs CAP_NET_RAW, which the writer's thread then does not. Copies the name and the format. */
struct sink *forward_sink_open(const char *interface, const struct file_format *format,
			       const struct notifier *notifier, struct error *err);

#endif
