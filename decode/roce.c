/*
 * Layouts as in Linux: rxe_hdr.h and rxe_opcode.c of the Soft-RoCE driver, and ib_mad.h. FLUSH and
 * Atomic WRITE are those of 6.12. XRC, which that driver lacks, adds a header to requests alone
 * (ib_pack.h:IB_EXT_XRC_BYTES), straight after the base one. DC is as Wireshark reads it
 * (packet-infiniband.c), with a longer base header. What follows that is known only for answers.
 */
#include "decode/roce.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "base/vector/clear.h"

enum {
	GRH = 40,
	BTH = 12,
	RETH = 16,
	AETH = 4,
	DETH = 8,
	XRCETH = 4,
	DC_BTH_EXTRA = 8,
	FETH = 4,
	IMMEDIATE = 4, /* or a key to invalidate */
	ATOMIC_ETH = 28,
	ATOMIC_RESULT = 8,
	ICRC = 4,
	MAD_HEADER = 24,
	MAD_CLASS_CM = 7,
	GENERAL_SERVICES_QP = 1,
	PAUSE_LINK = 0x0001,
	PAUSE_PRIORITIES = 0x0101,
};

enum { STARTS = 1, ENDS = 2, ONLY = STARTS | ENDS };

/* By the low five bits of the opcode. */
static const struct operation {
	const char *name;
	uint8_t kind, position, header_bytes;
} operations[32] = {
	{ "SEND First", ROCE_SEND, STARTS, 0 },
	{ "SEND Middle", ROCE_SEND, 0, 0 },
	{ "SEND Last", ROCE_SEND, ENDS, 0 },
	{ "SEND Last with Immediate", ROCE_SEND, ENDS, IMMEDIATE },
	{ "SEND Only", ROCE_SEND, ONLY, 0 },
	{ "SEND Only with Immediate", ROCE_SEND, ONLY, IMMEDIATE },
	{ "WRITE First", ROCE_WRITE, STARTS, RETH },
	{ "WRITE Middle", ROCE_WRITE, 0, 0 },
	{ "WRITE Last", ROCE_WRITE, ENDS, 0 },
	{ "WRITE Last with Immediate", ROCE_WRITE, ENDS, IMMEDIATE },
	{ "WRITE Only", ROCE_WRITE, ONLY, RETH },
	{ "WRITE Only with Immediate", ROCE_WRITE, ONLY, RETH + IMMEDIATE },
	{ "READ Request", ROCE_READ, ONLY, RETH },
	{ "READ Response First", ROCE_READ_RESPONSE, STARTS, AETH },
	{ "READ Response Middle", ROCE_READ_RESPONSE, 0, 0 },
	{ "READ Response Last", ROCE_READ_RESPONSE, ENDS, AETH },
	{ "READ Response Only", ROCE_READ_RESPONSE, ONLY, AETH },
	{ "ACK", ROCE_ACK, ONLY, AETH },
	{ "Atomic ACK", ROCE_ATOMIC_ACK, ONLY, AETH + ATOMIC_RESULT },
	{ "CmpSwap", ROCE_ATOMIC, ONLY, ATOMIC_ETH },
	{ "FetchAdd", ROCE_ATOMIC, ONLY, ATOMIC_ETH },
	[22] = { "SEND Last with Invalidate", ROCE_SEND, ENDS, IMMEDIATE },
	{ "SEND Only with Invalidate", ROCE_SEND, ONLY, IMMEDIATE },
	[28] = { "FLUSH", ROCE_FLUSH, ONLY, FETH + RETH },
	{ "Atomic WRITE", ROCE_WRITE, ONLY, RETH },
};

static const struct operation *operation_of(uint8_t opcode)
{
	static const struct operation unknown, cnp = { "CNP", ROCE_CNP, ONLY, 0 };
	unsigned low = opcode & 0x1f;

	switch (opcode >> 5) {
	case TRANSPORT_RC:
	case TRANSPORT_XRC:
		return &operations[low];
	case TRANSPORT_UC:
		return low <= 11 ? &operations[low] : &unknown;
	case TRANSPORT_DC:
		return low <= 20 ? &operations[low] : &unknown;
	case TRANSPORT_UD:
		return low == 4 || low == 5 ? &operations[low] : &unknown;
	case TRANSPORT_CNP:
		return low <= 1 ? &cnp : &unknown;
	default:
		return &unknown;
	}
}

