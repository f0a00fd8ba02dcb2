/*
 * Finds the packet inside a tunnel, or inside several. It never reads past the captured bytes,
 * changes nothing, keeps no state and allocates nothing, so any thread may call it.
 */
#ifndef RCAP_BASE_NET_TUNNEL_H
#define RCAP_BASE_NET_TUNNEL_H

#include "base/net/headers.h"
#include "base/net/tunnel_set.h"

enum { TUNNEL_DEPTH_MAX = 4 };

enum tunnel_result {
	TUNNEL_NONE, /* none of the set, or one that carries neither Ethernet nor IP */
	TUNNEL_FOUND,
	TUNNEL_MALFORMED, /* by its port or protocol it is one, but it is unsound or cut short */
	TUNNEL_TOO_DEEP,
};

/* One tunnel. It points into the packet. */
struct tunnel {
	enum tunnel_kind kind;
	bool has_id;
	/* It was read from a first fragment, so the rest of `inner` is in other packets. */
	bool is_partial;
	uint32_t id;	       /* the VNI, GRE key or ERSPAN session */
	uint32_t linktype;     /* of `inner`: LINK_ETHERNET, or LINK_RAW for bare IP */
	const uint8_t *header; /* the tunnel's own, after IP or UDP */
	/*
	 * It ends where the outer packet does, before any padding, and holds at least an Ethernet
	 * or IP header. Its length is greater if a TZSP tag says so.
	 */
	struct slice inner;
};

/* The tunnels of one packet, from the outside in. */
struct tunnels {
	unsigned depth; /* 0 if the packet is no tunnel, or if they are too deep */
	/* What the innermost packet is in turn. Never TUNNEL_FOUND. */
	enum tunnel_result end;
	struct tunnel levels[TUNNEL_DEPTH_MAX];

	/*
	 * The innermost packet; at depth 0, the packet itself. If a mirror has cut it short, its
	 * wire length is the one that its own IP header gives.
	 */
	struct packet packet;
	uint32_t linktype;
	struct headers headers;
	const uint8_t *macs; /* of the innermost Ethernet header, at any level; or NULL */
};

/* What is left of the tunnels that `decap` has taken off a packet. */
struct stripped {
	uint8_t depth; /* 0 if it took none */
	uint8_t id_count;
	uint32_t ids[TUNNEL_DEPTH_MAX]; /* from the outside in */
};

/* Returns the depth. It looks into a first fragment, and not into a later one. */
unsigned tunnels_walk(struct tunnels *tunnels, const struct tunnel_set *set, uint32_t linktype,
		      const struct packet *packet);

/* One step of that walk, from parsed headers. tunnel_open.h has it inline. */
enum tunnel_result tunnel_find(struct tunnel *tunnel, const struct tunnel_set *set,
			       const struct headers *outer);

/* The wire length of an inner packet, given its headers: see `struct tunnels`. */
static inline uint32_t tunnel_wirelen(const struct packet *inner, const struct headers *headers)
{
	if (!headers->ip_bytes)
		return inner->wirelen;
	return MAX(inner->wirelen, (uint32_t)(headers->ip - inner->data) + headers->ip_bytes);
}

#endif
