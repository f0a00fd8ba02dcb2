/* `output NAME ipfix HOST:PORT`: flow records for a collector. */
#include <zlib.h>

#include "engine/output/output.h"
#include "writer/flow/ipfix_sink.h"

/* Collectors tell one host's exporters apart by their domain, so each gets one of its own. */
static struct sink *open_ipfix(struct output_stream *stream, struct error *err)
{
	const struct output *output = stream->output;
	const char *name = output->config.name;
	uint32_t domain = (uint32_t)crc32(0, (const uint8_t *)name, (unsigned)strlen(name));

	return ipfix_sink_new(output->config.path, domain + stream->first_worker,
			      output_meter_config(stream), output->notifier, err);
}

const struct output_kind output_to_ipfix = {
	.syntax = { "ipfix", "a collector", OUTPUT_TARGET_COLLECTOR, OUTPUT_PER_QUEUE },
	.is_feed = true,
	.meters_flows = true,
	.counts_ip_bytes = true,
	.opens_late = true,
	.open = open_ipfix,
};
