/*
 * The sink of `output NAME ipfix`. It meters packet summaries, and sends the records to a
 * collector. Its writer owns it (writer/sink.h).
 */
#ifndef RCAP_WRITER_FLOW_IPFIX_SINK_H
#define RCAP_WRITER_FLOW_IPFIX_SINK_H

#include "writer/flow/metering.h"

/* Borrows the pointers, and sends nothing yet. `domain` is its observation domain. */
struct sink *ipfix_sink_new(const char *collector, uint32_t domain, struct flow_meter_config meter,
			    const struct notifier *notifier, struct error *err);

#endif
