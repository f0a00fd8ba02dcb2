#include "writer/flow/metering.h"

void meter_span(struct flow_meter *meter, struct span *span)
{
	struct packet packets[BATCH_MAX];

	while (span->packets) {
		unsigned count = (unsigned)MIN(span->packets, BATCH_MAX);

		for (unsigned i = 0; i < count; i++)
			packets[i] = span_take_packet(span, SUMMARY_ENCODING);
		flow_meter_add(meter, packets, count);
	}
}
