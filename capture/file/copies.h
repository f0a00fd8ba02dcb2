/*
 * Gives each packet once, in its longest copy, where several outputs of `rcap run` hold it. The
 * file source owns it, and one thread at a time may use it.
 *
 * Copies have the same stamp, link type and wire length, and the same bytes as far as the shorter
 * goes. If both name an interface or a direction, those agree too. Packets of one output are never
 * copies of each other.
 *
 * Two files need not hold their packets in the same order, so packets wait in a queue. Copies that
 * come further apart than it holds both pass.
 */
#ifndef RCAP_CAPTURE_FILE_COPIES_H
#define RCAP_CAPTURE_FILE_COPIES_H

#include "base/net/link.h"
#include "base/net/packet.h"

#define COPIES_QUEUE_BYTES (64 * MIB)

enum { NO_OUTPUT = 0 }; /* a file that `rcap run` did not write; outputs count from 1 */

struct copies;

/* The size is a power of two, and holds any packet. Borrows the table. NULL for want of memory. */
struct copies *copies_new(size_t queue_bytes, unsigned outputs, const struct link_table *links);
void copies_free(struct copies *copies);
/* From now on, packets whose links are of two recordings are never copies. */
void copies_keep_recordings_apart(struct copies *copies);

/* Copies the packet into the queue. False if that is full. */
bool copies_add(struct copies *copies, const struct packet *packet, unsigned output);
/* Lends the oldest packets until the next call of either; none only if the queue is empty. */
void copies_take(struct copies *copies, struct batch *batch);

/* Whether a packet has come after the time when its copies would have left. */
bool copies_may_have_missed(const struct copies *copies);

#endif