static void slice_limit(struct slice *slice, uint32_t length)
{
	slice->length = length;
	slice->captured = MIN(slice->captured, length);
}

static enum flaw parse_udp(struct roce *roce, const struct headers *headers, struct slice *rest)
{
	enum flaw flaw = slice_check(rest, UDP_BYTES);
	uint32_t length;

	if (flaw)
		return flaw;
	length = load_be16(rest->data + 4);
	if (length < UDP_BYTES || length > rest->length)
		return FLAW_MALFORMED;
	roce->source = headers->source;
	roce->destination = headers->destination;
	roce->address_bytes = headers->ip_version == 4 ? 4 : 16;
	roce->source_port = load_be16(rest->data);
	roce->congested = headers->ecn == ECN_CE;
	slice_limit(rest, length);
	*rest = slice_after(*rest, UDP_BYTES);
	return FLAW_NONE;
}

static enum flaw parse_grh(struct roce *roce, struct slice *rest)
{
	enum flaw flaw = slice_check(rest, GRH);
	const uint8_t *grh = rest->data;

	if (flaw)
		return flaw;
	*rest = slice_after(*rest, GRH);
	if (load_be16(grh + 4) > rest->length)
		return FLAW_MALFORMED;
	slice_limit(rest, load_be16(grh + 4));
	roce->source = grh + 8;
	roce->destination = grh + 24;
	roce->address_bytes = 16;
	roce->congested = (grh[1] >> 4 & 3) == ECN_CE;
	return FLAW_NONE;
}

/* Only the fields that are read need to have been captured. */
static enum flaw parse_extension(struct roce *roce, const struct slice *rest)
{
	bool has_aeth = roce->kind == ROCE_ACK || roce->kind == ROCE_ATOMIC_ACK;
	uint32_t reth_end = RETH + (roce->transport == TRANSPORT_XRC ? XRCETH : 0);
	enum flaw flaw = FLAW_NONE;

	if (roce->transport == TRANSPORT_UD && roce->kind) {
		if (!(flaw = slice_check(rest, DETH)))
			roce->source_qp = load_be32(rest->data + 4) & PSN_MASK;
	} else if (roce->kind == ROCE_READ && roce->transport != TRANSPORT_DC) {
		if (!(flaw = slice_check(rest, reth_end)))
			roce->read_bytes = load_be32(rest->data + reth_end - 4);
	} else if (has_aeth && !(flaw = slice_check(rest, 1))) {
		roce->answer = (enum answer)(*rest->data >> 5 & 3);
		roce->answer_code = *rest->data & 0x1f;
	}
	has_aeth |= roce->kind == ROCE_READ_RESPONSE && (roce->starts || roce->ends);
	if (has_aeth && rest->captured >= AETH) {
		roce->has_msn = true;
		roce->msn = load_be32(rest->data) & PSN_MASK;
	}
	return flaw;
}

static void parse_mad(struct roce *roce, struct slice mad)
{
	if (slice_check(&mad, MAD_HEADER) || mad.data[1] != MAD_CLASS_CM)
		return;
	roce->cm_message = load_be16(mad.data + 16);
	roce->cm = slice_after(mad, MAD_HEADER);
}

enum flaw roce_parse_transport(struct roce *roce, struct slice rest)
{
	enum flaw flaw = slice_check(&rest, BTH);
	const struct operation *operation;
	const uint8_t *bth = rest.data;
	uint32_t header_bytes, trailer_bytes;

	if (flaw)
		return flaw;
	operation = operation_of(bth[0]);
	roce->opcode = bth[0];
	roce->kind = (enum roce_kind)operation->kind;
	roce->transport = roce->kind ? (enum transport)(bth[0] >> 5) : TRANSPORT_UNKNOWN;
	roce->starts = operation->position & STARTS;
	roce->ends = operation->position & ENDS;
	roce->qp = load_be32(bth + 4) & PSN_MASK;
	roce->wants_ack = bth[8] >> 7;
	roce->psn = load_be32(bth + 8) & PSN_MASK;

