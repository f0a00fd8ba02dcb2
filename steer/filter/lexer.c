#include "steer/filter/lexer.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"

bool lexer_is_name_byte(char byte)
{
	return isalnum((unsigned char)byte) || byte == '-' || byte == '_' || byte == '.';
}

/* A name cannot end in `-`, so that one may follow it as an operator. */
size_t lexer_set_name_bytes(const char *text)
{
	size_t bytes = 0;

	for (size_t i = 0; lexer_is_name_byte(text[i]) && text[i] != '.'; i++)
		if (text[i] != '-')
			bytes = i + 1;
	return bytes;
}

/* The longest match wins, as in libpcap: the host name `vlan-gw` is not the keyword `vlan`. */
struct token token_at(const char *text)
{
	size_t length = 1;

	text += strspn(text, FILTER_BLANKS);
	if (!*text)
		length = 0;
	else if (*text == '\\')
		length = strcspn(text, FILTER_BLANKS "!()");
	else if (*text == '$')
		length += lexer_set_name_bytes(text + 1);
	else if (strchr("&|", *text) && text[1] == *text)
		length = 2;
	else if (isalnum((unsigned char)*text))
		while (lexer_is_name_byte(text[length]))
			length++;
	return (struct token){ text, length };
}

struct token token_or_address_at(const char *text)
{
	struct token token = token_at(text);

	if (isxdigit((unsigned char)*token.text) || *token.text == ':')
		token.length += strspn(token.text + token.length, HEX_DIGITS ":");
	/* As in ::ffff:192.0.2.1. */
	if (memchr(token.text, ':', token.length))
		token.length += strspn(token.text + token.length, DIGITS ".");
	return token;
}

bool lexer_is_one_value(const char *text)
{
	const char *end = text;

	if (strchr(text, ':')) {
		/* libpcap would split "::1or::2", so allow only what an address can hold. */
		end += strspn(text, HEX_DIGITS ":.");
	} else if (isalnum((unsigned char)*text)) {
		end += token_at(text).length;
		if (strchr("-_", end[-1]))
			return false;
	}
	if (end > text && *end == '/' && isdigit((unsigned char)end[1]))
		end += 1 + strspn(end + 1, DIGITS);
	return end > text && !*end;
}

struct token token_next(struct token token)
{
	return token_at(token.text + token.length);
}

bool token_is(struct token token, const char *word)
{
	return strlen(word) == token.length && !memcmp(token.text, word, token.length);
}

bool token_is_any(struct token token, const char *const *words)
{
	while (*words && !token_is(token, *words))
		words++;
	return *words;
}

bool token_spells_any(struct token token, const char *const *words)
{
	while (*words && (strlen(*words) != token.length ||
			  strncasecmp(token.text, *words, token.length) != 0))
		words++;
	return *words;
}

bool token_names_direction(struct token token)
{
	return TOKEN_IS(token, "inbound", "outbound");
}

bool token_is_connective(struct token token)
{
	return TOKEN_IS(token, "and", "or", "&&", "||");
}

/* `AND` counts too, so that the hint for it points at that word and not at the value before it. */
bool token_ends_test(struct token token)
{
	return !token.length || TOKEN_SPELLS(token, ")", "and", "or", "&&", "||");
}

struct token token_past_parentheses(struct token token)
{
	unsigned open = 0;

	do {
		open += token_is(token, "(") - token_is(token, ")");
		token = token_next(token);
	} while (open && token.length);
	return token;
}

bool token_begins_tunnel_test(struct token token)
{
	return TOKEN_SPELLS(token, "inner", "tunnel") && !token_ends_test(token_next(token));
}

enum shift token_shift(struct token token)
{
	static const char *const keywords[] = {
		[SHIFT_VLAN] = "vlan",	   [SHIFT_MPLS] = "mpls",   [SHIFT_PPPOES] = "pppoes",
		[SHIFT_GENEVE] = "geneve", [SHIFT_VXLAN] = "vxlan",
	};

	for (enum shift shift = SHIFT_VLAN; shift <= SHIFT_VXLAN; shift++)
		if (token_is(token, keywords[shift]))
			return shift;
	return SHIFT_NONE;
}
