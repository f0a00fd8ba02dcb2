/*
 * Gives each packet once, in its longest copy, where several outputs of `rcap run` hold it. Copies
 * have one stamp, link type and wire length, and the same bytes as far as the shorter goes; where
 * both name an interface or a direction, the same. Packets of one output are never copies of each
 * other. Packets wait in a queue, because two files need not have them in the same order; copies
 * that come further apart than it holds both pass. For one thread at a time.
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

/* Copies the packet into the queue. False if that is full. */
bool copies_add(struct copies *copies, const struct packet *packet, unsigned output);
/* Lends the oldest packets until the next call of either; none only if the queue is empty. */
void copies_take(struct copies *copies, struct batch *batch);

/* Whether a packet has come after the time when its copies would have left. */
bool copies_may_have_missed(const struct copies *copies);

#endif
