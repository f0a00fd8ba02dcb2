#include "engine/flows/record_filter.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "base/net/protocols.h"
#include "steer/analysis/derive.h"
#include "steer/filter/lexer.h"

enum { FRAME_BYTES = 96, CUBES_MAX = 2048 };

static struct token word_after(struct token token)
{
	return token_or_address_at(token.text + token.length);
}

static bool is_value(struct token token)
{
	return isdigit((unsigned char)*token.text) || *token.text == '\\' ||
	       memchr(token.text, ':', token.length);
}

bool filter_suits_records(const char *text)
{
	bool wants_value = false, names_address = false, names_arp = false;

	for (struct token token = token_or_address_at(text); token.length;
	     token = word_after(token)) {
		if (!wants_value && !is_value(token) && !token_is_connective(token) &&
		    !TOKEN_IS(token, "not", "!", "(", ")", "/", "-", "src", "dst", "host", "net",
			      "mask", "port", "portrange", "proto", "vlan", "ip", "ip6", "arp",
			      "tcp", "udp", "sctp", "icmp", "icmp6", "igmp", "pim", "vrrp", "esp"))
			return false;
		wants_value = TOKEN_IS(token, "host", "net", "port", "portrange", "proto");
		names_address |= TOKEN_IS(token, "host", "net", "src", "dst");
		names_arp |= token_is(token, "arp");
	}
	return !(names_arp && names_address);
}

int record_filter_open(struct record_filter *filter, const char *text, const struct flow_ids *ids,
		       struct error *err)
{
	static const struct filter_options ethernet = { .linktype = LINK_ETHERNET };
	struct derive_options options = { .layout = layout_of(LINK_ETHERNET),
					  .arp_addresses = true,
					  .cubes_max = CUBES_MAX };

	*filter = (struct record_filter){ .ids = ids };
	if (filter_text_is_empty(text))
		return 0;
	if (!(filter->filter = filter_compile(text, &ethernet, err)))
		return -1;
	options.skips_tags = filter_skips_tags(filter->filter);
	if (derive_cover(&filter->cover, filter_program(filter->filter), &options))
		return fail(err, ENOMEM, NULL, "cannot compile the filter");
	return 0;
}

void record_filter_close(struct record_filter *filter)
{
	filter_free(filter->filter);
	cover_free(&filter->cover);
}

/* Packets whose ports were not to be seen become later fragments. */
static void put_ip(uint8_t *ip, const struct flow_tuple *tuple, unsigned from)
{
	uint8_t *transport = ip + (tuple->ip_version == 4 ? IPV4_BYTES : IPV6_BYTES);

	if (tuple->ip_version == 4) {
		ip[0] = 0x45;
		store_be16(ip + 6, tuple->lacks_ports);
		ip[9] = tuple->protocol;
		memcpy(ip + 12, tuple->addresses[from], 4);
		memcpy(ip + 16, tuple->addresses[!from], 4);
	} else {
		ip[0] = 0x60;
		ip[6] = tuple->lacks_ports ? IPPROTO_FRAGMENT : tuple->protocol;
		memcpy(ip + 8, tuple->addresses[from], 16);
		memcpy(ip + 24, tuple->addresses[!from], 16);
	}
	store_be16(transport, tuple->ports[from]);
	store_be16(transport + 2, tuple->ports[!from]);
	if (tuple->lacks_ports)
		transport[0] = tuple->protocol;
}

static void make_frame(uint8_t frame[FRAME_BYTES], const struct flow_tuple *tuple, unsigned from)
{
	uint16_t of_version = tuple->ip_version == 4 ? ETH_P_IP : ETH_P_IPV6;
	uint16_t ethertype = tuple->ethertype || !tuple->ip_version ? tuple->ethertype : of_version;
	uint8_t *type = frame + 2 * (size_t)ETH_ALEN;

	memset(frame, RECORD_FILLER, FRAME_BYTES);
	for (unsigned i = 0; i < FLOW_VLANS_MAX && tuple->vlans[i]; i++, type += TAG_BYTES) {
		store_be16(type, ETH_P_8021Q);
		store_be16(type + 2, tuple->vlans[i]);
	}
	store_be16(type, ethertype);
	if (tuple->ip_version && ethertype == of_version)
		put_ip(type + 2, tuple, from);
}

static void judge_direction(const struct filter *filter, struct flow_record *records,
			    unsigned count, unsigned from)
{
	uint8_t frames[BATCH_MAX * FRAME_BYTES + PACKET_SLACK];
	struct batch batch = { .count = count, .linktype = LINK_ETHERNET };
	struct columns columns = { 0 };
	uint64_t matched;

	for (size_t i = 0; i < count; i++) {
		make_frame(frames + i * FRAME_BYTES, &records[i].tuple, from);
		batch.packets[i] = (struct packet){ .data = frames + i * FRAME_BYTES,
						    .caplen = FRAME_BYTES,
						    .wirelen = FRAME_BYTES };
	}
	matched = filter_select(filter, &batch, &columns);
	for (unsigned i = 0; i < count; i++)
		if (!(matched >> i & 1))
			records[i].packets[from] = records[i].bytes[from] = 0;
}

