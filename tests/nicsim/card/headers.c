#include "tests/nicsim/card/headers.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <string.h>

#include "tests/nicsim/support.h"

enum { TAGS_MAX = 2, IPV4_BYTES = 20, IPV6_BYTES = 40, EXTENSION_UNIT = 8, PORTS_BYTES = 4 };

/* Both return whether the transport header may be looked at. */
static bool ipv4_parse(struct headers *headers, const uint8_t *frame, unsigned length)
{
	const uint8_t *ip = frame + headers->l3_offset;
	struct fields *fields = &headers->fields;

	fields->ip_version = 4;
	if (length < headers->l3_offset + IPV4_BYTES)
		return false;
	fields->traffic_class = ip[1];
	fields->protocol = ip[9];
	memcpy(fields->src_ip, ip + 12, 4);
	memcpy(fields->dst_ip, ip + 16, 4);
	headers->l4_offset = headers->l3_offset + (ip[0] & 15) * 4;
	headers->is_fragment = load_be16(ip + 6) & 0x3fff;
	headers->is_continuation = load_be16(ip + 6) & 0x1fff;
	return !headers->is_fragment;
}

static bool is_extension(uint8_t protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
	       protocol == IPPROTO_FRAGMENT || protocol == IPPROTO_DSTOPTS;
}

static bool ipv6_parse(struct headers *headers, const uint8_t *frame, unsigned length)
{
	const uint8_t *ip = frame + headers->l3_offset;
	struct fields *fields = &headers->fields;
	unsigned at = headers->l3_offset + IPV6_BYTES;

	fields->ip_version = 6;
	if (length < at)
		return false;
	fields->traffic_class = load_be16(ip) >> 4;
	memcpy(fields->flow_label + 1, ip + 1, 3);
	fields->flow_label[1] &= 15;
	fields->protocol = ip[6];
	memcpy(fields->src_ip, ip + 8, 16);
	memcpy(fields->dst_ip, ip + 24, 16);
	while (is_extension(fields->protocol) && at + EXTENSION_UNIT <= length) {
		const uint8_t *extension = frame + at;
		bool is_fragment = fields->protocol == IPPROTO_FRAGMENT;

		fields->protocol = extension[0];
		headers->has_extensions = true;
		headers->is_fragment |= is_fragment;
		headers->is_continuation = is_fragment && load_be16(extension + 2) >> 3;
		if (headers->is_continuation)
			return false; /* only payload follows */
		at += EXTENSION_UNIT * (is_fragment ? 1 : extension[1] + 1);
	}
	headers->l4_offset = at;
	return !headers->is_fragment;
}

void headers_parse(struct headers *headers, const uint8_t *frame, unsigned length)
{
	struct fields *fields = &headers->fields;
	unsigned at = 2 * ETH_ALEN, type = load_be16(frame + at);

	memset(headers, 0, sizeof(*headers));
	memcpy(fields->dst_mac, frame, ETH_ALEN);
	memcpy(fields->src_mac, frame + ETH_ALEN, ETH_ALEN);
	for (int tag = 0; tag < TAGS_MAX && at + 6 <= length; tag++) {
		if (type != ETH_P_8021Q && type != ETH_P_8021AD)
			break;
		if (!tag) {
			fields->has_c_tag = type == ETH_P_8021Q;
			memcpy(fields->vlan_tag, frame + at + 2, 2);
		}
		at += 4;
		type = load_be16(frame + at);
	}
	store_be16(fields->ether_type, type);
	headers->l3_offset = at + 2;
	headers_read_ip(headers, frame, length, type);
}

void headers_read_ip(struct headers *headers, const uint8_t *frame, unsigned length, unsigned type)
{
	bool whole = false;

	if (type == ETH_P_IP)
		whole = ipv4_parse(headers, frame, length);
	else if (type == ETH_P_IPV6)
		whole = ipv6_parse(headers, frame, length);
	if (whole)
		headers_read_ports(headers, frame, length);
}

struct fields fields_of_inner(const struct fields *fields)
{
	struct fields inner = { .ip_version = fields->inner_ip_version,
				.protocol = fields->inner_protocol,
				.has_ports = fields->inner_has_ports };

	memcpy(inner.src_ip, fields->inner_src_ip, sizeof(inner.src_ip));
	memcpy(inner.dst_ip, fields->inner_dst_ip, sizeof(inner.dst_ip));
	memcpy(inner.src_port, fields->inner_src_port, sizeof(inner.src_port));
	memcpy(inner.dst_port, fields->inner_dst_port, sizeof(inner.dst_port));
	return inner;
}

void fields_set_inner(struct fields *fields, const struct fields *inner)
{
	fields->inner_ip_version = inner->ip_version;
	fields->inner_protocol = inner->protocol;
	fields->inner_has_ports = inner->has_ports;
	memcpy(fields->inner_src_ip, inner->src_ip, sizeof(inner->src_ip));
	memcpy(fields->inner_dst_ip, inner->dst_ip, sizeof(inner->dst_ip));
	memcpy(fields->inner_src_port, inner->src_port, sizeof(inner->src_port));
	memcpy(fields->inner_dst_port, inner->dst_port, sizeof(inner->dst_port));
}

void headers_read_ports(struct headers *headers, const uint8_t *frame, unsigned length)
{
	struct fields *fields = &headers->fields;

	if (headers->l4_offset + PORTS_BYTES <= length &&
	    (fields->protocol == IPPROTO_TCP || fields->protocol == IPPROTO_UDP)) {
		fields->has_ports = 1;
		memcpy(fields->src_port, frame + headers->l4_offset, 2);
		memcpy(fields->dst_port, frame + headers->l4_offset + 2, 2);
	}
}
