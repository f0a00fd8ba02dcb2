/*
 * Splits a filter's text into tokens, as libpcap's scanner does. libpcap offers only the compiled
 * program, so whatever rcap needs from the text itself (sets, the RDMA words, warnings, the
 * position of an error) is built on these tokens. libpcap remains the only judge of what is valid:
 * these functions take any text and never fail.
 *
 * Tokens point into the caller's text. There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_FILTER_LEXER_H
#define RCAP_STEER_FILTER_LEXER_H

#include <stdbool.h>
#include <stddef.h>

#define FILTER_BLANKS " \t\r\n"
#define SEE_PCAP_FILTER "pcap-filter(7) describes the language"

struct token {
	const char *text;
	size_t length; /* 0 at the end of the text */
};

/* The arguments of "%.*s", for a message. */
#define TOKEN_SHOWN(token) (int)((token).length < 200 ? (token).length : 200), (token).text

/*
 * The first token of the text: a name or number, a `\name`, a `$set`, `&&`, `||`, or else one
 * character. A colon is a token too, because it may belong to `[offset:size]`.
 */
struct token token_at(const char *text);
struct token token_next(struct token token);

/* As token_at(), but a MAC or IPv6 address is one token. */
struct token token_or_address_at(const char *text);

bool token_is(struct token token, const char *word);
bool token_is_any(struct token token, const char *const *words); /* the list ends in NULL */
#define TOKEN_IS(token, ...) token_is_any(token, (const char *const[]){ __VA_ARGS__, NULL })

/* The same, in any case of letters. */
bool token_spells_any(struct token token, const char *const *words);
#define TOKEN_SPELLS(token, ...) token_spells_any(token, (const char *const[]){ __VA_ARGS__, NULL })

/* The qualifiers that a name or a number must follow, as a list for the two macros above. */
#define VALUE_QUALIFIERS "host", "net", "port", "portrange", "proto", "protochain", "gateway"

/* `inbound` or `outbound`. */
bool token_names_direction(struct token token);

/* `and`, `or`, `&&` or `||`. */
bool token_is_connective(struct token token);

/* A connective, a closing parenthesis or the end of the text. */
bool token_ends_test(struct token token);

/* The token after the parenthesis that closes this one. */
struct token token_past_parentheses(struct token token);

/* For the first token of a test: whether it is `inner` or `tunnel`, and not a host of that name. */
bool token_begins_tunnel_test(struct token token);

/* The keywords after which libpcap reads every later test at other offsets. */
enum shift { SHIFT_NONE, SHIFT_VLAN, SHIFT_MPLS, SHIFT_PPPOES, SHIFT_GENEVE, SHIFT_VXLAN };

enum shift token_shift(struct token token);

/* Whether the byte can continue a name, a number or a dotted address. */
bool lexer_is_name_byte(char byte);

/* How much of the text a `$` before it would take as the name of a set. */
size_t lexer_set_name_bytes(const char *text);

/* Whether the whole text is one name, number, range or address, with at most a `/length` after. */
bool lexer_is_one_value(const char *text);

#endif
