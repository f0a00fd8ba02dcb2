#include "tests/unit/support/delivery.h"

#include <linux/if_packet.h>
#include <net/if_arp.h>
#include <pcap/pcap.h>
#include <string.h>

#include "base/bytes.h"

static bool is_zero(const uint8_t *bytes, size_t count)
{
	while (count && !bytes[count - 1])
		count--;
	return !count;
}

static bool tests_addresses(const struct match *rule)
{
	return !is_zero(rule->mask.src_ip, 16) || !is_zero(rule->mask.dst_ip, 16);
}

bool card_takes_rule(const struct match *rule)
{
	const struct match_fields *value = &rule->value, *mask = &rule->mask;
	bool ipv4 = value->ethertype == 0x0800, ipv6 = value->ethertype == 0x86dd;

	for (size_t i = 0; i < sizeof(*value); i++)
		if (((const uint8_t *)value)[i] & ~((const uint8_t *)mask)[i])
			return false;
	if ((mask->ethertype && mask->ethertype != 0xffff) ||
	    (mask->protocol && mask->protocol != 0xff) || (mask->inner && mask->inner != 0xff))
		return false;
	if ((tests_addresses(rule) || mask->protocol) && !ipv4 && !ipv6)
		return false;
	if (ipv4 && (!is_zero(mask->src_ip + 4, 12) || !is_zero(mask->dst_ip + 4, 12)))
		return false;
	return !(mask->src_port || mask->dst_port) || value->protocol == 6 || value->protocol == 17;
}

static bool bytes_match(const uint8_t *bytes, const uint8_t *value, const uint8_t *mask,
			size_t count)
{
	for (size_t i = 0; i < count; i++)
		if ((bytes[i] & mask[i]) != value[i])
			return false;
	return true;
}

static bool transport_matches(const struct match *rule, uint8_t protocol, bool fragment,
			      const uint8_t *header, const uint8_t *end)
{
	if ((protocol & rule->mask.protocol) != rule->value.protocol)
		return false;
	if (!rule->mask.src_port && !rule->mask.dst_port)
		return true;
	return !fragment && end - header >= 4 &&
	       (load_be16(header) & rule->mask.src_port) == rule->value.src_port &&
	       (load_be16(header + 2) & rule->mask.dst_port) == rule->value.dst_port;
}

static bool ipv4_matches(const struct match *rule, const uint8_t *ip, const uint8_t *end)
{
	const uint8_t *transport = ip + (size_t)(ip[0] & 0xf) * 4;

	return end - ip >= 20 && bytes_match(ip + 12, rule->value.src_ip, rule->mask.src_ip, 4) &&
	       bytes_match(ip + 16, rule->value.dst_ip, rule->mask.dst_ip, 4) &&
	       transport_matches(rule, ip[9], load_be16(ip + 6) & 0x3fff, transport, end);
}

static bool ipv6_matches(const struct match *rule, const uint8_t *ip, const uint8_t *end)
{
	size_t at = 40, bytes = end - ip;
	bool fragment = false;
	uint8_t next = ip[6];

	if (bytes < 40 || !bytes_match(ip + 8, rule->value.src_ip, rule->mask.src_ip, 16) ||
	    !bytes_match(ip + 24, rule->value.dst_ip, rule->mask.dst_ip, 16))
		return false;
	if (!rule->mask.protocol)
		return true;
	while (next == 0 || next == 43 || next == 44 || next == 60) {
		size_t length = 8;

		if (at + 8 > bytes)
			return false;
		if (next != 44)
			length += (size_t)ip[at + 1] * 8;
		else if (load_be16(ip + at + 2) & 0xfff8)
			return transport_matches(rule, ip[at], true, end, end);
		fragment |= next == 44;
		next = ip[at];
		at += length;
	}
	return transport_matches(rule, next, fragment, ip + MIN(at, bytes), end);
}

