#include "steer/filter/traits.h"

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/net/layout.h"
#include "base/net/protocols.h"
#include "steer/filter/lexer.h"

struct traits_scanner {
	struct filter_traits found;
	unsigned type_offset;
	bool after_link; /* the last token was `ether` or a synonym */
	bool within_test;
	const char *inner_end; /* of the last `inner (...)` */
	/*
	 * A stack of bits, pushed at each open parenthesis. Bit 0 says that a bare number here is
	 * an EtherType, as the second one is in `ether proto 0x800 or 0x8100`.
	 */
	uint64_t ethertype_scopes;
};

/* Whether it is an arithmetic operator. A `/` before a number is most likely a prefix length. */
static bool token_calculates(struct token token)
{
	if (*token.text == '/')
		return !isdigit((unsigned char)token.text[1]);
	return strchr("+-*%&|^", *token.text) ||
	       (strchr("<>", *token.text) && token.text[1] == *token.text);
}

static bool token_names_link(struct token token)
{
	return TOKEN_IS(token, "ether", "link", "fddi", "tr", "wlan", "ppp", "slip");
}

/*
 * Whether an index such as `12:2]`, which follows a bracket, reads at or past the offset. A
 * computed index could be anywhere, so it does.
 */
static bool index_reaches(const char *text, unsigned offset)
{
	char *end;
	unsigned long first = strtoul(text, &end, 0), size = 1;

	if (end == text)
		return true;
	end += strspn(end, FILTER_BLANKS);
	if (*end == ':') {
		size = strtoul(end + 1, &end, 0);
		end += strspn(end, FILTER_BLANKS);
	}
	return *end != ']' || first >= offset || first + size > offset;
}

static bool token_tests_transport(struct token token, unsigned type_offset)
{
	struct token next = token_next(token);

	if (!token_is(next, "["))
		return TOKEN_SPELLS(token, "port", "portrange", "roce", "geneve", "vxlan");
	if (token_names_link(token))
		return index_reaches(next.text + 1, type_offset + 2 + IPV4_BYTES);
	if (TOKEN_SPELLS(token, "ip", "ip6"))
		return index_reaches(next.text + 1,
				     token_is(token, "ip") ? IPV4_BYTES : IPV6_BYTES);
	return TOKEN_SPELLS(token, "tcp", "udp", "sctp", "icmp", "icmp6", "igmp", "igrp", "pim",
			    "vrrp", "carp");
}

static void scan_tunnel_test(struct traits_scanner *scanner, struct token token)
{
	struct token next = token_next(token);

	scanner->found.tests_tunnels = scanner->found.tests_transport = true;
	if (token_is(next, "("))
		scanner->inner_end = token_past_parentheses(next).text;
}

static void scan_operand(struct traits_scanner *scanner, struct token token)
{
	if (!scanner->within_test && token_begins_tunnel_test(token))
		scan_tunnel_test(scanner, token);
	scanner->found.names_tags |= token_is(token, "vlan");
	scanner->found.names_direction |= token_names_direction(token);
	scanner->found.tests_transport |= token_tests_transport(token, scanner->type_offset);
	if (scanner->after_link && token_is(token, "["))
		scanner->found.names_tags |= index_reaches(token.text + 1, scanner->type_offset);

	if (scanner->after_link && token_is(token, "proto")) {
		scanner->ethertype_scopes |= 1;
	} else if (isdigit((unsigned char)*token.text)) {
		if (scanner->ethertype_scopes & 1 && tag_kind(strtoul(token.text, NULL, 0)) >= 0)
			scanner->found.names_tags = true;
	} else if (*token.text != '\\') {
		scanner->ethertype_scopes &= ~UINT64_C(1);
	}
}

static void scan_token(struct traits_scanner *scanner, struct token token)
{
	bool is_connective = token_is_connective(token);
	bool is_operand = !is_connective && !TOKEN_IS(token, "(", ")", "not", "!");

	scanner->found.terms += is_connective || token_calculates(token);
	if (token.text < scanner->inner_end)
		return;
	if (token_is(token, "("))
		scanner->ethertype_scopes =
			scanner->ethertype_scopes << 1 | (scanner->ethertype_scopes & 1);
	else if (token_is(token, ")"))
		scanner->ethertype_scopes >>= 1;
	else if (is_operand)
		scan_operand(scanner, token);
	scanner->within_test = is_operand;
	scanner->after_link = token_names_link(token);
}

struct filter_traits traits_of(const char *text, unsigned type_offset)
{
	struct traits_scanner scanner = { .found.terms = 1,
					  .type_offset = type_offset,
					  .inner_end = text };

	for (struct token token = token_at(text); token.length; token = token_next(token))
		scan_token(&scanner, token);
	return scanner.found;
}
