/*
 * Some drivers count real drops only in rx_dropped, where the kernel also counts the frames that a
 * capture saw and no protocol wanted (Linux dev.c:__netif_receive_skb_core). This tells the two
 * apart, with sockets that count the frames that are neither IP nor ARP. A veth's peer knows
 * better, but asking in its namespace takes CAP_NET_ADMIN. For one thread.
 */
#ifndef RCAP_CAPTURE_NETDEV_LINK_UNWANTED_H
#define RCAP_CAPTURE_NETDEV_LINK_UNWANTED_H

#include <stdbool.h>
#include <stdint.h>

#include "base/net/loss.h"

enum { UNWANTED_DEVICES_MAX = 256 };

/* Starts zeroed. */
struct unwanted {
	bool is_open;
	int fds[2]; /* for the untagged frames, and the tagged */
	bool took_untagged, carries_untagged;
	/*
	 * Set by the caller. A capture's socket counts as wanting an untagged frame, unless a qdisc
	 * or an upper device comes between it and the protocols.
	 */
	bool untagged_can_raise;
	uint64_t carried;     /* counted during the last reading, and not in its rx_dropped */
	bool is_new;	      /* so are the devices, and `carried` may be too high */
	bool some_are_wanted; /* not every frame that it counts raises rx_dropped */
};

/*
 * Counts on these devices from now on. `only_index` is the one device that there can ever be, or 0.
 * The first call needs CAP_NET_RAW. It is closed if it fails.
 */
bool unwanted_count_on(struct unwanted *unwanted, unsigned only_index, const unsigned *indexes,
		       unsigned count);
/*
 * Takes the sockets off the kernel's receive path, until unwanted_count_on(). Needs no privilege.
 */
void unwanted_pause(struct unwanted *unwanted);
void unwanted_close(struct unwanted *unwanted);

/* The frames since the last call. */
uint64_t unwanted_take(struct unwanted *unwanted);

/* The real drops in a rise of rx_dropped, given the takes right before and after its reading. */
struct loss_count unwanted_subtract(struct unwanted *unwanted, uint64_t rise, uint64_t before,
				    uint64_t after);

#endif
