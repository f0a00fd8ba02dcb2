#include "tests/nicsim/host/offload.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/param.h>

#include "tests/nicsim/card/headers.h"
#include "tests/nicsim/support.h"

enum { MACS_BYTES = 2 * ETH_ALEN, TAG_BYTES = 4, UDP_BYTES = 8, TCP_BYTES = 20, IPV6_BYTES = 40 };
enum { TCP_FLAG_CWR = 0x80, SEGMENT_UDP = 5 };

static uint64_t checksum_add(uint64_t sum, const uint8_t *data, unsigned length)
{
	unsigned at = 0;

	for (; at + 4 <= length; at += 4)
		sum += load_be32(data + at);
	for (; at < length; at++)
		sum += (unsigned)data[at] << (at % 2 ? 0 : 8);
	return sum;
}

static void checksum_store(uint8_t *field, uint64_t sum, bool is_udp)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	store_be16(field, is_udp && sum == 0xffff ? 0xffff : ~sum);
}

/* Adds a frame with the packet's first `head` bytes. Returns a base for the packet's offsets. */
static uint8_t *frame_start(const struct unfinished *packet, unsigned head, unsigned length,
			    struct frames *out)
{
	unsigned tag_bytes = packet->tag_type ? TAG_BYTES : 0;
	uint8_t *frame = frames_add(out, length + tag_bytes);

	memcpy(frame, packet->data, MACS_BYTES);
	if (tag_bytes) {
		store_be16(frame + MACS_BYTES, packet->tag_type);
		store_be16(frame + MACS_BYTES + 2, packet->tag);
	}
	memcpy(frame + MACS_BYTES + tag_bytes, packet->data + MACS_BYTES, head - MACS_BYTES);
	return frame + tag_bytes;
}

static void ip_finish(uint8_t *frame, unsigned length, const struct headers *headers,
		      unsigned index)
{
	uint8_t *ip = frame + headers->l3_offset;

	if (headers->fields.ip_version == 6) {
		store_be16(ip + 4, length - headers->l3_offset - IPV6_BYTES);
		return;
	}
	store_be16(ip + 2, length - headers->l3_offset);
	store_be16(ip + 4, load_be16(ip + 4) + index);
	store_be16(ip + 10, 0);
	checksum_store(ip + 10, checksum_add(0, ip, headers->l4_offset - headers->l3_offset),
		       false);
}

static void tcp_advance(uint8_t *tcp, unsigned offset, bool is_last)
{
	uint32_t sequence = load_be32(tcp + 4) + offset;

	store_be16(tcp + 4, sequence >> 16);
	store_be16(tcp + 6, sequence);
	if (offset)
		tcp[13] &= ~TCP_FLAG_CWR;
	if (!is_last)
		tcp[13] &= ~(TH_FIN | TH_PUSH);
}

static void transport_finish(uint8_t *transport, unsigned length, const struct fields *fields)
{
	bool is_udp = fields->protocol == IPPROTO_UDP;
	uint8_t *field = transport + (is_udp ? 6 : 16);
	uint64_t sum = fields->protocol + length;

	if (is_udp)
		store_be16(transport + 4, length);
	store_be16(field, 0);
	sum = checksum_add(sum, fields->src_ip, sizeof(fields->src_ip));
	sum = checksum_add(sum, fields->dst_ip, sizeof(fields->dst_ip));
	checksum_store(field, checksum_add(sum, transport, length), is_udp);
}

static bool packet_segment(const struct unfinished *packet, bool is_udp, struct frames *out)
{
	unsigned step = packet->work.gso_size, l4, head;
	struct headers headers;

	headers_parse(&headers, packet->data, packet->length);
	l4 = headers.l4_offset;
	if (!step || !headers.fields.has_ports ||
	    headers.fields.protocol != (is_udp ? IPPROTO_UDP : IPPROTO_TCP) ||
	    l4 + (is_udp ? UDP_BYTES : TCP_BYTES) > packet->length)
		return false;
	head = l4 + (is_udp ? UDP_BYTES : MAX(packet->data[l4 + 12] >> 4 << 2, TCP_BYTES));
	for (unsigned at = head; at < packet->length; at += step) {
		unsigned payload = MIN(step, packet->length - at);
		uint8_t *frame = frame_start(packet, head, head + payload, out);

		memcpy(frame + head, packet->data + at, payload);
		ip_finish(frame, head + payload, &headers, (at - head) / step);
		if (!is_udp)
			tcp_advance(frame + l4, at - head, at + payload == packet->length);
		transport_finish(frame + l4, head + payload - l4, &headers.fields);
	}
	return true;
}

bool offload_finish(const struct unfinished *packet, struct frames *out)
{
	const struct virtio_net_hdr *work = &packet->work;
	unsigned start = work->csum_start, field = start + work->csum_offset;

	if (packet->length < ETH_HLEN)
		return false;
	switch (work->gso_type & ~VIRTIO_NET_HDR_GSO_ECN) {
	case VIRTIO_NET_HDR_GSO_NONE:
		break;
	case VIRTIO_NET_HDR_GSO_TCPV4:
	case VIRTIO_NET_HDR_GSO_TCPV6:
		return packet_segment(packet, false, out);
	case SEGMENT_UDP:
		return packet_segment(packet, true, out);
	default:
		return false;
	}
	if (work->flags & VIRTIO_NET_HDR_F_NEEDS_CSUM) {
		if (field + 2 > packet->length)
			return false;
		/* The field holds the sum of the pseudo-header already. */
		checksum_store(packet->data + field,
			       checksum_add(0, packet->data + start, packet->length - start),
			       work->csum_offset < UDP_BYTES);
	}
	frame_start(packet, packet->length, packet->length, out);
	return true;
}
