/*
 * What the parts of the RDMA analysis share. It all belongs to struct rdma.
 *
 * The unit is the half-connection, or "half": the packets that go one way. A RoCE packet names only
 * the QP that it goes to, so the two halves of a connection have unrelated keys. They are joined as
 * peers when the connection manager's messages (cm.c) or matching PSNs (pairing.c) show that they
 * belong together.
 */
#ifndef RCAP_DECODE_RDMA_STATE_H
#define RCAP_DECODE_RDMA_STATE_H

#include "base/bytes.h"
#include "base/clock.h"
#include "decode/rdma/findings.h"
#include "decode/rdma/input/duplicates.h"
#include "decode/rdma/input/first_packets.h"
#include "decode/rdma/markings.h"
#include "decode/rdma/pauses.h"
#include "decode/rdma/sequence.h"
#include "decode/rdma/stated_loss.h"

/* Far longer than an adapter takes to answer, and than the longest RNR wait. */
#define SILENCE_NS NS_PER_S

enum {
	HALF_BUCKETS = 1 << 21,
	RECENT_HALF_BITS = 13,
	SIGHTINGS = 1 << 19,
	CHECKPOINTS = 1 << 14,
	FPDU_HEAD_BYTES = 22,
	/* More PSNs than a QP has in flight, so a jump this far is neither a resend nor a gap. */
	REUSE_DISTANCE = 1 << 16,
};

/* Packets name only the QP that they go to, and its number is unique only on its host. */
struct half_key {
	uint8_t source[16], destination[16]; /* IPv4 is mapped into IPv6 */
	uint32_t to;			     /* a QP or a TCP port */
	uint32_t from;			     /* likewise; QP_UNKNOWN but for datagrams and TCP */
	uint32_t protocol;
};

struct roce_signals {
	uint64_t cnps, rnr_wait_us;
	uint32_t naks[NAK_KINDS], rnr_naks;
};

struct roce_half {
	/* The last request was a READ of this size, whose PSNs depend on an unknown MTU. */
	uint32_t open_read_psn, open_read_bytes;
	uint32_t responses;	     /* the READ responses that it sends, numbered from 1 */
	uint32_t message_start;	     /* the position of its newest message */
	uint32_t msn, answered_tick; /* of its last answer; see restart.c */
	uint16_t checkpoint;	     /* numbered from 1 */
	uint16_t mtu, service_port;
	uint8_t guessed_answers : 6, objections : 2; /* for and against its peer; see pairing.c */
	uint8_t cm_requests : 3;
	bool is_guess : 1, has_rival : 1;
	bool is_crowded : 1; /* with so many in step that it may not overhear every answer */
	bool has_msn : 1, is_restarted : 1;
};

/* The holes that were still open when the report was made, by their cause. */
struct loose_ends {
	uint16_t gaps, capture_gaps;
};

/* The READ responses of one half. */
struct responses {
	struct sequence sequence;
	struct loose_ends loose_ends;
	uint32_t other_psn; /* of the last request that was no READ */
	bool is_inside;	    /* of a message */
};

/* Offsets count from the end of the MPA handshake. */
struct fpdu_cursor {
	uint64_t offset; /* of the next FPDU, not counting markers */
	uint8_t head[FPDU_HEAD_BYTES], head_bytes;
	bool lost;
};

struct iwarp_half {
	uint64_t offset; /* of the sequence's next byte */
	bool streaming, markers, finished;
};

/* One direction of a connection. Halves are numbered from 1, and 0 is none. */
struct rdma_half {
	struct half_key key;
	uint32_t peer;
	uint32_t next_by_key;
	uint16_t reason;
	uint8_t transport, state;
	bool has_cm_id, is_entered; /* the second: it is in the table by key */
	bool is_unanswered;
	struct loose_ends loose_ends;
	uint64_t first_ns, last_ns;
	uint64_t packets, bytes, operations[OP_KINDS];
	struct sequence sequence;
	union {
		struct roce_half roce;
		struct iwarp_half iwarp;
	};
};

/* What most halves never need. It is kept apart, so that its pages are not taken for them. */
struct half_extras {
	uint32_t cm_id; /* its sender's */
	uint32_t next_by_id;
	uint64_t ecn_ce;
	union {
		struct roce_signals signals;
		struct fpdu_cursor cursor;
	};
};

