/*
 * Summarises each part of the filter in a `struct part`, and combines the parts from left to right,
 * as libpcap binds `and` and `or`. Each open parenthesis starts a level; those of arithmetic do
 * too, which does no harm. This works on the tokens and not on the tree of ast.h, because it runs
 * on every rule and building the tree can call libpcap's compiler.
 */
#include "steer/filter/pitfalls.h"

#include <ctype.h>
#include <string.h>

#include "base/macros.h"

enum { LEVELS_MAX = 256 }; /* deeper ones share the last */

/* What is known of a part of the filter. */
struct part {
	enum shift shift;
	bool shift_is_loose; /* the part can be true where that keyword is not */
	bool only_ipv4, only_ipv6;
	bool misses_ipv6;
};

/* One level of parentheses: `left`, a connective, and the operand that is being read. */
struct level {
	struct part left, operand;
	bool has_left, is_or;
	bool operand_begun, operand_negated;
	bool after_inner; /* the last word was `inner` */
};

struct pitfalls_scanner {
	struct level levels[LEVELS_MAX];
	unsigned depth;
	struct pitfalls found;
	bool inner_misses_ipv6;
	bool reads_ipv6; /* `ip6[...]`: the author knows */
};

static struct level *level_of(struct pitfalls_scanner *scanner)
{
	return &scanner->levels[MIN(scanner->depth, LEVELS_MAX - 1)];
}

static struct part negate(struct part part)
{
	return (struct part){
		.shift = part.shift,
		.shift_is_loose = part.shift,
		.only_ipv4 = part.only_ipv6,
		.misses_ipv6 = part.misses_ipv6,
	};
}

static struct part join(struct part left, struct part right, bool is_or)
{
	struct part both = {
		.shift = right.shift ?: left.shift,
		.only_ipv4 = is_or ? left.only_ipv4 && right.only_ipv4
				   : left.only_ipv4 || right.only_ipv4,
	};

	both.shift_is_loose = is_or ? both.shift : left.shift_is_loose || right.shift_is_loose;
	both.misses_ipv6 = (left.misses_ipv6 || right.misses_ipv6) && !both.only_ipv4;
	return both;
}

/* Ends the level's operand, and returns all that the level has so far. */
static struct part fold(struct level *level)
{
	struct part part = level->operand_negated ? negate(level->operand) : level->operand;

	if (level->has_left)
		part = join(level->left, part, level->is_or);
	*level = (struct level){ .left = part, .has_left = true };
	return part;
}

static void scan_connective(struct pitfalls_scanner *scanner, bool is_or)
{
	struct level *level = level_of(scanner);
	struct part left = fold(level);

	level->is_or = is_or;
	if (left.shift && (is_or || left.shift_is_loose) && !scanner->found.shift)
		scanner->found.shift = left.shift;
}

static void scan_closing(struct pitfalls_scanner *scanner)
{
	struct part inner = fold(level_of(scanner));
	struct level *level;

	scanner->depth--;
	level = level_of(scanner);
	if (level->after_inner) { /* it is about another packet */
		scanner->inner_misses_ipv6 |= inner.misses_ipv6;
		return;
	}
	level->operand = level->operand_begun ? join(level->operand, inner, false) : inner;
	level->operand_begun = true;
}

static bool is_ipv4_address(struct token token)
{
	return isdigit((unsigned char)*token.text) && memchr(token.text, '.', token.length);
}

static void scan_word(struct pitfalls_scanner *scanner, struct token token)
{
	struct level *level = level_of(scanner);
	struct part *operand = &level->operand;
	struct token next = token_next(token);

	/* Further on in a test, such a word is a name, as in `port geneve`. */
	if (!level->operand_begun) {
		operand->shift = token_shift(token);
		operand->only_ipv6 = token_is(token, "ip6") && token_ends_test(next);
	}
	level->operand_begun = true;
	level->after_inner = TOKEN_SPELLS(token, "inner");
	operand->only_ipv4 |= token_is(token, "ip") || is_ipv4_address(token);
	if (token_is(next, "[")) {
		operand->misses_ipv6 |= TOKEN_SPELLS(token, "tcp", "udp", "sctp");
		scanner->reads_ipv6 |= token_is(token, "ip6");
	}
}

static void scan_token(struct pitfalls_scanner *scanner, struct token token)
{
	struct level *level = level_of(scanner);

	if (token_is_connective(token)) {
		scan_connective(scanner, TOKEN_SPELLS(token, "or", "||"));
	} else if (TOKEN_SPELLS(token, "not", "!")) {
		level->operand_negated ^= !level->operand_begun;
	} else if (token_is(token, "(")) {
		scanner->depth++;
		*level_of(scanner) = (struct level){ 0 };
	} else if (!token_is(token, ")")) {
		scan_word(scanner, token);
	} else if (scanner->depth) {
		scan_closing(scanner);
	}
}

struct pitfalls pitfalls_find(const char *text)
{
	struct pitfalls_scanner scanner = { 0 };

	for (struct token token = token_at(text); token.length; token = token_next(token)) {
		scan_token(&scanner, token);
		/* `src or dst` is one qualifier. */
		if (TOKEN_SPELLS(token, "src", "dst") && token_is_connective(token_next(token)))
			token = token_next(token);
	}
	scanner.found.misses_ipv6 =
		(fold(level_of(&scanner)).misses_ipv6 || scanner.inner_misses_ipv6) &&
		!scanner.reads_ipv6;
	return scanner.found;
}

#define MISSES_IPV6 \
	"libpcap applies `tcp[...]`, `udp[...]` and `sctp[...]` to IPv4 only; for IPv6 add a " \
	"test like `ip6[6] = 6 and ip6[40 + 13] & tcp-syn != 0`, or write `ip and` in front"

#define LOOKS_INSIDE(keyword, what) \
	"`" keyword "` makes the rest of the filter look " what ", even across `or` and `not`; " \
	"put tests of other packets first, as in `udp or (" keyword " and udp)`"

#define ALONE_AND_WITH_IPV6(text) \
	{ \
		text, text "; and " MISSES_IPV6 \
	}

const char *pitfalls_warning(struct pitfalls pitfalls)
{
	static const char *const warnings[][2] = {
		[SHIFT_NONE] = { NULL, MISSES_IPV6 },
		[SHIFT_VLAN] = ALONE_AND_WITH_IPV6(
			"each `vlan` moves the rest of the filter 4 bytes on, even across `or` and "
			"`not`; for several IDs write `vlan and (ether[14:2] & 0xfff = 100 or "
			"ether[14:2] & 0xfff = 200)`, and put tests of untagged frames first"),
		[SHIFT_MPLS] = ALONE_AND_WITH_IPV6(LOOKS_INSIDE("mpls", "behind one more label")),
		[SHIFT_PPPOES] = ALONE_AND_WITH_IPV6(LOOKS_INSIDE("pppoes", "inside the session")),
		[SHIFT_GENEVE] = ALONE_AND_WITH_IPV6(LOOKS_INSIDE("geneve", "inside the tunnel")),
		[SHIFT_VXLAN] = ALONE_AND_WITH_IPV6(LOOKS_INSIDE("vxlan", "inside the tunnel")),
	};

	return warnings[pitfalls.shift][pitfalls.misses_ipv6];
}
