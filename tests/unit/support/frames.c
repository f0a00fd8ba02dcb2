#include "tests/unit/support/frames.h"

#include <netinet/in.h>
#include <string.h>

#include "base/bytes.h"

enum { TYPE_IPV4 = 0x0800, TYPE_ARP = 0x0806, TYPE_IPV6 = 0x86dd, TRANSPORT_BYTES = 28 };

bool frame_type_is_tag(unsigned ethertype)
{
	return ethertype == 0x8100 || ethertype == 0x88a8 || ethertype == 0x9100;
}

uint16_t random_port(struct random *random)
{
	static const uint16_t ports[] = { 0, 22, 53, 1024, 5201, 5201, 20000, 65535 };
	uint16_t port = RANDOM_PICK(random, ports);

	if (random_one_in(random, 8))
		return random_next(random);
	return random_one_in(random, 3) ? port + random_below(random, 3) - 1 : port;
}

/* Each returns the offset of the transport header. */
static size_t put_ipv4(uint8_t *ip, const struct frame_recipe *recipe, uint8_t protocol)
{
	size_t header = 20 + (size_t)recipe->option_words * 4;

	ip[0] = 0x45 + recipe->option_words;
	store_be16(ip + 2, header + TRANSPORT_BYTES);
	store_be16(ip + 6, recipe->fragment);
	ip[8] = 64;
	ip[9] = protocol;
	store_be32(ip + 12, 0xc0000201);
	store_be32(ip + 16, 0xc0000202);
	return header;
}

static size_t put_ipv6(uint8_t *ip, const struct frame_recipe *recipe, uint8_t protocol)
{
	size_t header = recipe->extended ? 48 : 40;

	ip[0] = 0x60;
	store_be16(ip + 4, header - 40 + TRANSPORT_BYTES);
	ip[6] = recipe->extended ? recipe->extension : protocol;
	ip[7] = 64;
	store_be32(ip + 8, 0x20010db8);
	store_be32(ip + 24, 0x20010db8);
	ip[23] = 1;
	ip[39] = 2;
	ip[40] = protocol;
	return header;
}

struct frame frame_make(const struct frame_recipe *recipe)
{
	uint16_t ethertype = recipe->ethertype ? recipe->ethertype : TYPE_IPV4;
	uint8_t protocol = recipe->protocol ? recipe->protocol : IPPROTO_UDP;
	struct frame frame = {
		.linktype = LINK_ETHERNET,
		.data = { 2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1 },
	};
	uint8_t *at = frame.data + 12;

	for (int i = 0; i < FRAME_TAGS_MAX && recipe->tags[i].type; i++, at += 4) {
		store_be16(at, recipe->tags[i].type);
		store_be16(at + 2, recipe->tags[i].id);
	}
	store_be16(at, ethertype);
	at += 2;
	if (ethertype == TYPE_IPV4)
		at += put_ipv4(at, recipe, protocol);
	else if (ethertype == TYPE_IPV6)
		at += put_ipv6(at, recipe, protocol);
	store_be16(at, recipe->src_port);
	store_be16(at + 2, recipe->dst_port);
	frame.caplen = frame.wirelen = at + TRANSPORT_BYTES - frame.data;
	return frame;
}

/* Returns how many tags it chose. */
static size_t choose_tags(struct random *random, struct frame_recipe *recipe, bool *ordinary)
{
	static const uint8_t depths[] = { 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 4, 11 };
	static const uint16_t types[] = { 0x8100, 0x8100, 0x8100, 0x88a8, 0x88a8, 0x9100 };
	static const uint16_t ids[] = { 0, 100, 100, 200, 0xe000 | 100, 0xfff };
	size_t depth = RANDOM_PICK(random, depths);

	*ordinary = depth <= 2;
	for (size_t i = 0; i < depth; i++) {
		recipe->tags[i].type = RANDOM_PICK(random, types);
		recipe->tags[i].id = RANDOM_PICK(random, ids);
		*ordinary &= recipe->tags[i].type != 0x9100;
	}
	return depth;
}

