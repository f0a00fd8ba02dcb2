/*
 * Puts the frames of a packet ring on one time scale. The card has stamped the received ones with
 * its time of day, which may be TAI or run free, and the kernel has stamped the rest with UTC. It
 * borrows the ring and the clocks, and is read by the ring's worker.
 */
#ifndef RCAP_CAPTURE_STAMPS_CONVERT_H
#define RCAP_CAPTURE_STAMPS_CONVERT_H

#include "capture/mlx5/steering/relay.h"
#include "capture/packet/ring.h"

struct stamp_relay {
	_Alignas(CACHE_LINE) struct relay relay;
	struct packet_ring *ring;
	const struct card_clock *to_utc, *to_own;
	struct tick_scale utc, own;
	uint64_t utc_version, own_version;
	atomic_bool met_unstamped; /* a received frame had only the host's stamp; for any thread */
};

/* `to_utc` converts the card's stamps. With `to_own`, from UTC, all are put on the card's scale. */
struct queue *stamp_relay_init(struct stamp_relay *stamps, struct packet_ring *ring,
			       const struct card_clock *to_utc, const struct card_clock *to_own);

#endif
