#include "steer/classify/keys.h"

/* Each reader returns whether the packet is plain. `bytes` of the network header were captured. */
static ALWAYS_INLINE bool read_ipv4(struct key *key, const uint8_t *ip, uint32_t bytes)
{
	struct ip_fields fields = ipv4_fields(ip);

	key->words[WORD_TRANSPORT] = transport_lanes(fields.protocol, ip + fields.header_bytes) |
				     (uint64_t)(fields.fragment & field_max(FIELD_FRAGMENT))
					     << LANE_FRAGMENT;
	key->words[WORD_ADDRESSES] = load64(fields.addresses);
	return fields.header_bytes >= IPV4_BYTES && bytes >= fields.header_bytes + PORTS_BYTES;
}

static bool read_ipv6(struct key *key, const uint8_t *ip, uint32_t bytes)
{
	key->words[WORD_TRANSPORT] = transport_lanes(ipv6_fields(ip).protocol, ip + IPV6_BYTES);
	memcpy(&key->words[WORD_ADDRESSES], ipv6_fields(ip).addresses, 32);
	return bytes >= IPV6_BYTES + PORTS_BYTES;
}

static bool read_other(struct key *key, uint16_t type, const uint8_t *header, uint32_t bytes)
{
	uint8_t *addresses = (uint8_t *)&key->words[WORD_ADDRESSES];

	key->words[WORD_TRANSPORT] = type;
	memcpy(addresses, header + ARP_SENDER_OFFSET, 4);
	memcpy(addresses + 4, header + ARP_TARGET_OFFSET, 4);
	return bytes >= ARP_BYTES;
}

/* Moves the cursor past the tags, puts the first two in the key, and returns how many there are. */
static uint32_t read_tags(struct key *key, const struct packet *packet, struct frame_cursor *at)
{
	uint32_t tags;

	for (tags = 0; frame_at_tag(*at); tags++) {
		uint64_t tag = (uint64_t)tag_kind(at->type) << LANE_OUTER_KIND;

		tag |= frame_pass_tag(at, packet->data);
		if (tags < 2)
			key->words[WORD_TAGS] |= tag << tags * LANE_INNER_ID;
		/* That tag lay wholly in the slack. Stop before the slack ends too. */
		if (at->offset - TAG_BYTES >= packet->caplen)
			at->type = 0;
	}
	return tags;
}

/*
 * The general case. keys_gather() handles untagged, unfragmented IPv4 itself, and starts the masks
 * as if every packet were that.
 */
static void gather_one(struct keys *keys, unsigned row, const struct packet *packet,
		       const struct layout *layout)
{
	static const uint8_t absent[PACKET_SLACK];
	struct key *key = &keys->of[row];
	struct frame_cursor at = frame_start(layout, packet->data);
	uint32_t tags = read_tags(key, packet, &at);
	uint32_t bytes = packet->caplen > at.offset ? packet->caplen - at.offset : 0;
	const uint8_t *header = bytes ? packet->data + at.offset : absent;
	uint64_t bit = KEY_BIT(row);
	bool plain, unusual = true;

	if (at.type == ETH_P_IP) {
		plain = read_ipv4(key, header, bytes);
		unusual = ipv4_fields(header).fragment & IPV4_FRAGMENT_BITS;
	} else if (at.type == ETH_P_IPV6) {
		plain = read_ipv6(key, header, bytes);
		unusual = leads_to_fragment_header(ipv6_fields(header).protocol);
		keys->families[FAMILY_IPV6] |= bit;
	} else {
		plain = read_other(key, at.type, header, bytes) && layout->known;
		keys->families[FAMILY_OTHER] |= bit;
	}
	tags = MIN(tags, TAGS_DEEP);
	key->words[WORD_TRANSPORT] |= (uint64_t)tags << LANE_TAGS;
	keys->tagged[tags] |= tags ? bit : 0;
	keys->plain &= plain ? UINT64_MAX : ~bit;
	keys->unusual |= unusual ? bit : 0;
}

