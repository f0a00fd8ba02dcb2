/*
 * Parses the InfiniBand transport headers in a RoCE frame, and Ethernet's pause frames, for both
 * the summary and the RDMA analysis. The results point into the packet. Any thread may call.
 */
#ifndef RCAP_DECODE_ROCE_H
#define RCAP_DECODE_ROCE_H

#include "base/macros.h"
#include "base/net/headers.h"
#include "base/net/protocols.h"

enum { PSN_MASK = 0xffffff, PRIORITIES = 8 };

/* The top three bits of an opcode. */
enum transport {
	TRANSPORT_RC,
	TRANSPORT_UC,
	TRANSPORT_DC, /* dynamically connected: NVIDIA's use of the standard's RD opcodes */
	TRANSPORT_UD,
	TRANSPORT_CNP,
	TRANSPORT_XRC,
	TRANSPORT_UNKNOWN,
};

enum roce_kind {
	ROCE_UNKNOWN,
	/* Requests. */
	ROCE_SEND,
	ROCE_WRITE,
	ROCE_READ,
	ROCE_ATOMIC,
	ROCE_FLUSH,
	/* Responses. */
	ROCE_READ_RESPONSE,
	ROCE_ACK,
	ROCE_ATOMIC_ACK,

	ROCE_CNP,
};

enum answer { ANSWER_ACK, ANSWER_RNR, ANSWER_RESERVED, ANSWER_NAK };
enum nak { NAK_SEQUENCE, NAK_INVALID_REQUEST, NAK_ACCESS, NAK_OPERATION, NAK_OTHER, NAK_KINDS };

/* The connection manager's attribute IDs. */
enum cm_message { CM_REQ = 0x10, CM_MRA, CM_REJ, CM_REP, CM_RTU, CM_DREQ, CM_DREP };

/* It points into the packet. With a flaw, only the version counts. */
struct roce {
	enum flaw flaw;
	unsigned version;		     /* 1 or 2 */
	const uint8_t *source, *destination; /* IP addresses, or GIDs in version 1 */
	unsigned address_bytes;
	uint16_t source_port;
	bool congested; /* ECN says so */

	uint8_t opcode;
	enum transport transport;
	enum roce_kind kind;
	bool starts, ends; /* its message */
	bool wants_ack;
	uint32_t qp, psn;
	uint32_t source_qp;  /* of a datagram */
	uint32_t read_bytes; /* of a READ request */
	enum answer answer;
	uint8_t answer_code; /* the low five bits of the syndrome */
	bool has_msn;
	uint32_t msn;		/* how many messages the responder has completed */
	const uint8_t *payload; /* where the headers end, or the capture if that is sooner */
	uint32_t payload_bytes;

	unsigned cm_message; /* or 0 */
	struct slice cm;     /* after the MAD header */
};

/* Skips bytes that must be there on the wire, but need not have been captured. */
static inline struct slice slice_after(struct slice slice, uint32_t bytes)
{
	uint32_t skipped = MIN(bytes, slice.captured);

	return (struct slice){ slice.data + skipped, slice.captured - skipped,
			       slice.length - bytes };
}

/* Returns false if the frame is not RoCE. Never reads past the captured bytes. */
bool roce_parse(struct roce *roce, const struct headers *headers);
/* Its last step, from the base header on, which InfiniBand shares. */
enum flaw roce_parse_transport(struct roce *roce, struct slice rest);

/* These return static text. The first is NULL for an unknown opcode. */
const char *roce_operation_name(const struct roce *roce);
const char *transport_name(enum transport transport);
const char *nak_name(enum nak nak);
const char *cm_message_name(unsigned message);

static inline enum nak roce_nak(const struct roce *roce)
{
	return roce->answer_code < NAK_OTHER ? (enum nak)roce->answer_code : NAK_OTHER;
}

/* How long an RNR NAK asks the requester to wait. */
uint32_t roce_rnr_wait_us(const struct roce *roce);

struct pause {
	enum flaw flaw;
	bool per_priority;	     /* PFC; or else the whole link, for quanta[0] */
	uint8_t priorities;	     /* a bit for each that is addressed */
	uint16_t quanta[PRIORITIES]; /* of 512 bit times; 0 resumes */
};

/* Returns false if it is no pause frame. */
bool pause_parse(struct pause *pause, const struct headers *headers);

#endif