static bool rule_matches(const struct match *rule, const struct frame *frame)
{
	const uint8_t *type = frame->data + 12, *end = frame->data + frame->caplen;

	if (!bytes_match(frame->data, rule->value.dst_mac, rule->mask.dst_mac, 6) ||
	    !bytes_match(frame->data + 6, rule->value.src_mac, rule->mask.src_mac, 6))
		return false;
	while (type < frame->data + 20 && type + 6 <= end &&
	       (load_be16(type) == 0x8100 || load_be16(type) == 0x88a8))
		type += 4;
	if ((load_be16(type) & rule->mask.ethertype) != rule->value.ethertype)
		return false;
	if (!tests_addresses(rule) && !rule->mask.protocol)
		return true;
	return (load_be16(type) == 0x0800 ? ipv4_matches : ipv6_matches)(rule, type + 2, end);
}

bool card_delivers(const struct match *rules, size_t count, const struct frame *frame)
{
	for (size_t i = 0; i < count; i++)
		if (!rules[i].mask.inner && rule_matches(&rules[i], frame))
			return true;
	return false;
}

static uint32_t link_header_bytes(uint32_t linktype)
{
	switch (linktype) {
	case LINK_ETHERNET:
		return 14;
	case LINK_SLL:
		return 16;
	case LINK_SLL2:
		return 20;
	default:
		return 0;
	}
}

/* libpcap's interpreter runs the program, once each metadata load has become a constant. */
static uint32_t run(const struct sock_fprog *program, const uint32_t metadata[SKF_AD_MAX],
		    const uint8_t *data, uint32_t length)
{
	struct bpf_insn code[program->len];

	memcpy(code, program->filter, program->len * sizeof(*code));
	for (size_t i = 0; i < program->len; i++) {
		uint32_t item = code[i].k - SKF_AD_OFF;

		if (code[i].code == (BPF_LD | BPF_W | BPF_ABS) && item < SKF_AD_MAX)
			code[i] =
				(struct bpf_insn){ .code = BPF_LD | BPF_IMM, .k = metadata[item] };
	}
	return bpf_filter(code, data, length, length);
}

uint32_t socket_delivers(const struct sock_fprog *program, const struct frame *frame,
			 struct passage passage)
{
	uint32_t metadata[SKF_AD_MAX] = {
		[SKF_AD_PKTTYPE] = passage.sent ? PACKET_OUTGOING : PACKET_OTHERHOST,
		[SKF_AD_HATYPE] = passage.loopback ? ARPHRD_LOOPBACK : ARPHRD_ETHER,
	};
	uint16_t type = load_be16(frame->data + 12);
	uint32_t removed = 0, kept;
	struct frame seen = *frame;

	if (frame->linktype != LINK_ETHERNET) {
		removed = link_header_bytes(frame->linktype);
		if (removed)
			metadata[SKF_AD_PROTOCOL] =
				load_be16(frame->data + (removed == 16 ? 14 : 0));
		memcpy(seen.data, frame->data + removed, frame->caplen - removed);
	} else if ((passage.tag_offloaded || !passage.sent) && frame->caplen >= 18 &&
		   (type == 0x8100 || type == 0x88a8)) {
		removed = 4;
		metadata[SKF_AD_VLAN_TAG_PRESENT] = 1;
		metadata[SKF_AD_VLAN_TAG] = load_be16(frame->data + 14);
		memcpy(seen.data + 12, frame->data + 16, frame->caplen - 16);
	}
	kept = run(program, metadata, seen.data, frame->caplen - removed);
	return kept ? MIN(kept + removed, frame->caplen) : 0;
}

struct frame frame_random_live(struct random *random, uint32_t linktype)
{
	struct frame frame;

	do
		frame = frame_random(random, linktype);
	while (frame.caplen < MAX(link_header_bytes(linktype), 1));
	frame.wirelen = frame.caplen;
	return frame;
}
