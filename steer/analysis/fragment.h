/*
 * Recognises IP fragments, and widens covers to hold them.
 *
 * Only the first fragment of a datagram has ports, so libpcap's `port 53` misses the others. rcap
 * gives them the verdict of the first (steer/classify/follow.c), and so they must reach it too.
 * Nothing here has state, so any thread may call.
 */
#ifndef RCAP_STEER_ANALYSIS_FRAGMENT_H
#define RCAP_STEER_ANALYSIS_FRAGMENT_H

#include "base/macros.h"
#include "base/net/layout.h"
#include "base/net/packet.h"
#include "steer/analysis/cover.h"

enum {
	FRAGMENT_HEADER_BYTES = 8,     /* IPv6's */
	FRAGMENT_LINK_BYTES_MAX = 128, /* behind more tags or labels, nothing is a fragment */
};

/* What the fragments of one datagram share. Has no padding, so keys compare with memcmp(). */
struct datagram_key {
	uint8_t addresses[32]; /* source, then destination, as in the packet */
	uint32_t id;
	uint32_t vlans;	   /* their IDs and those of its tunnels, since tenants reuse addresses */
	uint32_t protocol; /* 0 in IPv6, where only the first fragment's counts */
	uint32_t family;   /* enum family */
};

struct fragment {
	struct datagram_key key;
	uint32_t start, end; /* of its data within the datagram's */
	bool is_last;
	uint32_t link_bytes; /* before the IP header */
	/* IPv6, from the IP header: the Fragment header, and the byte that announces it. */
	uint32_t header_at, announced_at;
};

/* What a filter that follows fragments can read of a first one. */
static inline uint32_t reach_with_fragment_header(uint32_t reach)
{
	return MIN(reach + FRAGMENT_HEADER_BYTES, SNAPLEN_MAX);
}

/* Looks past VLAN tags, MPLS labels and PPPoE. False for a packet that is whole, or cut short. */
bool fragment_find(struct fragment *fragment, const struct packet *packet, uint32_t linktype,
		   const struct layout *layout);

/*
 * Copies a first fragment from its IP header on, as a packet that was never fragmented. Returns how
 * many bytes that made, at most `room`, which is at least an IPv6 header.
 */
uint32_t fragment_copy_as_whole(uint8_t *to, uint32_t room, const struct fragment *fragment,
				const struct packet *packet);

/*
 * Adds cubes that hold every fragment of each datagram in `cover`, and of any datagram that could
 * be confused with one. The cubes hold whole packets too: the caller tests separately for being a
 * fragment. Returns 0 or -ENOMEM.
 */
int fragment_cover_add(struct cover *fragments, const struct cover *cover);

/* Fills an empty cover with all IP packets that have the addresses of one in `cover`. */
int cover_of_addresses(struct cover *addresses, const struct cover *cover);

#endif
