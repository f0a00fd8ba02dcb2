/*
 * Sorts the fragments in a delay queue into datagrams, and puts a tunnel's together. It sets the
 * state of each fragment, and the delay queue's owner passes on those that are ready. For one
 * worker.
 *
 * A fragment that comes twice begins a second datagram, so a packet that was mirrored twice is put
 * together twice. A datagram whose fragments overlap in any other way is given up. The fragments of
 * one that is no tunnel are ready as soon as its first shows that.
 */
#ifndef RCAP_ENGINE_STAGE_REASSEMBLY_H
#define RCAP_ENGINE_STAGE_REASSEMBLY_H

#include "engine/stage/delay_queue.h"
#include "engine/stage/stage.h"

enum {
	/* A datagram is given up once this many later ones have begun, well before an ID recurs. */
	REASSEMBLY_DATAGRAMS = 8192,
	REASSEMBLY_PIECES_MAX = 256,
	REASSEMBLY_COPIES_MAX = 16,	     /* of one datagram, unfinished at once */
	REASSEMBLED_MAX = UINT16_MAX + 1024, /* with any link header, and rounded up */
};

struct reassembly_key {
	uint8_t addresses[2][16];
	uint32_t id;
	uint32_t tunnel_id; /* of the tunnel that it came out of: tenants reuse addresses */
	uint32_t protocol;  /* for IPv4 alone (RFC 8200, 4.5) */
	uint16_t ip_version, recorder;
};

enum datagram_kind { DATAGRAM_UNUSED, DATAGRAM_UNKNOWN, DATAGRAM_TUNNEL, DATAGRAM_PLAIN };

struct partial_datagram {
	struct reassembly_key key;
	struct partial_datagram *next, **bucket; /* the oldest comes first */
	struct held *pieces;			 /* none if it is plain */
	uint64_t begun_ns;
	uint32_t piece_count, bytes, total_bytes; /* the last is 0 until it is known */
	enum datagram_kind kind;
};

/* Set the first four, and zero the rest. */
struct reassembly {
	const struct tunnel_set *set;
	const struct link_table *recorders; /* as in struct stage_config */
	uint64_t timeout_ns, seed;

	unsigned begun;
	struct partial_datagram *buckets[2 * REASSEMBLY_DATAGRAMS];
	struct partial_datagram datagrams[REASSEMBLY_DATAGRAMS];
};

/*
 * Takes a copy for which strip() said STRIP_FRAGMENT. If that completes a tunnel's datagram, it
 * returns it, and the caller must then call reassembly_end().
 */
struct partial_datagram *reassembly_add(struct reassembly *reassembly, struct passage *passage,
					struct held *fragment);
/*
 * Writes a complete datagram into `room`, as one packet with the link header and the options of its
 * first fragment. The room is REASSEMBLED_MAX and those. False if it is no sound IP packet.
 */
bool reassembly_join(const struct partial_datagram *datagram, uint8_t *room, struct packet *packet);
/* Forgets a datagram, and leaves its fragments in this state. Returns how many they are. */
unsigned reassembly_end(struct partial_datagram *datagram, enum held_state state);
/* Makes its fragments ready as they are, and counts them. */
void reassembly_give_up(struct partial_datagram *datagram, struct passage *passage,
			enum stage_count reason);

#endif