void keys_gather(struct keys *keys, const struct batch *batch, const struct layout *layout)
{
	const uint32_t offset = layout->header_bytes, type_offset = layout->type_offset;
	/* No packet is that long, so a link type with no EtherType takes the general way. */
	const uint32_t shortest = layout->has_type ? offset : UINT32_MAX;
	const uint64_t all = batch_mask(batch->count);

	memset(keys->families, 0, sizeof(keys->families));
	memset(keys->tagged, 0, sizeof(keys->tagged));
	keys->plain = all;
	keys->unusual = 0;
	for (unsigned row = 0, count = batch->count; row < count; row++) {
		const struct packet *packet = &batch->packets[row];
		const uint8_t *data = packet->data;
		struct key *key = &keys->of[row];

		key->words[WORD_TAGS] = 0;
		memcpy(&key->words[WORD_MACS], data, 2 * sizeof(uint64_t));
		if (UNLIKELY(load_be16(data + type_offset) != ETH_P_IP ||
			     packet->caplen < shortest ||
			     ipv4_fields(data + offset).fragment & IPV4_FRAGMENT_BITS))
			gather_one(keys, row, packet, layout);
		else if (UNLIKELY(!read_ipv4(key, data + offset, packet->caplen - offset)))
			keys->plain &= ~KEY_BIT(row);
	}
	keys->families[FAMILY_IPV4] =
		all & ~keys->families[FAMILY_IPV6] & ~keys->families[FAMILY_OTHER];
	keys->tagged[0] = all & ~(keys->tagged[1] | keys->tagged[2] | keys->tagged[TAGS_DEEP]);
}

void keys_of_ids(struct keys *keys, const uint32_t ids[BATCH_MAX], uint64_t packets)
{
	keys->families[FAMILY_IPV4] = packets;
	for (; packets; packets &= packets - 1) {
		int row = __builtin_ctzll(packets);

		store_be32((uint8_t *)&keys->of[row].words[WORD_ADDRESSES], ids[row]);
	}
}

uint64_t keys_of_shapes(const struct keys *keys, uint32_t shapes)
{
	uint64_t packets = 0;

	for (; shapes; shapes &= shapes - 1) {
		int shape = __builtin_ctz(shapes);

		packets |=
			keys->tagged[shape / FAMILY_COUNT] & keys->families[shape % FAMILY_COUNT];
	}
	return packets;
}

/* The fixed bits of a range are those above the highest bit in which its two ends differ. */
static void box_set_lane(struct key_box *box, unsigned word, unsigned shift,
			 const struct cube *cube, enum field field)
{
	struct range range = cube->ranges[field];
	uint32_t varying = range.low ^ range.high;

	if (varying)
		varying = UINT32_MAX >> __builtin_clz(varying);
	box->low.words[word] |= (uint64_t)range.low << shift;
	box->high.words[word] |= (uint64_t)range.high << shift;
	box->fixed.words[word] |= (uint64_t)(field_max(field) & ~varying) << shift;
}

static void put_addresses(struct key *key, const union addresses *addresses, enum family family)
{
	uint8_t *to = (uint8_t *)&key->words[WORD_ADDRESSES];
	size_t bytes = family == FAMILY_IPV6 ? 16 : 4;

	memcpy(to, addresses->bytes + ADDRESS_SRC_IP, bytes);
	memcpy(to + bytes, addresses->bytes + ADDRESS_DST_IP, bytes);
	memcpy(&key->words[WORD_MACS], addresses->bytes + ADDRESS_DST_MAC, 2 * ETH_ALEN);
}

struct key_box key_box_of(const struct cube *cube)
{
	struct key_box box = { 0 };

	put_addresses(&box.low, &cube->value, cube->family);
	put_addresses(&box.fixed, &cube->mask, cube->family);
	box.high = box.low;
	box_set_lane(&box, WORD_TRANSPORT, LANE_DST_PORT, cube,
		     cube->family == FAMILY_OTHER ? FIELD_ETHERTYPE : FIELD_DST_PORT);
	box_set_lane(&box, WORD_TRANSPORT, LANE_SRC_PORT, cube, FIELD_SRC_PORT);
	box_set_lane(&box, WORD_TRANSPORT, LANE_PROTOCOL, cube, FIELD_PROTOCOL);
	box_set_lane(&box, WORD_TRANSPORT, LANE_FRAGMENT, cube, FIELD_FRAGMENT);
	box_set_lane(&box, WORD_TRANSPORT, LANE_TAGS, cube, FIELD_TAGS);
	box_set_lane(&box, WORD_TAGS, 0, cube, FIELD_OUTER_ID);
	box_set_lane(&box, WORD_TAGS, LANE_OUTER_KIND, cube, FIELD_OUTER_KIND);
	box_set_lane(&box, WORD_TAGS, LANE_INNER_ID, cube, FIELD_INNER_ID);
	box_set_lane(&box, WORD_TAGS, LANE_INNER_KIND, cube, FIELD_INNER_KIND);
	return box;
}
