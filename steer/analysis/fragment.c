#include "steer/analysis/fragment.h"

#include <errno.h>
#include <netinet/ip.h>
#include <string.h>

#include "base/net/bpf_fields.h"

/* Link types with nothing but IP behind a header of fixed length. */
enum { LINK_NULL = 0, LINK_LOOP = 108, LINK_IPV4 = 228, LINK_IPV6 = 229, LOOPBACK_BYTES = 4 };

enum { LABEL_BYTES = 4 };

/* How far the link's headers have been read. Callers check `at` against the packet's length. */
struct fragment_cursor {
	const uint8_t *data;
	uint32_t at, end;
	uint32_t vlans;
};

static enum family family_by_version(const struct fragment_cursor *cursor)
{
	unsigned version = cursor->at < cursor->end ? cursor->data[cursor->at] >> 4 : 0;

	return version == 4 ? FAMILY_IPV4 : version == 6 ? FAMILY_IPV6 : FAMILY_OTHER;
}

static enum family skip_labels(struct fragment_cursor *cursor)
{
	while (cursor->at + LABEL_BYTES <= cursor->end) {
		cursor->at += LABEL_BYTES;
		if (cursor->data[cursor->at - 2] & 1) /* the bottom of the stack */
			return family_by_version(cursor);
	}
	return FAMILY_OTHER;
}

static enum family skip_pppoe(struct fragment_cursor *cursor)
{
	uint16_t protocol;

	cursor->at += PPPOE_BYTES;
	protocol = cursor->at <= cursor->end ? load_be16(cursor->data + cursor->at - 2) : 0;
	return protocol == PPP_IPV4   ? FAMILY_IPV4
	       : protocol == PPP_IPV6 ? FAMILY_IPV6
				      : FAMILY_OTHER;
}

static enum family skip_typed_link(struct fragment_cursor *cursor, const struct layout *layout)
{
	struct frame_cursor link;

	if (layout->header_bytes > cursor->end)
		return FAMILY_OTHER;
	link = frame_start(layout, cursor->data);
	while (frame_at_tag(link) && link.offset + TAG_BYTES <= cursor->end) {
		uint32_t id = frame_pass_tag(&link, cursor->data);

		if (id) /* 0 carries only a priority */
			cursor->vlans = cursor->vlans * (VLAN_ID_MASK + 2) + id;
	}
	cursor->at = link.offset;
	if (link.type == ETH_P_MPLS_UC || link.type == ETH_P_MPLS_MC)
		return skip_labels(cursor);
	if (link.type == ETH_P_PPP_SES)
		return skip_pppoe(cursor);
	return family_of_ethertype(link.type);
}

static enum family skip_link(struct fragment_cursor *cursor, uint32_t linktype,
			     const struct layout *layout)
{
	if (layout->has_type)
		return skip_typed_link(cursor, layout);
	if (linktype == LINK_NULL || linktype == LINK_LOOP)
		cursor->at = LOOPBACK_BYTES;
	else if (linktype != LINK_RAW && linktype != LINK_IPV4 && linktype != LINK_IPV6)
		return FAMILY_OTHER;
	return family_by_version(cursor);
}

static bool find_in_ipv4(struct fragment *fragment, const uint8_t *ip, uint32_t bytes)
{
	uint32_t field = bytes >= IPV4_BYTES ? load_be16(ip + 6) : 0, header;

	if (LIKELY(!(field & IPV4_FRAGMENT_BITS)))
		return false;
	*fragment = (struct fragment){
		.key = { .id = load_be16(ip + 4), .protocol = ip[9], .family = FAMILY_IPV4 },
		.start = (field & IP_OFFMASK) * 8,
		.is_last = !(field & IP_MF),
	};
	header = ipv4_header_bytes(ip);
	fragment->end = fragment->start + MAX(load_be16(ip + 2), header) - header;
	memcpy(fragment->key.addresses, ip + 12, 8);
	return true;
}

