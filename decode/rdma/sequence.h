/*
 * What one end of a connection has sent, and what was acknowledged. Positions are PSNs extended to
 * 32 bits, or TCP sequence numbers, and wrap. The analysis owns the sequences and their context.
 *
 * A jump in the positions leaves a hole, and what becomes of the hole tells its cause:
 *
 *	it draws a NAK, or a resend fills it	the fabric lost the packets: a gap
 *	it is soon filled, and nothing is resent	they were overtaken: reordered
 *	it is acknowledged without being filled	only the capture missed them: a capture gap
 *
 * The holes that are still open when the capture ends are for loose_ends.c to judge.
 */
#ifndef RCAP_DECODE_RDMA_SEQUENCE_H
#define RCAP_DECODE_RDMA_SEQUENCE_H

#include "base/clock.h"
#include "decode/rdma/holes.h"

/* A pause that parts two bursts: longer than a round trip, and no longer than a timeout. */
#define IDLE_NS NS_PER_MS
/* No path through a fabric is this much slower than another. */
#define OVERTAKEN_MAX_NS (20 * NS_PER_MS)

/* Shared by all sequences. It starts as zeroes. */
struct sequence_context {
	uint64_t first_ns; /* of the capture, or the end of a pause that it began in */
	uint64_t missed;   /* packets in capture gaps */
	uint64_t reordered, overtaken_ns; /* the second: the longest that one was late */
	struct hole_pool pool;
};

/* It starts as zeroes. */
struct sequence {
	uint32_t first, next; /* all between was carried, but for the holes */
	uint32_t acked;	      /* all before it */
	uint32_t last;
	uint32_t rewound_from, rewound_to; /* `next` at the last resend, and the lowest resent */
	uint32_t refused;		   /* with `is_refused`, what the last NAK asked for */
	uint32_t wanted, timed; /* the last packet to ask for an answer, and the one being timed */
	uint32_t gaps, capture_gaps, timeouts;
	struct hole_set holes;
	uint32_t delays;   /* it stops timing when this is full */
	uint16_t late_run; /* consecutive positions, up to `last`, that were taken for reordered */
	uint8_t rewinds : 2; /* to one position, since the last answer */
	/* Set by the owner: only a NAK or a timeout brings a resend, so reordering can be told. */
	bool goes_back : 1;
	bool started : 1, has_spans : 1;
	bool answered : 1; /* by its peer */
	bool heard : 1;	   /* an answer came that was to this sequence or to one in step with it */
	bool waiting : 1, timing : 1;
	bool is_refused : 1, resending : 1, timed_out : 1;
	uint64_t repeats, reordered;
	uint64_t last_ns, waiting_ns, timed_ns;
	uint64_t delay_sum_ns, delay_max_ns;
};

enum carried { CARRIED_NEW, CARRIED_LATE /* into a hole */, CARRIED_AGAIN };

/* A packet takes `span` positions, at least one. */
enum carried sequence_carry(struct sequence *sequence, struct sequence_context *context,
			    uint32_t start, uint32_t span, uint64_t time_ns);
/* The packet just carried asks for an answer. */
void sequence_await(struct sequence *sequence, uint32_t position, enum carried carried);
/* An answer says that all before `end` arrived. */
void sequence_answer(struct sequence *sequence, struct sequence_context *context, uint32_t end,
		     uint64_t time_ns);
/* The same from an answer that may be to another sequence. It settles no hole, and is not timed. */
void sequence_overhear(struct sequence *sequence, struct sequence_context *context, uint32_t end,
		       uint64_t time_ns);
/* Stops the clock, if an answer for all before `end` covers the packet that is being timed. */
void sequence_time(struct sequence *sequence, uint32_t end, uint64_t time_ns);
/* The other end asks, or may be asking, for a resend from this position. */
void sequence_refuse(struct sequence *sequence, uint32_t position);
/* The other end did not get this position. Returns whether the capture lacks it too. */
bool sequence_lose(struct sequence *sequence, struct sequence_context *context, uint32_t position);
/* The holes that end by `end` are not going to be filled. */
void sequence_settle(struct sequence *sequence, struct sequence_context *context, uint32_t end,
		     uint64_t time_ns);
/* Whether the hole's packets were never due in the capture: they passed before it began. */
bool sequence_predates(const struct sequence_context *context, const struct sequence_hole *hole);
/* Drops, uncounted, the holes that opened at or after this time. */
void sequence_drop_holes(struct sequence *sequence, struct sequence_context *context,
			 uint64_t since_ns);

/* How late a packet may be on this fabric, going by those seen so far. 0 if all were in order. */
static inline uint64_t sequence_lateness_ns(const struct sequence_context *context)
{
	return context->reordered ? 2 * context->overtaken_ns + NS_PER_US : 0;
}

static inline bool sequence_covers(const struct sequence *sequence, uint32_t position)
{
	return position - sequence->first < sequence->next - sequence->first;
}

/* The fewest packets that this many positions can have been. */
static inline uint32_t sequence_packets(const struct sequence *sequence, uint32_t positions)
{
	return sequence->has_spans ? 1 : positions;
}

#endif
