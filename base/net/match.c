#include "base/net/match.h"

#include <linux/if_ether.h>
#include <netinet/in.h>
#include <string.h>

#include "base/bytes.h"
#include "base/net/headers_walk.h"
#include "base/net/protocols.h"

bool match_any_traps(const struct match *rules, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (rules[i].action != MATCH_COPY)
			return true;
	return false;
}

bool match_any_inner(const struct match *rules, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (rules[i].mask.inner)
			return true;
	return false;
}

/*
 * Every bit that `outer` tests, `inner` must test too, for the same value. The loop has no early
 * exit, so that the compiler can vectorize it.
 */
bool match_contains(const struct match *outer, const struct match *inner)
{
	const uint8_t *value = (const uint8_t *)&outer->value;
	const uint8_t *mask = (const uint8_t *)&outer->mask;
	const uint8_t *inner_value = (const uint8_t *)&inner->value;
	const uint8_t *inner_mask = (const uint8_t *)&inner->mask;
	uint8_t differs = 0;

	for (size_t i = 0; i < sizeof(struct match_fields); i++)
		differs |= mask[i] & (~inner_mask[i] | (value[i] ^ inner_value[i]));
	return !differs;
}

static bool is_tcp_or_udp(uint8_t protocol)
{
	return (protocol == IPPROTO_TCP) | (protocol == IPPROTO_UDP);
}

static bool has_ports(const struct headers *headers)
{
	return is_tcp_or_udp(headers->protocol) && !headers->flaw && !headers->is_fragment &&
	       headers->rest.captured >= PORTS_BYTES;
}

static ALWAYS_INLINE void set_link(struct match_key *key, const uint8_t *macs, uint16_t ethertype)
{
	_Static_assert(offsetof(struct match_fields, src_mac) == ETH_ALEN, "as in the frame");
	memcpy(&key->fields, macs, MAC_PAIR_BYTES);
	key->fields.ethertype = ethertype;
	key->fields.protocol = key->fields.inner = 0;
	key->kind = MATCH_ETHERNET;
}

/* `addresses` holds the source and then the destination. `ports` is NULL if there are none. */
static ALWAYS_INLINE void set_ip(struct match_key *key, bool ipv6, const uint8_t *addresses,
				 uint8_t protocol, const uint8_t *ports)
{
	size_t bytes = ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);

	memcpy(key->fields.src_ip, addresses, bytes);
	memcpy(key->fields.dst_ip, addresses + bytes, bytes);
	key->fields.protocol = protocol;
	key->kind = ipv6 ? MATCH_IPV6 : MATCH_IPV4;
	if (!ports)
		return;
	key->fields.src_port = load_be16(ports);
	key->fields.dst_port = load_be16(ports + 2);
	key->kind = ipv6 ? MATCH_IPV6_PORTS : MATCH_IPV4_PORTS;
}

static __attribute__((noinline)) void read_any(struct match_key *key, const struct packet *packet)
{
	struct headers headers;
	const uint8_t *ports;

	headers_walk(&headers, LINK_ETHERNET, packet, VIEW_ADAPTER);
	key->kind = MATCH_RUNT;
	if (!headers.macs)
		return;
	set_link(key, headers.macs, headers.ethertype);
	ports = has_ports(&headers) ? headers.rest.data : NULL;
	if (headers.ip_version == 4)
		set_ip(key, false, headers.source, headers.protocol, ports);
	else if (headers.ip_version == 6)
		set_ip(key, true, headers.source, headers.protocol, ports);
}

/* A short cut for TCP or UDP right behind a bare IP header. False for any other frame. */
static ALWAYS_INLINE bool read_plain(struct match_key *key, const struct packet *packet)
{
	const uint8_t *data = packet->data, *ip = data + ETH_HLEN;
	uint16_t ethertype = load_be16(ip - 2);

	for (int tags = 0;
	     ethertype != ETH_P_IP && is_standard_tag(ethertype) && tags < ADAPTER_TAGS_MAX;
	     tags++) {
		ip += TAG_BYTES;
		ethertype = load_be16(ip - 2);
	}
	if (ethertype == ETH_P_IP && ip - data + IPV4_BYTES + PORTS_BYTES <= packet->caplen &&
	    ipv4_header_bytes(ip) == IPV4_BYTES && !(load_be16(ip + 6) & IPV4_FRAGMENT_BITS) &&
	    is_tcp_or_udp(ip[9])) {
		set_link(key, data, ETH_P_IP);
		set_ip(key, false, ip + 12, ip[9], ip + IPV4_BYTES);
		return true;
	}
	if (ethertype == ETH_P_IPV6 && ip - data + IPV6_BYTES + PORTS_BYTES <= packet->caplen &&
	    is_tcp_or_udp(ip[6])) {
		set_link(key, data, ETH_P_IPV6);
		set_ip(key, true, ip + 8, ip[6], ip + IPV6_BYTES);
		return true;
	}
	return false;
}

void match_keys_read(struct match_key *keys, const struct batch *batch, uint64_t packets)
{
	for (; packets; packets &= packets - 1) {
		int row = __builtin_ctzll(packets);

		if (UNLIKELY(!read_plain(&keys[row], &batch->packets[row])))
			read_any(&keys[row], &batch->packets[row]);
	}
}

struct match_fields match_fields_present(enum match_kind kind)
{
	size_t address_bytes =
		kind >= MATCH_IPV6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
	struct match_fields mask = { 0 };

	if (kind >= MATCH_ETHERNET) {
		memset(mask.dst_mac, 0xff, ETH_ALEN);
		memset(mask.src_mac, 0xff, ETH_ALEN);
		mask.ethertype = UINT16_MAX;
	}
	if (kind >= MATCH_IPV4) {
		memset(mask.src_ip, 0xff, address_bytes);
		memset(mask.dst_ip, 0xff, address_bytes);
		mask.protocol = UINT8_MAX;
	}
	if (kind == MATCH_IPV4_PORTS || kind == MATCH_IPV6_PORTS)
		mask.src_port = mask.dst_port = UINT16_MAX;
	return mask;
}

struct match match_of_frame(const struct packet *packet)
{
	struct match_key key = { 0 };

	read_any(&key, packet);
	return (struct match){ .value = key.fields, .mask = match_fields_present(key.kind) };
}