/* Walks the extension headers to the Fragment header (RFC 8200, 4.5). */
static bool find_in_ipv6(struct fragment *fragment, const uint8_t *ip, uint32_t bytes)
{
	uint32_t announced_at = 6, at = IPV6_BYTES, length, field, headers;

	for (;;) {
		if (at + FRAGMENT_HEADER_BYTES > bytes ||
		    !leads_to_fragment_header(ip[announced_at]))
			return false;
		if (ip[announced_at] == IPPROTO_FRAGMENT)
			break;
		length = ipv6_extension_bytes(ip[announced_at], ip + at);
		announced_at = at;
		at += length;
	}
	field = load_be16(ip + at + 2);
	*fragment = (struct fragment){
		.key = { .id = load_be32(ip + at + 4), .family = FAMILY_IPV6 },
		.start = field & ~7U,
		.is_last = !(field & 1),
		.header_at = at,
		.announced_at = announced_at,
	};
	headers = at + FRAGMENT_HEADER_BYTES - IPV6_BYTES;
	fragment->end = fragment->start + MAX(load_be16(ip + 4), headers) - headers;
	memcpy(fragment->key.addresses, ip + 8, 32);
	return true;
}

bool fragment_find(struct fragment *fragment, const struct packet *packet, uint32_t linktype,
		   const struct layout *layout)
{
	/* One byte more, for the IP version. */
	struct fragment_cursor cursor = { packet->data, 0,
					  MIN(packet->caplen, FRAGMENT_LINK_BYTES_MAX + 1), 0 };
	enum family family = skip_link(&cursor, linktype, layout);
	const uint8_t *ip;

	if (family == FAMILY_OTHER || cursor.at >= cursor.end)
		return false;
	ip = packet->data + cursor.at;
	if (family == FAMILY_IPV4 ? !find_in_ipv4(fragment, ip, packet->caplen - cursor.at)
				  : !find_in_ipv6(fragment, ip, packet->caplen - cursor.at))
		return false;
	fragment->key.vlans = cursor.vlans;
	fragment->link_bytes = cursor.at;
	return true;
}

uint32_t fragment_copy_as_whole(uint8_t *to, uint32_t room, const struct fragment *fragment,
				const struct packet *packet)
{
	const uint8_t *ip = packet->data + fragment->link_bytes;
	uint32_t bytes = packet->caplen - fragment->link_bytes, before;

	if (fragment->key.family == FAMILY_IPV4) {
		bytes = MIN(bytes, room);
		memcpy(to, ip, bytes);
		store_be16(to + 6, load_be16(ip + 6) & ~IP_MF);
		return bytes;
	}
	/* Cut the Fragment header out, and mend the length and the chain of Next Headers. */
	bytes = MIN(bytes - FRAGMENT_HEADER_BYTES, room);
	before = MIN(fragment->header_at, bytes);
	memcpy(to, ip, before);
	memcpy(to + before, ip + fragment->header_at + FRAGMENT_HEADER_BYTES, bytes - before);
	store_be16(to + 4, load_be16(ip + 4) - FRAGMENT_HEADER_BYTES);
	if (fragment->announced_at < bytes)
		to[fragment->announced_at] = ip[fragment->header_at];
	return bytes;
}

/*
 * First fragments with other ports are held too: one that reuses an ID ends the earlier datagram.
 * Fragments inside MPLS or PPPoE need no cube, since a cover does not look into those.
 */
int fragment_cover_add(struct cover *fragments, const struct cover *cover)
{
	for (size_t i = 0; i < cover->count; i++) {
		struct cube cube = cover->cubes[i];

		if (cube.family == FAMILY_OTHER || cube.ranges[FIELD_FRAGMENT].low)
			continue;
		cube_release(&cube, FIELD_SRC_PORT);
		cube_release(&cube, FIELD_DST_PORT);
		cube_release(&cube, FIELD_FRAGMENT);
		if (cube.family == FAMILY_IPV6)
			cube_release(&cube, FIELD_PROTOCOL);
		cube.exact = false;
		if (cover_append(fragments, &cube))
			return -ENOMEM;
	}
	return 0;
}

int cover_of_addresses(struct cover *addresses, const struct cover *cover)
{
	for (const struct cube *it = cover->cubes; it < cover->cubes + cover->count; it++) {
		struct cube cube = cube_whole(it->family, false);

		memcpy(cube.value.bytes, it->value.bytes, ADDRESS_DST_MAC);
		memcpy(cube.mask.bytes, it->mask.bytes, ADDRESS_DST_MAC);
		if (cube.family != FAMILY_OTHER && cover_append(addresses, &cube))
			return -ENOMEM;
	}
	cover_tidy(addresses);
	return 0;
}