	header_bytes = operation->header_bytes;
	if (roce->transport == TRANSPORT_UD)
		header_bytes += DETH;
	else if (roce->transport == TRANSPORT_XRC && roce->kind <= ROCE_FLUSH)
		header_bytes += XRCETH;
	rest = slice_after(rest, BTH);
	if (roce->transport == TRANSPORT_DC) {
		if (rest.length < DC_BTH_EXTRA)
			return FLAW_MALFORMED;
		rest = slice_after(rest, DC_BTH_EXTRA);
	}
	if (bth[1] & 0xf /* the header's version */ || header_bytes > rest.length)
		return FLAW_MALFORMED;
	if ((flaw = parse_extension(roce, &rest)))
		return flaw;
	rest = slice_after(rest, header_bytes);
	trailer_bytes = (bth[1] >> 4 & 3U) + ICRC;
	roce->payload = rest.data;
	roce->payload_bytes = rest.length - MIN(rest.length, trailer_bytes);
	if (roce->transport == TRANSPORT_UD && roce->qp == GENERAL_SERVICES_QP)
		parse_mad(roce, rest);
	return FLAW_NONE;
}

static bool is_version_2(const struct headers *headers)
{
	return headers->protocol == IPPROTO_UDP && !headers->fragment_offset &&
	       !headers->more_fragments && headers->rest.captured >= 4 &&
	       load_be16(headers->rest.data + 2) == ROCE_V2_UDP_PORT;
}

bool roce_parse(struct roce *roce, const struct headers *headers)
{
	struct slice rest = headers->rest;
	bool is_version_1 = headers->ethertype == ROCE_V1_TYPE;

	if (headers->flaw || (!is_version_1 && !is_version_2(headers)))
		return false;
	clear_two_lines(roce, sizeof(*roce));
	roce->version = is_version_1 ? 1 : 2;
	roce->flaw = is_version_1 ? parse_grh(roce, &rest) : parse_udp(roce, headers, &rest);
	if (!roce->flaw)
		roce->flaw = roce_parse_transport(roce, rest);
	return true;
}

const char *roce_operation_name(const struct roce *roce)
{
	return operation_of(roce->opcode)->name;
}

const char *transport_name(enum transport transport)
{
	static const char *const names[] = { "RC", "UC", "DC", "UD", "", "XRC", "" };

	return names[transport];
}

const char *nak_name(enum nak nak)
{
	static const char *const names[] = { "sequence error", "invalid request",
					     "remote access error", "remote operational error",
					     "other error" };

	return names[nak];
}

const char *cm_message_name(unsigned message)
{
	static const char *const names[] = { "REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP" };

	return message >= CM_REQ && message <= CM_DREP ? names[message - CM_REQ] : "message";
}

/* The codes stand for 10, 20, 30, 40, 60, 80, 120... microseconds, and 0 comes after 31. */
uint32_t roce_rnr_wait_us(const struct roce *roce)
{
	unsigned code = roce->answer_code ? roce->answer_code : 32;

	return code == 1 ? 10 : (code % 2 ? 15U : 10U) << code / 2;
}

bool pause_parse(struct pause *pause, const struct headers *headers)
{
	const struct slice *rest = &headers->rest;

	if (headers->flaw || headers->ethertype != ETH_P_PAUSE)
		return false;
	*pause = (struct pause){ .flaw = slice_check(rest, 4) };
	if (pause->flaw)
		return true;
	if (load_be16(rest->data) == PAUSE_LINK) {
		pause->quanta[0] = load_be16(rest->data + 2);
		return true;
	}
	if (load_be16(rest->data) != PAUSE_PRIORITIES)
		return false;
	pause->per_priority = true;
	pause->priorities = rest->data[3];
	pause->flaw = slice_check(rest, 4 + 2 * PRIORITIES);
	for (size_t i = 0; !pause->flaw && i < PRIORITIES; i++)
		pause->quanta[i] = load_be16(rest->data + 4 + 2 * i);
	return true;
}
