/* Feeds a meter from a lane of packet summaries (base/flow/summary.h). For the writer's thread. */
#ifndef RCAP_WRITER_FLOW_METERING_H
#define RCAP_WRITER_FLOW_METERING_H

#include "base/flow/meter.h"
#include "writer/span.h"

/* How such a lane encodes its records. */
#define SUMMARY_ENCODING PCAP_NANO

/* Takes the whole span. */
void meter_span(struct flow_meter *meter, struct span *span);

#endif