static void choose_headers(struct random *random, struct frame_recipe *recipe, bool *ordinary)
{
	static const uint16_t rare_types[] = { TYPE_ARP, TYPE_ARP, 0x8035, 0x8847, 0x88cc, 100 };
	static const uint8_t protocols[] = { 6, 6, 6, 6, 17, 17, 17, 17, 1, 2, 47, 58, 132, 255 };
	static const uint16_t fragments[] = { 0x2000, 0x2001, 0x0100, 0x1fff };
	static const uint8_t extensions[] = { 0, 43, 44, 44, 60 };

	recipe->ethertype = random_one_in(random, 3) ? TYPE_IPV6 : TYPE_IPV4;
	if (random_one_in(random, 8))
		recipe->ethertype = RANDOM_PICK(random, rare_types);
	recipe->protocol = RANDOM_PICK(random, protocols);
	recipe->option_words = random_one_in(random, 8) ? random_below(random, 11) : 0;
	recipe->fragment = random_one_in(random, 2) ? 0x4000 : 0;
	if (random_one_in(random, 8)) {
		recipe->fragment = RANDOM_PICK(random, fragments);
		*ordinary &= recipe->ethertype != TYPE_IPV4;
	}
	recipe->extended = random_one_in(random, 5);
	recipe->extension = RANDOM_PICK(random, extensions);
	recipe->src_port = random_port(random);
	recipe->dst_port = random_port(random);
}

static void vary_addresses(struct random *random, uint8_t *macs, uint8_t *network, uint16_t type)
{
	static const uint32_t ipv4[] = { 0xc0000201, 0xc0000202, 0xc00002c8, 0xc6336401,
					 0xe9fc0001 };
	static const uint8_t last_bytes[] = { 1, 2, 200 };

	for (size_t side = 0; side < 2; side++) {
		macs[6 * side + 5] = RANDOM_PICK(random, last_bytes);
		if (type == TYPE_IPV4) {
			store_be32(network + 12 + 4 * side, RANDOM_PICK(random, ipv4));
		} else if (type == TYPE_IPV6) {
			network[13 + 16 * side] = random_one_in(random, 3);
			network[23 + 16 * side] = RANDOM_PICK(random, last_bytes);
		} else {
			store_be32(network + 14 + 10 * side, RANDOM_PICK(random, ipv4));
		}
	}
	if (random_one_in(random, 8))
		memset(macs, 0xff, 6);
}

/* Swaps the Ethernet header for that of another link type. */
static void change_link(struct frame *frame, uint32_t linktype)
{
	size_t header = linktype == LINK_SLL ? 16 : linktype == LINK_SLL2 ? 20 : 0;
	uint16_t type = load_be16(frame->data + 12);

	memmove(frame->data + header, frame->data + 14, frame->caplen - 14);
	memset(frame->data, 0, header);
	if (header)
		store_be16(frame->data + (linktype == LINK_SLL ? 14 : 0), type);
	frame->caplen = frame->wirelen = frame->caplen - 14 + header;
	frame->linktype = linktype;
}

static void damage(struct random *random, struct frame *frame, size_t network)
{
	switch (random_below(random, 4)) {
	case 0:
		frame->data[network] ^= 1 << random_below(random, 8);
		break;
	case 1:
		frame->data[random_below(random, frame->caplen)] = random_next(random);
		break;
	default:
		frame->caplen = random_below(random, frame->caplen);
	}
	frame->ordinary = false;
}

struct frame frame_random(struct random *random, uint32_t linktype)
{
	struct frame_recipe recipe = { 0 };
	bool ordinary = true;
	size_t network =
		14 + (linktype == LINK_RAW ? 0 : 4 * choose_tags(random, &recipe, &ordinary));
	struct frame frame;
	size_t ethernet_bytes;

	choose_headers(random, &recipe, &ordinary);
	frame = frame_make(&recipe);
	frame.ordinary = ordinary;
	random_fill(random, frame.data + frame.caplen - TRANSPORT_BYTES + 4, TRANSPORT_BYTES - 4);
	vary_addresses(random, frame.data, frame.data + network, recipe.ethertype);
	ethernet_bytes = frame.caplen;
	if (linktype != LINK_ETHERNET)
		change_link(&frame, linktype);
	if (random_one_in(random, 5))
		damage(random, &frame, network + frame.caplen - ethernet_bytes);
	/* Half of the cut frames keep their old bytes, which code that overreads would believe. */
	if (random_one_in(random, 2))
		random_fill(random, frame.data + frame.caplen, PACKET_SLACK);
	return frame;
}

struct packet frame_packet(const struct frame *frame)
{
	return (struct packet){
		.data = frame->data,
		.caplen = frame->caplen,
		.wirelen = frame->wirelen,
	};
}
