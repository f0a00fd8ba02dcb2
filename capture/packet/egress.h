/*
 * What becomes of frames after an interface has accepted them. Its queue discipline may drop them
 * later, and so may its driver; a link that goes down empties the queue. The kernel counts these
 * for the interface and not for a sender, so each drop is charged to this one while it has frames
 * that are not known to have left. For one thread.
 */
#ifndef RCAP_CAPTURE_PACKET_EGRESS_H
#define RCAP_CAPTURE_PACKET_EGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct egress_reading {
	bool known;
	uint32_t queue_handle, carrier_changes;
	uint32_t drops; /* wraps */
	uint32_t queued;
};

/* Starts zeroed. The sender adds to `pending` and `refused`. */
struct egress {
	unsigned index;
	struct egress_reading last;
	uint64_t pending;   /* accepted, and not known to have left */
	uint64_t refused;   /* since the last reading: drops that the sender was told of */
	bool may_be_queued; /* the sender has seen some of `pending` wait */
};

struct egress_outcome {
	uint64_t sent, lost;
};

struct egress_reading egress_read(unsigned interface_index);

/* Takes out of `pending` the frames whose fate this later reading shows. */
struct egress_outcome egress_settle(struct egress *egress, struct egress_reading now);

#endif
