/*
 * Tells a mirror's second copy of a packet from a packet that was really sent again. The two can be
 * equal to the bit, so a time limit alone, as `dedup` has, would remove retransmissions too.
 *
 * It remembers the last RECENT_PACKETS packets. It starts as zeroes but for the seed, and one
 * thread at a time may use it.
 */
#ifndef RCAP_DECODE_RDMA_INPUT_DUPLICATES_H
#define RCAP_DECODE_RDMA_INPUT_DUPLICATES_H

#include "decode/rdma/input/frame.h"

enum { RECENT_PACKETS = 1 << 16, RECENT_BUCKETS = 1 << 17, TAPS_MAX = 4 };
enum { HOST_PAIR_SETS = 1 << 14, HOST_PAIR_WAYS = 4 };

/* A repeat is from another tap, or is the first, second or a later one from the same tap. */
enum { OTHER_TAP, REPEAT_KINDS = 4 };

/* What makes a host send a packet again. */
enum prompt { PROMPT_NAK, PROMPT_READ, PROMPT_RESEND, PROMPTS };

struct recent_packet {
	uint64_t key, time_ns;
	uint32_t older;	  /* the serial number of the one before it in its bucket */
	uint32_t ordinal; /* among the packets of its hosts */
	uint16_t prompts; /* how many its sender had had by then */
	uint16_t taps[TAPS_MAX];
	uint8_t owed[TAPS_MAX]; /* how many of its sendings each tap has yet to show */
	uint8_t tap_count, sendings, equal_copies;
	bool congested;
};

struct recent_bucket {
	uint32_t newest; /* a serial number */
	uint32_t keys;	 /* a bit for each in the chain, which spares most walks along it */
};

/* Consecutive packets of a pair of hosts that were all repeated in one way. */
struct repeat_run {
	uint32_t ordinal;    /* of the last */
	uint32_t packets;    /* that the hosts had sent by its repeat */
	uint32_t all_copies; /* with those of earlier runs */
	uint32_t qp;	     /* of the first */
	bool qp_went_on;     /* it has had a new packet since its last repeat */
	uint8_t copies, interleavings;
};

/* In one direction. A sender of pauses has one to itself. */
struct host_pair {
	uint32_t key, used, packets;
	uint32_t refused_psn; /* by the last NAK, plus 1; or 0 */
	uint32_t last_key;    /* of the last packet */
	uint16_t prompts[PROMPTS];
	struct repeat_run runs[REPEAT_KINDS];
};

struct duplicates {
	uint64_t seed;
	uint32_t serial;
	/* What the capture has shown: copies of which kinds, how late, and how many. */
	bool has_copies[REPEAT_KINDS];
	uint64_t lag_ns[REPEAT_KINDS], least_lag_ns;
	unsigned most_copies; /* of one packet */
	uint64_t pauses, pause_copies;
	struct recent_bucket buckets[RECENT_BUCKETS];
	struct recent_packet recent[RECENT_PACKETS];
	struct host_pair pairs[HOST_PAIR_SETS][HOST_PAIR_WAYS];
};

enum duplicate {
	NO_DUPLICATE,
	DUPLICATE,
	DUPLICATE_NEWLY_MARKED, /* the first of the copies to say "congestion experienced" */
};

/* For a frame of RoCE, TCP or flow control, in time order. */
enum duplicate duplicates_judge(struct duplicates *duplicates, const struct rdma_frame *frame,
				const struct packet *packet);
/* Forgets the packets, and keeps what they have shown of the capture. */
void duplicates_rewind(struct duplicates *duplicates);

#endif
