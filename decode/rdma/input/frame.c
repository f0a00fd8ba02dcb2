#include "decode/rdma/input/frame.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

#include "base/bytes.h"
#include "base/net/headers_walk.h"
#include "base/net/tunnel.h"

enum { LINK_ERF = 197, LINK_INFINIBAND = 247 };
enum { SLL_ADDRESS_AT = 6, SLL2_ADDRESS_AT = 12, GRH_BYTES = 40 };

/* Endace's Extensible Record Format, as in Wireshark's erf_record.h. */
enum {
	ERF_BYTES = 16,
	ERF_TYPE_AT = 8,
	ERF_WIRELEN_AT = 14,
	ERF_EXTENSION_BYTES = 8,
	ERF_IS_EXTENDED = 0x80, /* in the type, and in each extension's first byte */
	ERF_ETHERNET_PAD = 2,
};
enum {
	ERF_ETHERNET = 2,
	ERF_COLOR_ETHERNET = 11,
	ERF_DSM_COLOR_ETHERNET = 16,
	ERF_COLOR_HASH_ETHERNET = 20,
	ERF_INFINIBAND = 21,
};

static void set_flaw(struct rdma_frame *frame, enum flaw flaw, enum rdma_frame_kind otherwise)
{
	frame->flaw = flaw;
	frame->kind = flaw ? FRAME_FLAWED : otherwise;
}

static void set_unread(struct rdma_frame *frame, enum unread_cause cause)
{
	frame->kind = FRAME_UNREAD;
	frame->cause = cause;
}

static uint32_t erf_linktype(uint8_t type)
{
	switch (type & ~ERF_IS_EXTENDED) {
	case ERF_ETHERNET:
	case ERF_COLOR_ETHERNET:
	case ERF_DSM_COLOR_ETHERNET:
	case ERF_COLOR_HASH_ETHERNET:
		return LINK_ETHERNET;
	case ERF_INFINIBAND:
		return LINK_INFINIBAND;
	default:
		return LINK_ERF;
	}
}

/* Takes the record's headers off. One of an unknown type keeps its link type. */
static enum flaw open_erf(struct packet *packet, uint32_t *linktype)
{
	const struct slice record = packet_slice(packet);
	enum flaw flaw = slice_check(&record, ERF_BYTES);
	uint32_t bytes = ERF_BYTES;

	if (flaw)
		return flaw;
	for (uint32_t at = ERF_TYPE_AT; record.data[at] & ERF_IS_EXTENDED;) {
		at = bytes;
		if ((flaw = slice_check(&record, bytes += ERF_EXTENSION_BYTES)))
			return flaw;
	}
	*linktype = erf_linktype(record.data[ERF_TYPE_AT]);
	bytes += *linktype == LINK_ETHERNET ? ERF_ETHERNET_PAD : 0;
	if ((flaw = slice_check(&record, bytes)))
		return flaw;
	packet->data += bytes;
	packet->wirelen = load_be16(record.data + ERF_WIRELEN_AT);
	packet->caplen = MIN(record.captured - bytes, packet->wirelen); /* records are padded */
	return FLAW_NONE;
}

static void read_infiniband(struct rdma_frame *frame, const struct packet *packet)
{
	frame->headers = (struct headers){ 0 };
	frame->sender = NULL;
	frame->bytes = packet->wirelen;
	if (infiniband_parse(&frame->roce, &frame->infiniband, packet_slice(packet), &frame->bytes))
		set_flaw(frame, frame->roce.flaw, FRAME_ROCE);
	else
		frame->kind = FRAME_OTHER;
}

/* A switch that cuts its copies short leaves the lengths in their headers as they were. */
static uint32_t length_before_cut(const struct packet *packet, const struct headers *headers)
{
	const struct slice *grh = &headers->rest;

	if (headers->ethertype != ROCE_V1_TYPE || grh->captured < GRH_BYTES)
		return tunnel_wirelen(packet, headers);
	return MAX(packet->wirelen,
		   (uint32_t)(grh->data - packet->data) + GRH_BYTES + load_be16(grh->data + 4));
}

static const uint8_t *find_sender(const struct headers *headers, uint32_t linktype,
				  const struct packet *packet)
{
	uint32_t at = linktype == LINK_SLL ? SLL_ADDRESS_AT : SLL2_ADDRESS_AT;

	if (headers->macs)
		return headers->macs + ETH_ALEN;
	if ((linktype != LINK_SLL && linktype != LINK_SLL2) || packet->caplen < at + ETH_ALEN)
		return NULL;
	return packet->data + at;
}

