/*
 * Which flow each packet of a batch belongs to. A packet is parsed at most once, and only if
 * somebody asks for it. A `struct batch_flows` is for one worker, and outlasts reloads.
 *
 * A flow here is one direction of a conversation, since a worker may never see the other. The flow
 * of a tunnel's packet is that of its innermost packet, and the flow of a fragment is that of its
 * datagram.
 */
#ifndef RCAP_BASE_NET_FLOW_KEY_H
#define RCAP_BASE_NET_FLOW_KEY_H

#include "base/net/packet.h"

/* Unused bytes are zero. */
struct flow_key {
	uint8_t source[16], destination[16]; /* an IPv4 address fills the first four bytes */
	uint8_t ports[4];		     /* as on the wire; or ICMP's type and code */
	uint8_t protocol, ip_version, unused[2];
	/* Stands for the interface, the VLANs and the tunnel, because tenants reuse addresses. */
	uint64_t segment;
};

struct packet_flow {
	struct flow_key key; /* all zero if the packet is not IP */
	uint64_t hash;	     /* of the key, with this worker's random seed */
	uint32_t datagram;   /* a serial number that its fragments share; 0 if it is whole */
	bool is_later_fragment;
	uint8_t tcp_flags;
};

struct batch_flows {
	uint64_t parsed; /* a mask; clear it for each new batch */
	uint64_t known;
	struct packet_flow packets[BATCH_MAX];
};

/* NULL with errno on failure. Release it with free(). */
struct batch_flows *batch_flows_new(void);

/*
 * Fills in `packets` for those in the mask, and returns the ones whose flow is known. The others
 * have at most addresses and a segment in their key: they are not IP, or have a flaw in their
 * headers, or are a tunnel that cannot be read, or a fragment whose first has not been asked for.
 */
uint64_t batch_flows_read(struct batch_flows *flows, const struct batch *batch, uint64_t mask);

#endif
