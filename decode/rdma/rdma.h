/*
 * Follows RoCE and iWARP connections through a capture, and finds their troubles. For one thread
 * at a time. All memory is reserved at the start, and its pages are taken as they are needed.
 */
#ifndef RCAP_DECODE_RDMA_RDMA_H
#define RCAP_DECODE_RDMA_RDMA_H

#include <stddef.h>

#include "base/error.h"
#include "decode/roce.h"

enum {
	RDMA_CONNECTIONS_MAX = 1000000,
	RDMA_HEADER_BYTES = 256, /* hold all that is read of a RoCE frame */
	RDMA_MOMENTS = 256,
	RDMA_ADDRESS_TEXT_MAX = 48,
	RDMAP_OPCODES = 16,
};

#define QP_UNKNOWN UINT32_MAX

enum rdma_protocol { RDMA_ROCE_V1 = 1, RDMA_ROCE_V2, RDMA_IWARP };
enum rdma_operation { OP_SEND, OP_WRITE, OP_READ, OP_ATOMIC, OP_KINDS };

/* What the set-up and tear-down messages show. */
enum rdma_state {
	STATE_UNKNOWN,
	STATE_CONNECTING,
	STATE_ESTABLISHED,
	STATE_CLOSING,
	STATE_CLOSED,
	STATE_REJECTED,
	STATE_RESET,
	STATE_TERMINATED,
};

/* Of the packets that one end sent, or a sum of such. Nothing but uint64_t counters. */
struct rdma_counts {
	uint64_t packets, bytes;
	uint64_t operations[OP_KINDS]; /* whole messages, each once */
	uint64_t gaps, capture_gaps, retransmits;
	uint64_t naks, naks_by_kind[NAK_KINDS];
	uint64_t rnr_naks, rnr_wait_us;
	uint64_t cnps, ecn_ce;
	uint64_t delays, delay_sum_ns; /* from its requests to their answers */
};

struct rdma_end {
	char address[RDMA_ADDRESS_TEXT_MAX];
	uint32_t number; /* its QP or QP_UNKNOWN; in iWARP its TCP port */
	struct rdma_counts sent;
	bool unanswered;
};

struct rdma_connection {
	enum rdma_protocol protocol;
	const char *transport; /* static text, which may be empty */
	enum rdma_state state;
	struct rdma_end ends[2]; /* the one that was seen first, and the other */
	struct rdma_counts counts;
	bool paired;
	uint16_t service_port; /* from the connection manager, or 0 */
	/* Rejected: the manager's reason. Terminated: the layer, the type and the code, in 4, 4
	 * and 8 bits. */
	uint16_t reason;
	uint64_t first_ns, last_ns, delay_max_ns;
	uint64_t unanswered_ns; /* since when */
};

struct rdma_priority {
	uint64_t pauses, resumes, quanta;
};

struct rdma_totals {
	/* The first is the sum of the others. */
	uint64_t packets, roce, iwarp, pfc_frames, pause_frames, truncated, malformed, other;
	uint64_t left_out;     /* RDMA packets of connections past the limit */
	uint64_t iwarp_unread; /* segments whose RDMAP headers could not be found */
	uint64_t connections, unanswered, terminations;
	struct rdma_counts counts;
	struct rdma_priority priorities[PRIORITIES];
	uint64_t opcodes[256], rdmap_opcodes[RDMAP_OPCODES], cm_messages[CM_DREP - CM_REQ + 1];
	uint64_t first_ns, last_ns;
};

enum rdma_series { SERIES_BYTES, SERIES_NAKS, SERIES_RETRANSMITS, SERIES_CNPS, SERIES_PAUSES };
enum { RDMA_SERIES = SERIES_PAUSES + 1 };

/* The moments grow longer as the capture does. Its NAKs include RNR NAKs. */
struct rdma_timeline {
	uint64_t start_ns;
	unsigned shift; /* a moment lasts 2^shift ns */
	unsigned count;
	union {
		uint64_t intervals[RDMA_MOMENTS][RDMA_SERIES];
		uint64_t moments[RDMA_MOMENTS][RDMA_SERIES];
	};
};

struct rdma;

/* The seed varies the hashing, so that no traffic can be made to collide. */
struct rdma *rdma_new(uint32_t connections_max, uint64_t seed, struct error *err);
void rdma_free(struct rdma *rdma);

/* In time order. */
void rdma_add(struct rdma *rdma, uint32_t linktype, const struct packet *packet);

/*
 * Call it once, before the functions below. The capture went on until `end_ns`, or with 0 until
 * its last packet. `lossy`: it is known to have lost packets.
 */
void rdma_finish(struct rdma *rdma, uint64_t end_ns, bool lossy);

const struct rdma_totals *rdma_totals(const struct rdma *rdma);
const struct rdma_timeline *rdma_timeline(const struct rdma *rdma);
/* Rank 0 is in the most trouble, and the ranks end at the totals' `connections`. */
void rdma_connection(const struct rdma *rdma, size_t rank, struct rdma_connection *connection);

#endif
