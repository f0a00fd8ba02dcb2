/*
 * Sends Ethernet frames in batches through a packet socket. The caller owns the descriptor, and
 * uses it from one thread at a time.
 */
#ifndef RCAP_CAPTURE_PACKET_SENDER_H
#define RCAP_CAPTURE_PACKET_SENDER_H

#include "base/clock.h"
#include "base/net/packet.h"
#include "capture/netdev/interface.h"

#define SENDER_WAIT_NS (200 * NS_PER_MS)

/*
 * Returns a descriptor, or -1. Opening needs CAP_NET_RAW, but sending does not, on this interface
 * or any other.
 */
int sender_open(const char *interface_name, struct error *err);

/*
 * Sends from the front of at most BATCH_MAX packets. The kernel cuts TCP frames that exceed the MTU
 * into segments. Returns how many went, or -errno for the first: -EAGAIN after SENDER_WAIT_NS with
 * no room, -ENOBUFS if it was dropped, and -EMSGSIZE if it is too large and cannot be cut. Fewer
 * than `count` means that the next one failed in one of these ways.
 */
int sender_send(int fd, const struct interface *interface, const struct packet *packets,
		unsigned count);

/* Whether frames that were sent still wait in the kernel. */
bool sender_has_backlog(int fd);

#endif
