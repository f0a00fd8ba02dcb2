/* The work that a sender's kernel leaves to its adapter: segmenting, checksums and tagging. */
#ifndef NICSIM_HOST_OFFLOAD_H
#define NICSIM_HOST_OFFLOAD_H

#include <linux/virtio_net.h>

#include "tests/nicsim/card/frames.h"

struct unfinished {
	struct virtio_net_hdr work;
	uint8_t *data; /* may be changed */
	unsigned length;
	uint16_t tag_type, tag; /* to be inserted, unless tag_type is 0 */
};

/* Adds the frames that a wire would carry. False if the work is of a kind not modelled. */
bool offload_finish(const struct unfinished *packet, struct frames *out);

#endif
