/*
 * Finds the flow of each fragment. Only a datagram's first fragment has ports, so the later ones
 * take them from it, and one that comes before the first waits for it. One that waits in vain goes
 * to a flow that lacks ports. For one thread.
 */
#ifndef RCAP_BASE_FLOW_FRAGMENTS_H
#define RCAP_BASE_FLOW_FRAGMENTS_H

#include "base/flow/summary.h"

/* Packets that one end sent, within one minute. */
struct flow_tally {
	uint64_t first_ns, last_ns, bytes;
	uint32_t packets;
	uint8_t tcp_flags;
};

/* Gets each fragment once. FLOW_SRC is the end that sent it. */
struct fragment_target {
	void (*count)(void *context, const struct flow_tuple *tuple,
		      const struct flow_tally *tally);
	void *context;
};

/* Of what the fragments of one datagram share. */
uint64_t flow_datagram_hash(const struct packet_summary *summary);

struct flow_fragments;

/* NULL for want of memory. Release it with free(). */
struct flow_fragments *flow_fragments_new(struct fragment_target target);

/* The tally is of that one fragment. */
void flow_fragments_add(struct flow_fragments *fragments, const struct packet_summary *summary,
			const struct flow_tally *tally);
/* Gives up the fragments that have waited too long by this time, which for TIME_NEVER is all. */
void flow_fragments_expire(struct flow_fragments *fragments, uint64_t now_ns);

#endif