/* A request from a half whose peer is not sure. */
struct rdma_sighting {
	uint32_t half, psn, tick;
	uint32_t older[2]; /* serial numbers: with its hosts and PSN, and with its port too */
	uint32_t
		answered; /* the newest serial number when its half's guessed peer answered, or 0 */
	uint16_t port;
	bool backs_guess; /* it alone fitted that answer */
	bool is_disputed; /* two QPs answered it */
};

/* pairing.c's log, which overwrites its oldest. */
struct rdma_sightings {
	uint32_t newest;
	uint32_t heads[2][SIGHTINGS];
	bool ports_agree[SIGHTINGS];
	struct rdma_sighting log[SIGHTINGS];
};

/* Where restart.c suspects that a half began again, and what it has sent since. */
struct checkpoint {
	uint32_t half;
	uint64_t time_ns, ecn_ce;
	struct rdma_half before;
	struct sequence fresh;
	uint64_t operations[OP_KINDS];
};

struct ranking {
	uint64_t trouble, bytes;
	uint32_t half;
};

struct rdma {
	uint64_t seed;
	uint32_t connections, connections_max, half_count;
	struct rdma_half *halves;   /* the first collects the counts of what is left out */
	struct half_extras *extras; /* one for each half */
	struct ranking *ranking;
	uint64_t now_ns, end_ns;
	uint64_t *interval; /* the timeline's, for this packet */
	bool lossy;
	bool sees_answers; /* some answer matched a request, so both directions are captured */
	struct rdma_totals totals;
	struct rdma_timeline timeline;
	uint32_t recent_halves[1 << RECENT_HALF_BITS];
	uint32_t by_key[HALF_BUCKETS], by_id[HALF_BUCKETS];
	struct rdma_sightings sightings;
	struct sequence_context sequences;
	uint32_t checkpoint_count, response_count;
	struct checkpoint checkpoints[CHECKPOINTS];
	struct responses responses[READ_RESPONDERS_MAX];
	struct markings markings;
	struct pauses pauses;
	struct duplicates duplicates;
	struct first_packets first;
	struct stated_losses losses;
};

static inline struct rdma_half *half_at(const struct rdma *rdma, uint32_t number)
{
	return number ? &rdma->halves[number] : NULL;
}

static inline uint32_t half_number(const struct rdma *rdma, const struct rdma_half *half)
{
	return (uint32_t)(half - rdma->halves);
}

static inline struct half_extras *half_extras(const struct rdma *rdma, const struct rdma_half *half)
{
	return &rdma->extras[half_number(rdma, half)];
}

/* Extends a 24-bit PSN to 32 bits: the position with this PSN that is nearest to the next. */
static inline uint32_t position_of_psn(const struct sequence *sequence, uint32_t psn)
{
	uint32_t ahead = (psn - sequence->next) & PSN_MASK;

	return sequence->next + ahead - (ahead > PSN_MASK / 2 ? PSN_MASK + 1 : 0);
}

/* Whether a request is one that gets an answer of its own. */
static inline bool roce_asks(const struct roce *roce)
{
	return roce->wants_ack || roce->kind >= ROCE_READ;
}

static inline void roce_count_operation(uint64_t operations[OP_KINDS], const struct roce *roce)
{
	if (roce->ends && roce->kind <= ROCE_ATOMIC && !roce->cm_message)
		operations[OP_SEND + roce->kind - ROCE_SEND]++;
}

/* Adds one struct to another, where all their members are uint64_t. */
static inline void words_add(void *sum, const void *more, size_t bytes)
{
	for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
		uint64_t total = load64((char *)sum + at) + load64((const char *)more + at);

		memcpy((char *)sum + at, &total, sizeof(total));
	}
}

/* intake.c */

/* Lets in the packets that it still holds. */
void intake_flush(struct rdma *rdma);

/* rdma.c */

/* For each packet that is no copy of another. */
void rdma_count(struct rdma *rdma, const struct rdma_frame *frame, const struct packet *packet);

/* halves.c */

void key_set_addresses(struct half_key *key, const uint8_t *source, const uint8_t *destination,
		       unsigned bytes);
struct half_key key_reversed(const struct half_key *key);
bool key_has_hosts(const struct half_key *key, const struct half_key *other);
/* Of the hosts, and one more value. */
uint32_t key_hash(const struct rdma *rdma, const struct half_key *key, uint64_t value);

/* The newest with this key. With `older`, the newest before that one. */
struct rdma_half *half_find(const struct rdma *rdma, const struct half_key *key,
			    const struct rdma_half *older);
