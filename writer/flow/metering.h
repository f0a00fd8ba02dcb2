/* Feeds a meter from a lane of packet summaries (base/flow/summary.h). For the writer's thread. */
#ifndef RCAP_WRITER_FLOW_METERING_H
#define RCAP_WRITER_FLOW_METERING_H

#include "base/flow/meter.h"
#include "writer/sink.h"

/* How such a lane encodes its records. */
#define SUMMARY_ENCODING PCAP_NANO

struct flow_meter *meter_open(const struct flow_meter_config *config, struct error *err);
/* Takes the whole span. */
void meter_span(struct flow_meter *meter, struct span *span);
/* With each tick of the sink. */
void meter_tick(struct flow_meter *meter, uint64_t complete_ns);

#endif
