/* What a filter's text says that its compiled program no longer shows. */
#ifndef RCAP_STEER_FILTER_LEXER_H
#define RCAP_STEER_FILTER_LEXER_H

#include <stdbool.h>
#include <stddef.h>

#define SEE_PCAP_FILTER "pcap-filter(7) describes the language"

struct wording {
	unsigned terms;	      /* operands of `and`, `or` and the arithmetic operators */
	bool names_tags;      /* `vlan`, a tag's EtherType, or link bytes from the EtherType on */
	bool names_direction; /* `inbound` or `outbound` */
	bool tests_transport; /* ports, or bytes that may lie past the IP header */
};

/* Takes any text, valid or not. */
struct wording lexer_scan(const char *text, unsigned type_offset);

struct token {
	const char *text;
	size_t length; /* 0 at the end */
};

/* The first token of the text, split as by libpcap. A `$name` is one token. */
struct token token_at(const char *text);
struct token token_next(struct token token);
bool token_is(struct token token, const char *word);

/* As token_is(), in any case of letters. The list ends in NULL. */
bool token_spells(struct token token, const char *word);
bool token_spells_any(struct token token, const char *const *words);
#define TOKEN_SPELLS(token, ...) token_spells_any(token, (const char *const[]){ __VA_ARGS__, NULL })

bool token_names_direction(struct token token);

/* The end of the text, a closing parenthesis, `and` or `or`. */
bool token_ends_test(struct token token);

#endif
