/*
 * Looks for the first word that is neither a keyword nor in a position where a name may stand. That
 * is usually a misspelt keyword, a value with no qualifier, or Wireshark's syntax.
 */
#include "steer/filter/syntax_hint.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "steer/filter/keywords.h"

#define QUALIFY \
	"put `host`, `net` or `port` before an address, a name or a number; " SEE_PCAP_FILTER
#define NOT_WIRESHARK \
	"filters are tcpdump's, not Wireshark's: write such as `host 192.0.2.7 and tcp port 80`"

/* Whether a name may come next: no; only as the last word of its test; or in any case. */
enum due { DUE_NOTHING, DUE_LAST_VALUE, DUE_ANY_VALUE };

/* libpcap knows its words in lower case only. */
static bool is_known(struct token token)
{
	if (TOKEN_SPELLS(token, "roce", "pfc", "qp", "opcode"))
		return true;
	for (size_t i = 0; i < token.length; i++)
		if (isupper((unsigned char)token.text[i]))
			return false;
	return is_filter_keyword(token.text, token.length) ||
	       is_filter_constant(token.text, token.length);
}

static struct token word_at(const char *at, const char *end)
{
	struct token word = token_or_address_at(at);

	return word.text < end ? word : (struct token){ end, 0 };
}

static struct syntax_hint guess_at_name(struct token word)
{
	struct spelling spelling = { .typed = word.text, .typed_bytes = word.length };
	struct syntax_hint hint = { .word = word, .remedy = QUALIFY };
	const char *dot = memchr(word.text, '.', word.length);

	if (dot && TOKEN_SPELLS(((struct token){ word.text, dot - word.text }), "eth", "frame",
				"ip", "ipv6", "tcp", "udp", "vlan")) {
		hint.remedy = NOT_WIRESHARK;
		return hint;
	}
	if (token_is(word, "any")) {
		hint.remedy = "`any` stands alone, in a rules file; elsewhere, give no filter";
		return hint;
	}
	if (TOKEN_SPELLS(word, "inner", "tunnel")) {
		hint.remedy = "write such as `inner (tcp port 80)` or `tunnel id 5001`, and join "
			      "tests with `and` or `or`";
		return hint;
	}
	keywords_offer(&spelling);
	spelling_offer(&spelling, "inner");
	spelling_offer(&spelling, "tunnel");
	spelling_offer(&spelling, "roce");
	spelling_offer(&spelling, "opcode");
	if (spelling.nearest) {
		snprintf(hint.guess, sizeof(hint.guess), "; %s", spelling_advice(&spelling, ""));
		hint.remedy = SEE_PCAP_FILTER;
	}
	return hint;
}

struct syntax_hint syntax_hint_find(struct token text)
{
	const char *end = text.text + text.length;
	struct token word = word_at(text.text, end), next;
	enum due due = DUE_NOTHING;
	bool qualified = false;

	for (bool first = true; word.length; word = next, first = false) {
		unsigned char initial = (unsigned char)*word.text;

		next = word_at(word.text + word.length, end);
		if (initial > '~')
			return (struct syntax_hint){
				{ word.text, strcspn(word.text, FILTER_BLANKS) },
				.remedy = "retype it: pasted dashes and quotes often "
					  "differ"
			};
		if (initial == ',')
			return (struct syntax_hint){ word, .remedy = "join values with `or`" };
		if (first && isdigit(initial) && token_ends_test(next))
			return (struct syntax_hint){ word, .remedy = QUALIFY };
		if (isalpha(initial) && !is_known(word) && due != DUE_ANY_VALUE &&
		    !(due == DUE_LAST_VALUE && token_ends_test(next)))
			return guess_at_name(word);

		if (TOKEN_SPELLS(word, VALUE_QUALIFIERS, "opcode", "type", "subtype", "dir", "llc"))
			due = DUE_ANY_VALUE;
		else if (TOKEN_SPELLS(word, "src", "dst") || (qualified && token_ends_test(word)))
			due = DUE_LAST_VALUE; /* a bare value takes the last qualifiers */
		else if (!TOKEN_SPELLS(word, "(", "not", "!"))
			due = DUE_NOTHING;
		qualified |= due != DUE_NOTHING;
	}
	return (struct syntax_hint){ { text.text, 0 },
				     .remedy = SEE_PCAP_FILTER "; join tests with `and` or `or`" };
}
