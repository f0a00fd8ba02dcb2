/* What the parts of the RDMA analysis share. */
#ifndef RCAP_DECODE_RDMA_STATE_H
#define RCAP_DECODE_RDMA_STATE_H

#include "base/clock.h"
#include "decode/rdma/rdma.h"
#include "decode/rdma/sequence.h"

/* Far longer than an adapter takes to answer, and than the longest RNR wait. */
#define SILENCE_NS NS_PER_S

enum { FLOW_BUCKETS = 1 << 21, SIGHTINGS = 1 << 20, FPDU_HEAD_BYTES = 22 };

/* Packets name only the QP that they go to, and its number is unique only on its host. */
struct flow_key {
	uint8_t source[16], destination[16]; /* IPv4 is mapped into IPv6 */
	uint32_t to;			     /* a QP or a TCP port */
	uint32_t from;			     /* likewise; QP_UNKNOWN but for datagrams and TCP */
	uint32_t protocol;
};

struct roce_flow {
	uint64_t cnps, rnr_wait_us;
	uint32_t naks[NAK_KINDS], rnr_naks;
	/* The last request was a READ of this size, whose PSNs depend on an unknown MTU. */
	uint32_t open_read_psn, open_read_bytes;
	/* The responses to its READs: the PSN due next, and the first of some still missing. */
	uint32_t response_due, response_missing;
	uint16_t response_gaps;
	uint16_t mtu, service_port;
	bool inside_response;
	uint8_t cm_requests;
};

/* Offsets count from the end of the MPA handshake. */
struct fpdu_cursor {
	uint64_t offset; /* of the next FPDU, not counting markers */
	uint8_t head[FPDU_HEAD_BYTES], head_bytes;
	bool lost;
};

struct iwarp_flow {
	struct fpdu_cursor cursor;
	uint64_t offset; /* of the sequence's next byte */
	bool streaming, markers, finished;
};

/* One direction of a connection. Flows are numbered from 1, and 0 is none. */
struct flow {
	struct flow_key key;
	uint32_t peer;
	uint32_t next_by_key, next_by_id;
	uint32_t cm_id; /* its sender's */
	uint16_t reason;
	uint8_t transport, state;
	bool has_cm_id, is_entered;
	uint64_t first_ns, last_ns;
	uint64_t packets, bytes, ecn_ce, operations[OP_KINDS];
	struct sequence sequence;
	union {
		struct roce_flow roce;
		struct iwarp_flow iwarp;
	};
};

/* The unpaired flows that lately sent some PSN between two hosts. */
struct rdma_sighting {
	uint32_t flows[2];
	bool crowded; /* there were more */
};

struct ranking {
	uint64_t trouble, bytes;
	uint32_t flow;
};

struct rdma {
	uint64_t seed;
	uint32_t connections, connections_max, flow_count;
	struct flow *flows; /* the first collects the counts of what is left out */
	struct ranking *ranking;
	uint64_t now_ns, end_ns;
	uint64_t *moment; /* the timeline's, for this packet */
	bool lossy;
	struct rdma_totals totals;
	struct rdma_timeline timeline;
	uint32_t by_key[FLOW_BUCKETS], by_id[FLOW_BUCKETS];
	struct rdma_sighting sightings[SIGHTINGS];
	struct hole_pool holes;
};

static inline struct flow *flow_at(const struct rdma *rdma, uint32_t number)
{
	return number ? &rdma->flows[number] : NULL;
}

static inline uint32_t flow_number(const struct rdma *rdma, const struct flow *flow)
{
	return (uint32_t)(flow - rdma->flows);
}

/* The position nearest to the sequence's next that has this PSN. */
static inline uint32_t position_of_psn(const struct sequence *sequence, uint32_t psn)
{
	uint32_t ahead = (psn - sequence->next) & PSN_MASK;

	return sequence->next + ahead - (ahead > PSN_MASK / 2 ? PSN_MASK + 1 : 0);
}

/* rdma_flows.c */

void key_set_addresses(struct flow_key *key, const uint8_t *source, const uint8_t *destination,
		       unsigned bytes);
struct flow_key key_reversed(const struct flow_key *key);
bool key_has_hosts(const struct flow_key *key, const struct flow_key *other);
/* Of the hosts, and one more value. */
uint32_t key_hash(const struct rdma *rdma, const struct flow_key *key, uint64_t value);

/* The newest with this key. With `older`, the newest before that one. */
struct flow *flow_find(const struct rdma *rdma, const struct flow_key *key,
		       const struct flow *older);
struct flow *flow_find_by_id(const struct rdma *rdma, const struct flow_key *hosts, uint32_t id);
/* The other direction of `peer`, or without one a new connection. NULL past the limit. */
struct flow *flow_add(struct rdma *rdma, const struct flow_key *key, struct flow *peer);
/* Gives the flow its `to`. Another flow that has this key is retired. */
void flow_name(struct rdma *rdma, struct flow *flow, uint32_t to);
void flow_set_id(struct rdma *rdma, struct flow *flow, uint32_t id);
/* Its connection stays in the report, but gets no more packets. */
void flow_retire(struct rdma *rdma, struct flow *flow);
void flow_join(struct rdma *rdma, struct flow *flow, struct flow *peer);
/* For both directions. Once a connection has failed, it stays so. */
void flow_set_state(struct rdma *rdma, struct flow *flow, enum rdma_state state, uint16_t reason);
/* Counts a packet. NULL stands for a connection that is left out; the result is never NULL. */
struct flow *flow_count_packet(struct rdma *rdma, struct flow *flow, uint32_t bytes,
			       bool congested);

/* rdma_pairing.c */

void pairing_note_request(struct rdma *rdma, const struct flow *flow, const struct roce *roce);
/* The one unpaired flow that a response with this key can be answering, or NULL. */
struct flow *pairing_find(const struct rdma *rdma, const struct flow_key *key,
			  const struct roce *roce);

/* rdma_cm.c */

/* Returns the flow that the message belongs to, or NULL if that is not known. */
struct flow *cm_follow(struct rdma *rdma, const struct flow_key *hosts, const struct roce *roce);

/* rdma_roce.c */

void roce_follow(struct rdma *rdma, const struct roce *roce, uint32_t bytes);
void roce_finish(struct flow *flow);

/* rdma_iwarp.c */

/* Counts a TCP packet in the totals, whether or not it is iWARP. */
void iwarp_follow(struct rdma *rdma, const struct headers *headers, uint32_t bytes);

#endif
