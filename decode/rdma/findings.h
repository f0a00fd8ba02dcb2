/* What the RDMA analysis reports: its connections, its totals and its timeline. See rdma.h. */
#ifndef RCAP_DECODE_RDMA_FINDINGS_H
#define RCAP_DECODE_RDMA_FINDINGS_H

#include "decode/rdma/input/frame.h"

enum { RDMA_INTERVALS = 256, RDMA_ADDRESS_TEXT_MAX = 48, RDMAP_OPCODES = 16 };

#define QP_UNKNOWN UINT32_MAX

enum rdma_protocol { RDMA_ROCE_V1 = 1, RDMA_ROCE_V2, RDMA_IWARP, RDMA_INFINIBAND };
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
	uint64_t response_gaps; /* those of the gaps that are in its READ responses */
	uint64_t reordered;	/* packets that were overtaken, and not sent again */
	uint64_t timeouts;	/* times that it sent again though no NAK had asked for it */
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
	uint64_t unanswered_ns; /* since when an answer has been due */
};

struct rdma_priority {
	uint64_t pauses, resumes, quanta;
};

enum { UNREAD_LINKTYPES_MAX = 8, READ_RESPONDERS_MAX = 65536 };

/* Packets that may be RDMA, and could not be analysed. */
struct rdma_unread {
	uint64_t packets[UNREAD_CAUSES]; /* a part of `other` */
	uint64_t opcodes;		 /* unknown ones, a part of `roce` */
	uint32_t linktypes[UNREAD_LINKTYPES_MAX], linktype_count;
};

struct rdma_totals {
	/* The first is the sum of the others. */
	uint64_t packets, roce, iwarp, pfc_frames, pause_frames, truncated, malformed, other;
	uint64_t duplicates; /* copies, which are in no other count */
	struct rdma_unread unread;
	uint64_t left_out;	      /* RDMA packets of connections past the limit */
	uint64_t iwarp_unread;	      /* segments whose RDMAP headers could not be found */
	uint64_t responses_unchecked; /* for gaps: those of QPs past READ_RESPONDERS_MAX */
	uint64_t connections, unanswered, terminations;
	struct rdma_counts counts;
	struct rdma_priority priorities[PRIORITIES];
	uint64_t opcodes[256], rdmap_opcodes[RDMAP_OPCODES], cm_messages[CM_DREP - CM_REQ + 1];
	uint64_t first_ns, last_ns;
};

enum rdma_series { SERIES_BYTES, SERIES_NAKS, SERIES_RETRANSMITS, SERIES_CNPS, SERIES_PAUSES };
enum { RDMA_SERIES = SERIES_PAUSES + 1 };

/* Counts over time. The intervals grow longer as the capture does. NAKs include RNR NAKs. */
struct rdma_timeline {
	uint64_t start_ns;
	unsigned shift; /* an interval lasts 2^shift ns */
	unsigned count;
	uint64_t intervals[RDMA_INTERVALS][RDMA_SERIES];
};

#endif
