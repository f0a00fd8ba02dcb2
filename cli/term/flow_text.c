#include "cli/term/flow_text.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <stdio.h>

#include "base/macros.h"
#include "base/net/rss_class.h"

static unsigned bits_set(const uint8_t *mask, size_t bytes)
{
	unsigned bits = 0;

	for (size_t i = 0; i < bytes; i++)
		bits += __builtin_popcount(mask[i]);
	return bits;
}

/* Whether the mask's bits, of which there are this many, all come first. */
static bool is_prefix(const uint8_t *mask, unsigned bits)
{
	for (unsigned bit = 0; bit < bits; bit++)
		if (!(mask[bit / 8] & 0x80 >> bit % 8))
			return false;
	return true;
}

static void print_mac(const uint8_t *mac)
{
	for (int i = 0; i < ETH_ALEN; i++)
		printf("%s%02x", i ? ":" : "", mac[i]);
}

static void print_mac_test(const char *side, const uint8_t *value, const uint8_t *mask)
{
	unsigned bits = bits_set(mask, ETH_ALEN);

	if (!bits)
		return;
	printf(" ether %s ", side);
	print_mac(value);
	if (bits < 8 * ETH_ALEN) {
		fputs(" mask ", stdout);
		print_mac(mask);
	}
}

static void print_ip_test(const char *side, int family, const uint8_t *value, const uint8_t *mask)
{
	size_t bytes = family == AF_INET ? 4 : 16;
	unsigned bits = bits_set(mask, bytes);
	char text[INET6_ADDRSTRLEN];

	if (!bits)
		return;
	printf(" %s %s", side, inet_ntop(family, value, text, sizeof(text)));
	if (!is_prefix(mask, bits))
		printf(" mask %s", inet_ntop(family, mask, text, sizeof(text)));
	else if (bits < 8 * bytes)
		printf("/%u", bits);
}

static void print_port_test(const char *side, uint16_t value, uint16_t mask)
{
	if (mask == UINT16_MAX)
		printf(" %s port %u", side, value);
	else if (mask)
		printf(" %s ports %u-%u", side, value, (uint16_t)(value | ~mask));
}

struct named_number {
	unsigned number;
	const char *text;
};

static bool print_name(const struct named_number *names, size_t count, unsigned number)
{
	for (size_t i = 0; i < count; i++)
		if (names[i].number == number)
			return printf(" %s", names[i].text);
	return false;
}

static void print_flow_rule(const struct match *rule)
{
	static const char *const actions[] = { "copy", "take", "drop" };
	static const struct named_number types[] = { { ETH_P_IP, "ip" },
						     { ETH_P_IPV6, "ip6" },
						     { ETH_P_ARP, "arp" },
						     { ETH_P_RARP, "rarp" } };
	static const struct named_number protocols[] = { { IPPROTO_TCP, "tcp" },
							 { IPPROTO_UDP, "udp" },
							 { IPPROTO_ICMP, "icmp" },
							 { IPPROTO_ICMPV6, "icmp6" },
							 { IPPROTO_SCTP, "sctp" } };
	const struct match_fields *value = &rule->value, *mask = &rule->mask;
	int family = value->ethertype == ETH_P_IP ? AF_INET : AF_INET6;

	printf("    %s ", actions[rule->action]);
	if (match_contains(rule, &(struct match){ 0 }))
		fputs(" everything", stdout);
	print_mac_test("src", value->src_mac, mask->src_mac);
	print_mac_test("dst", value->dst_mac, mask->dst_mac);
	if (mask->ethertype && !print_name(types, ARRAY_SIZE(types), value->ethertype))
		printf(" ether proto 0x%04x", value->ethertype);
	print_ip_test("src", family, value->src_ip, mask->src_ip);
	print_ip_test("dst", family, value->dst_ip, mask->dst_ip);
	if (mask->protocol && !print_name(protocols, ARRAY_SIZE(protocols), value->protocol))
		printf(" proto %u", value->protocol);
	print_port_test("src", value->src_port, mask->src_port);
	print_port_test("dst", value->dst_port, mask->dst_port);
	if (mask->inner)
		printf(", spread by the %s inside", rss_classes[rss_class_of(rule)].name);
	puts(rule->group ? ", to the rule's own queues" : "");
}

void print_flow_rules(const struct match *rules, size_t count, size_t shown)
{
	for (size_t i = 0; i < MIN(count, shown); i++)
		print_flow_rule(&rules[i]);
	if (count > shown)
		printf("    ... and %zu more\n", count - shown);
}
