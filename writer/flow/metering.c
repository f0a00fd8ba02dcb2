#include "writer/flow/metering.h"

struct flow_meter *meter_open(const struct flow_meter_config *config, struct error *err)
{
	struct flow_meter *meter = flow_meter_new(config);

	if (!meter)
		fail(err, errno, NULL, "cannot allocate a table of flows");
	return meter;
}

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

/* Once the workers have ended, their watermark is in the far future, where no minute ends. */
void meter_tick(struct flow_meter *meter, uint64_t complete_ns)
{
	if (complete_ns > INT64_MAX)
		flow_meter_flush(meter);
	else
		flow_meter_advance(meter, complete_ns);
}