uint64_t record_filter_select(const struct record_filter *filter, struct flow_record *records,
			      unsigned count)
{
	uint64_t matched = 0;

	for (unsigned from = 0; filter->filter && count && from < 2; from++)
		judge_direction(filter->filter, records, count, from);
	for (unsigned i = 0; i < count; i++)
		if (flow_record_packets(&records[i]) &&
		    (!filter->ids->count || flow_ids_find(filter->ids, &records[i].tuple) >= 0))
			matched |= UINT64_C(1) << i;
	return matched;
}

unsigned record_filter_apply(const struct record_filter *filter, struct flow_record *records,
			     unsigned count)
{
	unsigned kept = 0;

	for (uint64_t left = record_filter_select(filter, records, count); left; left &= left - 1)
		records[kept++] = records[__builtin_ctzll(left)];
	return kept;
}

/* Whole bytes of an address. */
struct network {
	int family;
	unsigned bytes;
	uint8_t address[16];
};

static struct network network_of(const struct cube *cube)
{
	struct network longest = { .family = cube->family == FAMILY_IPV4 ? AF_INET : AF_INET6 };

	for (unsigned at = ADDRESS_SRC_IP; at <= ADDRESS_DST_IP; at += ADDRESS_DST_IP) {
		unsigned bytes = 0;

		while (bytes < sizeof(longest.address) && cube->mask.bytes[at + bytes] == UINT8_MAX)
			bytes++;
		if (bytes > longest.bytes) {
			longest.bytes = bytes;
			memcpy(longest.address, cube->value.bytes + at, bytes);
		}
	}
	return longest;
}

/* Networks of which each matching flow has an end in one. Returns 0 if there are no such few. */
static unsigned find_networks(const struct cover *cover, struct network networks[NEEDLES_MAX])
{
	unsigned count = 0;

	for (size_t i = 0; i < cover->count; i++) {
		struct network network = network_of(&cover->cubes[i]);
		unsigned at = 0;

		if (!network.bytes || (network.family == AF_INET && network.bytes > 4))
			return 0;
		if (cover->cubes[i].family == FAMILY_OTHER) {
			if (*network.address == RECORD_FILLER)
				return 0;
			continue;
		}
		while (at < count && memcmp(&networks[at], &network, sizeof(network)) != 0)
			at++;
		if (at == NEEDLES_MAX)
			return 0;
		networks[at] = network;
		count += at == count;
	}
	return count;
}

/* How a line begins an address of that network. False if that varies. */
static bool spell_needle(const struct network *network, char needle[NEEDLE_BYTES_MAX])
{
	const uint8_t *address = network->address;
	char *at = stpcpy(needle, "\""), text[INET6_ADDRSTRLEN];

	if (network->bytes == (network->family == AF_INET ? 4 : 16))
		return sprintf(at, "%s\"", inet_ntop(network->family, address, text, sizeof(text)));
	if (network->family == AF_INET)
		for (unsigned i = 0; i < network->bytes; i++)
			at += sprintf(at, "%u.", address[i]);
	else /* a group of zeros may be left out */
		for (unsigned i = 0; i + 2 <= network->bytes && load_be16(address + i); i += 2)
			at += sprintf(at, "%x:", load_be16(address + i));
	return at > needle + 1;
}

void record_filter_needles(const struct record_filter *filter, struct flow_reading *reading)
{
	struct network networks[NEEDLES_MAX];
	unsigned count = filter->ids->count;

	if (count && count <= NEEDLES_MAX) {
		for (unsigned i = 0; i < count; i++)
			memcpy(reading->needles[i], filter->ids->texts[i], COMMUNITY_ID_LENGTH + 1);
	} else {
		count = find_networks(&filter->cover, networks);
		for (unsigned i = 0; i < count; i++)
			if (!spell_needle(&networks[i], reading->needles[i]))
				count = 0;
	}
	reading->needle_count = count;
}

void record_filter_for_packets(const struct record_filter *filter, char text[PACKET_FILTER_BYTES])
{
	struct network networks[NEEDLES_MAX];
	unsigned count = find_networks(&filter->cover, networks);
	char address[INET6_ADDRSTRLEN];

	*text = '\0';
	for (const struct network *it = networks; it < networks + count; it++)
		text += sprintf(text, "%s%s net %s/%u", it > networks ? " or " : "",
				it->family == AF_INET ? "ip" : "ip6",
				inet_ntop(it->family, it->address, address, sizeof(address)),
				8 * it->bytes);
}
