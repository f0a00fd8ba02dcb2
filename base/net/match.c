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

static bool has_ports(const struct headers *headers)
{
	return (headers->protocol == IPPROTO_TCP || headers->protocol == IPPROTO_UDP) &&
	       !headers->flaw && !headers->is_fragment && headers->rest.captured >= PORTS_BYTES;
}

static ALWAYS_INLINE void read_ip(struct match_key *key, const struct headers *headers,
				  size_t address_bytes, enum match_kind bare,
				  enum match_kind with_ports)
{
	memcpy(key->fields.src_ip, headers->source, address_bytes);
	memcpy(key->fields.dst_ip, headers->destination, address_bytes);
	key->fields.protocol = headers->protocol;
	key->kind = bare;
	if (!has_ports(headers))
		return;
	key->fields.src_port = load_be16(headers->rest.data);
	key->fields.dst_port = load_be16(headers->rest.data + 2);
	key->kind = with_ports;
}

void match_key_read(struct match_key *key, const struct packet *packet)
{
	struct headers headers;

	headers_walk(&headers, LINK_ETHERNET, packet, VIEW_ADAPTER);
	*key = (struct match_key){ .kind = MATCH_RUNT };
	if (!headers.macs)
		return;
	memcpy(key->fields.dst_mac, headers.macs, ETH_ALEN);
	memcpy(key->fields.src_mac, headers.macs + ETH_ALEN, ETH_ALEN);
	key->fields.ethertype = headers.ethertype;
	if (headers.ip_version == 4)
		read_ip(key, &headers, sizeof(struct in_addr), MATCH_IPV4, MATCH_IPV4_PORTS);
	else if (headers.ip_version == 6)
		read_ip(key, &headers, sizeof(struct in6_addr), MATCH_IPV6, MATCH_IPV6_PORTS);
	else
		key->kind = MATCH_ETHERNET;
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
	struct match_key key;

	match_key_read(&key, packet);
	return (struct match){ .value = key.fields, .mask = match_fields_present(key.kind) };
}
