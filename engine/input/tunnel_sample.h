/*
 * Finds out from a small sample whether a source carries mostly tunnels, so that a capture which
 * matched nothing can say why. One thread at a time may use it.
 */
#ifndef RCAP_ENGINE_INPUT_TUNNEL_SAMPLE_H
#define RCAP_ENGINE_INPUT_TUNNEL_SAMPLE_H

#include "base/net/tunnel.h"

/* Starts as all zeroes. */
struct tunnel_sample {
	struct tunnel_set stripped; /* what `decap` takes off, which counts as no tunnel */
	uint64_t packets, tunnels;
	struct tunnel_set found; /* their kinds and ports */
	uint64_t batches, next_batch;
	bool listens;
	int fd;
};

void tunnel_sample_add_batch(struct tunnel_sample *sample, const struct batch *batch);

/* For a stream of any length: it looks at the first batches, and then at ever fewer. */
static inline void tunnel_sample_offer(struct tunnel_sample *sample, const struct batch *batch)
{
	if (sample->batches++ == sample->next_batch)
		tunnel_sample_add_batch(sample, batch);
}

/* Samples the start of a regular file. */
void tunnel_sample_read_file(struct tunnel_sample *sample, const char *path);

/*
 * A capture's own filter hides what it rejects, so this opens a small socket that has none. It
 * needs CAP_NET_RAW, and without that the sample stays empty. The index 0 is every interface.
 */
void tunnel_sample_listen(struct tunnel_sample *sample, int interface_index);
/* Takes what has arrived, and closes the socket once that is enough. */
void tunnel_sample_receive(struct tunnel_sample *sample);
/* May be repeated. */
void tunnel_sample_close(struct tunnel_sample *sample);

static inline bool tunnel_sample_is_mostly_tunnels(const struct tunnel_sample *sample)
{
	return sample->tunnels > sample->packets / 2;
}

#endif
