/*
 * The fragmented datagrams of the block that is being indexed.
 *
 * A later fragment of a tunnel has no inner keys. If it is in the block of its first, a search
 * finds it by those of the first. On a mirror every full-size frame is fragmented, so knowing that
 * is what lets a search skip any block at all.
 */
#ifndef RCAP_FORMAT_INDEX_PIECES_H
#define RCAP_FORMAT_INDEX_PIECES_H

#include "base/net/headers.h"

enum { PIECES_DATAGRAMS_MAX = 32 };

/* With `count` and `open` at zero, it is empty. */
struct pieces {
	unsigned count;
	unsigned open; /* how many are tunnels whose last fragment has not come */
	struct pieces_datagram {
		uint64_t hash; /* of what its fragments share */
		bool is_open;
	} datagrams[PIECES_DATAGRAMS_MAX];
};

/* Takes any fragment. False if it is a later one, and its first is not known to be in the block. */
bool pieces_add(struct pieces *pieces, const struct headers *fragment, bool is_tunnel);

#endif
