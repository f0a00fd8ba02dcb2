#include "steer/filter/lexer.h"

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/macros.h"
#include "base/net/layout.h"
#include "base/net/protocols.h"

#define BLANKS " \t\r\n"

struct lexer_scanner {
	struct wording found;
	unsigned type_offset;
	bool after_link; /* the last token was `ether` or a synonym */
	/* Bit 0: a bare number here inherits `ether proto`. Higher bits: the same outside each
	 * open parenthesis. */
	uint64_t ethertype_scopes;
};

/* The host name `vlan-gw` is not the keyword. */
struct token token_at(const char *text)
{
	size_t length = 1;

	text += strspn(text, BLANKS);
	if (!*text)
		return (struct token){ text, 0 };
	if (*text == '\\') {
		length = strcspn(text, BLANKS "!()");
	} else if (isalnum((unsigned char)*text)) {
		while (isalnum((unsigned char)text[length]) ||
		       (text[length] && strchr("-_.", text[length])))
			length++;
	} else if (*text == '$') {
		while (isalnum((unsigned char)text[length]) || text[length] == '_' ||
		       text[length] == '-')
			length++;
		while (text[length - 1] == '-')
			length--;
	} else if (strchr("&|", *text) && text[1] == *text) {
		length = 2;
	}
	return (struct token){ text, length };
}

struct token token_next(struct token token)
{
	return token_at(token.text + token.length);
}

bool token_is(struct token token, const char *word)
{
	return strlen(word) == token.length && !memcmp(token.text, word, token.length);
}

bool token_spells(struct token token, const char *word)
{
	return strlen(word) == token.length && !strncasecmp(token.text, word, token.length);
}

bool token_spells_any(struct token token, const char *const *words)
{
	while (*words && !token_spells(token, *words))
		words++;
	return *words;
}

bool token_ends_test(struct token token)
{
	return !token.length || TOKEN_SPELLS(token, ")", "and", "or", "&&", "||");
}

/* A `/` before a number is most likely a prefix length. */
static bool token_calculates(struct token token)
{
	if (*token.text == '/')
		return !isdigit((unsigned char)token.text[1]);
	return strchr("+-*%&|^", *token.text) ||
	       (strchr("<>", *token.text) && token.text[1] == *token.text);
}

static bool token_names_link(struct token token)
{
	static const char *const names[] = { "ether", "link", "fddi", "tr", "wlan", "ppp", "slip" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (token_is(token, names[i]))
			return true;
	return false;
}

/* `text` follows a bracket, as of `ether[`. A computed index could be anywhere. */
static bool index_reaches(const char *text, unsigned offset)
{
	char *end;
	unsigned long first = strtoul(text, &end, 0), size = 1;

	if (end == text)
		return true;
	end += strspn(end, BLANKS);
	if (*end == ':') {
		size = strtoul(end + 1, &end, 0);
		end += strspn(end, BLANKS);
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

bool token_names_direction(struct token token)
{
	return token_is(token, "inbound") || token_is(token, "outbound");
}

static void scan_operand(struct lexer_scanner *scanner, struct token token)
{
	scanner->found.names_tags |= token_is(token, "vlan");
	scanner->found.names_direction |= token_names_direction(token);
	scanner->found.tests_transport |= token_tests_transport(token, scanner->type_offset);
	if (token_calculates(token))
		scanner->found.terms++;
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

static void scan_token(struct lexer_scanner *scanner, struct token token)
{
	if (token_is(token, "or") || token_is(token, "||") || token_is(token, "and") ||
	    token_is(token, "&&"))
		scanner->found.terms++;
	else if (token_is(token, "("))
		scanner->ethertype_scopes =
			scanner->ethertype_scopes << 1 | (scanner->ethertype_scopes & 1);
	else if (token_is(token, ")"))
		scanner->ethertype_scopes >>= 1;
	else if (!token_is(token, "not") && !token_is(token, "!"))
		scan_operand(scanner, token);
	scanner->after_link = token_names_link(token);
}

struct wording lexer_scan(const char *text, unsigned type_offset)
{
	struct lexer_scanner scanner = { .found.terms = 1, .type_offset = type_offset };

	for (struct token token = token_at(text); token.length; token = token_next(token))
		scan_token(&scanner, token);
	return scanner.found;
}
