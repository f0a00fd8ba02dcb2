/* A file's upload begins when it is closed, so it shows at the start of the next one. */
#include "fleet/ship/own_uploads.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "base/net/flow_key.h"
#include "base/units.h"
#include "fleet/s3/s3.h"
#include "format/pcap/reader.h"

/* What a cut-off leaves of an upload is less than half of this, and does no harm. */
#define SAMPLE_BYTES (4 * MIB)

struct capture_sample {
	struct flow_key store; /* as the destination */
	uint64_t bytes, store_bytes;
};

static void add_batch(struct capture_sample *sample, struct batch_flows *flows,
		      const struct batch *batch)
{
	const struct flow_key *store = &sample->store;
	uint64_t known;

	flows->parsed = 0;
	known = batch_flows_read(flows, batch, batch_mask(batch->count));
	for (unsigned i = 0; i < batch->count; i++) {
		const struct flow_key *key = &flows->packets[i].key;

		sample->bytes += batch->packets[i].caplen;
		if (known >> i & 1 && key->protocol == IPPROTO_TCP &&
		    !memcmp(key->destination, store->destination, sizeof(key->destination)) &&
		    !memcmp(key->ports + 2, store->ports + 2, 2))
			sample->store_bytes += batch->packets[i].caplen;
	}
}

/* Whoever examines the file reports its damage. */
static void take_sample(struct capture_sample *sample, const char *path)
{
	struct link_table *links = calloc(1, sizeof(*links));
	struct batch_flows *flows = batch_flows_new();
	struct reader reader;
	struct error ignored;
	struct batch batch;

	if (links && flows) {
		if (!reader_open(&reader, path, INPUT_FRUGAL, links, &ignored))
			while (sample->bytes < SAMPLE_BYTES &&
			       reader_read(&reader, &batch, &ignored) == READ_MORE)
				add_batch(sample, flows, &batch);
		reader_close(&reader);
	}
	free(flows);
	free(links);
}

void own_uploads_look_in(struct ship_channel *channel, const char *path)
{
	struct http_peer peer = s3_last_peer();
	struct capture_sample sample = {
		.store.ports = { 0, 0, (uint8_t)(peer.port >> 8), (uint8_t)peer.port },
	};

	if (channel->has_met_own_uploads ||
	    inet_pton(strchr(peer.address, ':') ? AF_INET6 : AF_INET, peer.address,
		      sample.store.destination) != 1)
		return;
	take_sample(&sample, path);
	if (sample.store_bytes < SAMPLE_BYTES / 2)
		return;
	channel->has_met_own_uploads = true;
	notify(channel->state->config.notifier,
	       "warning: %s holds uploads to the store. If they are this shipper's, they are "
	       "recorded and shipped without end, and push other packets off the disk: put "
	       "`ignore: host %s and tcp port %u` above its capture rule",
	       path, peer.address, peer.port);
}