static void parse_headers(struct rdma_frame *frame, uint32_t linktype, const struct packet *packet)
{
	struct headers *headers = &frame->headers;

	headers_walk(headers, linktype, packet, VIEW_HOST);
	frame->bytes = length_before_cut(packet, headers);
	if (UNLIKELY(frame->bytes > packet->wirelen)) {
		struct packet whole = *packet;

		whole.wirelen = frame->bytes;
		headers_parse(headers, linktype, &whole);
	}
	frame->sender = find_sender(headers, linktype, packet);
}

/* A later fragment has no ports, so a datagram is judged, and counted, by its first. */
static bool is_first_fragment_of_rdma(const struct headers *headers)
{
	struct tunnel tunnel;

	if (headers->fragment_offset)
		return false;
	if (headers->protocol == IPPROTO_UDP && headers->rest.captured >= PORTS_BYTES &&
	    load_be16(headers->rest.data + 2) == ROCE_V2_UDP_PORT)
		return true;
	return tunnel_find(&tunnel, &tunnel_set_all, headers) != TUNNEL_NONE;
}

/* Returns whether it may be a tunnel. */
static bool classify(struct rdma_frame *frame)
{
	const struct headers *headers = &frame->headers;

	frame->kind = FRAME_OTHER;
	if (roce_parse(&frame->roce, headers)) {
		set_flaw(frame, frame->roce.flaw, FRAME_ROCE);
	} else if (!headers->link_is_known) {
		set_unread(frame, UNREAD_LINK_TYPE);
	} else if (headers->flaw) {
		set_flaw(frame, headers->flaw, FRAME_OTHER);
	} else if (pause_parse(&frame->pause, headers)) {
		set_flaw(frame, frame->pause.flaw, FRAME_PAUSE);
	} else if (headers->protocol == IPPROTO_ESP || headers->ethertype == ETH_P_MACSEC) {
		set_unread(frame, UNREAD_ENCRYPTED);
	} else if (headers->ethertype == ETH_P_MPLS_UC) {
		set_unread(frame, UNREAD_TUNNEL);
	} else if (headers->fragment_offset || headers->more_fragments) {
		if (is_first_fragment_of_rdma(headers))
			set_unread(frame, UNREAD_FRAGMENT);
	} else if (headers->protocol == IPPROTO_TCP) {
		frame->kind = FRAME_TCP;
	} else if (headers->protocol == IPPROTO_UDP && headers->rest.captured < PORTS_BYTES) {
		/* Its port could have been RoCE's. */
		set_flaw(frame, slice_check(&headers->rest, PORTS_BYTES), FRAME_OTHER);
	} else {
		return true;
	}
	return false;
}

/* Gives the packet inside the frame's tunnel. False if there is none that can be opened. */
static bool enter_tunnel(struct rdma_frame *frame, unsigned depth, struct packet *inner,
			 uint32_t *linktype)
{
	struct tunnel tunnel;
	enum tunnel_result result = tunnel_find(&tunnel, &tunnel_set_all, &frame->headers);

	if (result != TUNNEL_FOUND || depth == TUNNEL_DEPTH_MAX) {
		if (result != TUNNEL_NONE || frame->headers.protocol == IPPROTO_GRE)
			set_unread(frame, UNREAD_TUNNEL);
		return false;
	}
	inner->data = tunnel.inner.data;
	inner->caplen = tunnel.inner.captured;
	inner->wirelen = tunnel.inner.length;
	*linktype = tunnel.linktype;
	return true;
}

void frame_read(struct rdma_frame *frame, uint32_t linktype, const struct packet *packet)
{
	struct packet inner = { .direction = packet->direction };
	enum flaw flaw;

	if (UNLIKELY(linktype == LINK_ERF)) {
		inner = *packet;
		packet = &inner;
		if ((flaw = open_erf(&inner, &linktype))) {
			set_flaw(frame, flaw, FRAME_OTHER);
			return;
		}
	}
	if (UNLIKELY(linktype == LINK_INFINIBAND)) {
		read_infiniband(frame, packet);
		return;
	}
	for (unsigned depth = 0;; depth++, packet = &inner) {
		parse_headers(frame, linktype, packet);
		if (!classify(frame) || !enter_tunnel(frame, depth, &inner, &linktype))
			return;
	}
}
