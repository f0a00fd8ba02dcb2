/*
 * Where the sequence numbers of each TCP conversation began, so that a listing can count from there
 * as tcpdump does. Its size is fixed: those that were silent longest are forgotten. The caller owns
 * it, and one thread at a time may use it.
 */
#ifndef RCAP_DECODE_SUMMARY_CONVERSATIONS_H
#define RCAP_DECODE_SUMMARY_CONVERSATIONS_H

#include "base/net/headers.h"

struct conversations;

struct origins {
	uint32_t sequence, acknowledgment; /* of the sender's numbers, and of the receiver's */
	bool is_new;			   /* this very segment has set them */
};

/* NULL if memory is short. free() ends it. */
struct conversations *conversations_new(void);

/* For a whole TCP header with ACK set. As in tcpdump, the first sets them, and so does a SYN. */
struct origins conversations_follow(struct conversations *conversations,
				    const struct headers *headers);

#endif
