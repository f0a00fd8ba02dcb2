/*
 * The frames that an interface dropped before a capture could see them. They are the whole
 * interface's, matching or not, so they stand outside rcap's sums. A bond, a bridge or a VLAN
 * device has those of the devices under it, and "any" those of all. For one thread.
 */
#ifndef RCAP_CAPTURE_NETDEV_LINK_DROPS_H
#define RCAP_CAPTURE_NETDEV_LINK_DROPS_H

#include "base/net/packet.h"
#include "capture/netdev/link_counters.h"
#include "capture/netdev/link_unwanted.h"

/* With more devices than this, the counts are a lower bound. */
enum { LINK_DEVICES_MAX = UNWANTED_DEVICES_MAX };

/* Starts zeroed. */
struct link_drops {
	/* What the capture depends on. They may change between updates. */
	enum direction direction;
	bool bypasses_driver; /* so the driver's full ring costs it nothing */
	bool misses_roce;     /* it may want offloaded RoCE, and cannot see it */

	struct missed missed; /* since the first reading, without the outages */
	uint64_t rx_dropped;  /* mostly frames that were captured, and that no protocol wanted */
	bool roce_in_use;     /* a device has handled some since its driver was loaded */

	struct unwanted unwanted;
	uint64_t mixed[DROP_CAUSES]; /* this update's rises of rx_dropped that may hold drops */
	uint64_t frames, frames_since_ns; /* that the devices have received lately */
	bool is_busy;

	unsigned device_count;
	struct link_counters devices[LINK_DEVICES_MAX];
};

/* Adds what has risen between two readings of a device. A count that fell was reset to zero. */
void link_drops_note(struct link_drops *drops, const struct link_counters *before,
		     const struct link_counters *now);

/* Reads the devices, and notes that. The index is 0 for "any". */
void link_drops_update(struct link_drops *drops, unsigned interface_index);
/* How long after one update the next is due. */
uint64_t link_drops_period_ns(const struct link_drops *drops);
/* Gives up what the updates have opened. The counts stay, and updates may follow. */
void link_drops_close(struct link_drops *drops);

#endif