/* The same for a key that only one half has at a time, and faster if it was found lately. */
struct rdma_half *half_find_recent(struct rdma *rdma, const struct half_key *key);
struct rdma_half *half_find_by_id(const struct rdma *rdma, const struct half_key *hosts,
				  uint32_t id);
/* The other direction of `peer`, or without one a new connection. NULL past the limit. */
struct rdma_half *half_add(struct rdma *rdma, const struct half_key *key, struct rdma_half *peer);
/* Adds both directions of a connection, and returns the one with this key. NULL past the limit. */
struct rdma_half *half_add_pair(struct rdma *rdma, const struct half_key *key);
/* Gives the half its `to`. Another half that has this key is retired. */
void half_name(struct rdma *rdma, struct rdma_half *half, uint32_t to);
void half_set_id(struct rdma *rdma, struct rdma_half *half, uint32_t id);
/* Its connection stays in the report, but gets no more packets. */
void half_retire(struct rdma *rdma, struct rdma_half *half);
void half_join(struct rdma *rdma, struct rdma_half *half, struct rdma_half *peer);
/* Makes two connections of the half and its peer. Returns false past the limit. */
bool half_part(struct rdma *rdma, struct rdma_half *half);
/* For both directions. Once a connection has failed, it stays so. */
void half_set_state(struct rdma *rdma, struct rdma_half *half, enum rdma_state state,
		    uint16_t reason);
/* Counts a packet. NULL stands for a connection that is left out; the result is never NULL. */
struct rdma_half *half_count_packet(struct rdma *rdma, struct rdma_half *half, uint32_t bytes,
				    bool congested);

/* pairing.c */

void pairing_note_request(struct rdma *rdma, const struct rdma_half *half, const struct roce *roce);
/*
 * For an answer from a half whose peer is not sure. `half` is NULL if there is none with this key
 * yet. Returns it, or the new one if a peer was found.
 */
struct rdma_half *pairing_answer(struct rdma *rdma, const struct half_key *key,
				 struct rdma_half *half, const struct roce *roce);

/* restart.c. Each check returns the half, or its successor: NULL past the limit. */

/* These two come before the packet is counted. */
struct rdma_half *restart_check_request(struct rdma *rdma, struct rdma_half *half,
					const struct roce *roce);
struct rdma_half *restart_check_answer(struct rdma *rdma, struct rdma_half *half,
				       const struct roce *roce);
/* For a half that `responder`, which may be NULL, could be answering. */
struct rdma_half *restart_check_candidate(struct rdma *rdma, struct rdma_half *half,
					  const struct rdma_half *responder,
					  const struct roce *roce);
/* Returns whether the request may be a new connection's. */
bool restart_follow_request(struct rdma *rdma, struct rdma_half *half, const struct roce *roce,
			    uint32_t position);
void restart_note_answer(const struct rdma *rdma, struct rdma_half *half, const struct roce *roce);

/* reads.c */

/* For any request, before its sequence carries it. */
void reads_before_request(struct rdma *rdma, struct rdma_half *half, const struct roce *roce,
			  uint32_t position);
/* How many PSNs a request takes at least. */
uint32_t reads_span(const struct rdma_half *half, const struct roce *roce);
/* After a new request, which may take more. */
void reads_open(struct rdma_half *half, const struct roce *roce, uint32_t position);
/* The sequence's `next`, if an open READ takes as many as it can. */
uint32_t reads_furthest_next(const struct rdma_half *half);
void reads_follow_response(struct rdma *rdma, struct rdma_half *half, const struct roce *roce);
/* NULL if the half is, or has sent none. */
struct responses *reads_responses(struct rdma *rdma, const struct rdma_half *half);

/* loose_ends.c */

/* Sets each half's `loose_ends` and `is_unanswered`, and changes nothing else of it. */
void loose_ends_judge(struct rdma *rdma);

/* cm.c */

/* Returns the half that the message belongs to, or NULL if that is not known. */
struct rdma_half *cm_follow(struct rdma *rdma, const struct half_key *hosts,
			    const struct roce *roce);

/* roce.c */

void roce_follow(struct rdma *rdma, const struct roce *roce, uint32_t bytes);

/* verdict.c */

/* The text has room for RDMA_ADDRESS_TEXT_MAX bytes. */
void write_address(char *text, const uint8_t address[16]);

/* iwarp.c */

/* Counts a TCP packet in the totals, whether or not it is iWARP, or else returns its flaw. */
enum flaw iwarp_follow(struct rdma *rdma, const struct headers *headers, uint32_t bytes);

#endif
