/* Sends Ethernet frames in batches through a packet socket. For one thread at a time. */
#ifndef RCAP_CAPTURE_SENDER_H
#define RCAP_CAPTURE_SENDER_H

#include "base/packet.h"
#include "capture/interface.h"

/* Needs CAP_NET_RAW; sending does not, on this interface or any other. Returns a descriptor. */
int sender_open(const char *interface_name, struct error *err);

/*
 * Sends from the front of at most BATCH_MAX packets, without waiting. The kernel cuts TCP frames
 * that exceed the MTU into segments. Returns how many went, or -errno for the first: -EAGAIN until
 * the descriptor is writable, and -EMSGSIZE if it is too large and cannot be cut.
 */
int sender_send(int fd, const struct interface *interface, const struct packet *packets,
		unsigned count);

#endif
