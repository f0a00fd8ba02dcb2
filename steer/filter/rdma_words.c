#include "steer/filter/rdma_words.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define QP_CHOICES "give a number from 0 to 16777215, or from 0x0 to 0xffffff"
#define OPCODE_CHOICES "use send, write, read, atomic, ack, nak, cnp, cm, or a number from 0 to 255"

enum { QP_MAX = 0xffffff, OPCODE_MAX = 0xff, GRH_BYTES = 40, TEST_BYTES_MAX = 64 };

/*
 * Tests of the base transport header, in which O is the opcode, Q the word that ends in the
 * destination QP, S the syndrome and D that of DC, which comes later. An opcode's top three bits
 * are the transport, or 4 in a CNP.
 */
static const struct {
	const char *name, *test;
} opcodes[] = {
	{ "send", "(O & 0x1f < 6 or O & 0x1e = 22) and O & 0xe0 != 0x80 and Q & 0xffffff != 1" },
	{ "write", "O & 0x1f >= 6 and O & 0x1f <= 11 or O = 0x1d or O = 0xbd" },
	{ "read", "O & 0x1f >= 12 and O & 0x1f <= 16" },
	{ "atomic", "O & 0x1f >= 18 and O & 0x1f <= 20" },
	{ "ack", "(O = 0x11 or O = 0xb1) and S & 0x60 = 0 or (O = 0x51 and D & 0x60 = 0)" },
	{ "nak", "(O = 0x11 or O = 0xb1) and S & 0x20 != 0 or (O = 0x51 and D & 0x20 != 0)" },
	{ "cnp", "O & 0xfe = 0x80" },
	{ "cm", "O = 0x64 and Q & 0xffffff = 1" },
};

enum selector { SELECT_NONE, SELECT_QP, SELECT_OPCODE };

struct expander {
	FILE *out;
	const char *copied; /* the text before this has been written */
	/* libpcap's link[] does not follow `vlan`, so it is moved here. 0 without an EtherType. */
	unsigned payload_offset;
	enum selector inherited; /* by a bare value */
	bool name_is_due;
	unsigned name_depth; /* of parentheses that hold names, as in `host (a or b)` */
	struct error *err;
};

bool rdma_words_qualify(struct token first, struct token second)
{
	return TOKEN_SPELLS(first, "roce") && TOKEN_SPELLS(second, "qp", "opcode");
}

static const char *opcode_test(struct token name)
{
	for (size_t i = 0; i < ARRAY_SIZE(opcodes); i++)
		if (TOKEN_SPELLS(name, opcodes[i].name))
			return opcodes[i].test;
	return NULL;
}

static bool read_number(struct token token, unsigned long most, unsigned long *number)
{
	char *end;

	*number = strtoul(token.text, &end, 0);
	return isdigit((unsigned char)*token.text) && end == token.text + token.length &&
	       *number <= most;
}

/* Copies what lies before `first`, and skips to the end of `last`. */
static void replace(struct expander *expander, struct token first, struct token last)
{
	fwrite(expander->copied, 1, first.text - expander->copied, expander->out);
	expander->copied = last.text + last.length;
}

/* Writes a test from opcodes[], for a base transport header at `layer[offset]`. */
static void write_test(FILE *out, const char *test, const char *layer, unsigned offset)
{
	fputc('(', out);
	for (; *test; test++) {
		if (*test == 'O')
			fprintf(out, "%s[%u]", layer, offset);
		else if (*test == 'S' || *test == 'D')
			fprintf(out, "%s[%u]", layer, offset + (*test == 'S' ? 12 : 20));
		else if (*test == 'Q')
			fprintf(out, "%s[%u:4]", layer, offset + 4);
		else
			fputc(*test, out);
	}
	fputc(')', out);
}

/*
 * Writes RoCE v2 over IPv4, v2 over IPv6 and v1 as alternatives, each with the test if there is
 * one. libpcap's udp[] reads only IPv4, so IPv6 uses ip6[]. The fixed offset is safe there, because
 * `port` does not look past extension headers.
 */
static void write_roce(const struct expander *expander, const char *test)
{
	FILE *out = expander->out;

	fputs("(udp dst port 4791", out);
	if (test) {
		fputs(" and (", out);
		write_test(out, test, "udp", 8);
		fputs(" or ", out);
		write_test(out, test, "ip6", 48);
		fputc(')', out);
	}
	if (expander->payload_offset && test) {
		fputs(" or (ether proto 0x8915 and ", out);
		write_test(out, test, "link", expander->payload_offset + GRH_BYTES);
		fputc(')', out);
	} else if (expander->payload_offset) {
		fputs(" or ether proto 0x8915", out);
	}
	fputc(')', out);
}

static void write_pfc(const struct expander *expander)
{
	if (expander->payload_offset)
		fprintf(expander->out, "(ether proto 0x8808 and link[%u:2] = 0x0101)",
			expander->payload_offset);
	else
		fputs("(0 = 1)", expander->out);
}

static int write_selection(struct expander *expander, struct token first, struct token value)
{
	bool is_qp = expander->inherited == SELECT_QP;
	const char *test = is_qp ? NULL : opcode_test(value);
	const char *choices = is_qp ? QP_CHOICES : OPCODE_CHOICES;
	char numbered[TEST_BYTES_MAX];
	unsigned long number;

	if (token_ends_test(value))
		return fail(expander->err, 0, choices, "`roce %s` needs a value",
			    is_qp ? "qp" : "opcode");
	if (!test) {
		if (!read_number(value, is_qp ? QP_MAX : OPCODE_MAX, &number))
			return fail(expander->err, 0, choices, "'%.*s' is no RoCE %s",
				    TOKEN_SHOWN(value), is_qp ? "QP number" : "opcode");
		snprintf(numbered, sizeof(numbered), "%s = 0x%lx", is_qp ? "Q & 0xffffff" : "O",
			 number);
		test = numbered;
	}
	replace(expander, first, value);
	write_roce(expander, test);
	return 0;
}

/* As in `roce qp 17 or 18`, and `roce opcode nak or cnp`. */
static bool is_inheriting(const struct expander *expander, struct token token)
{
	return expander->inherited && token_ends_test(token_next(token)) &&
	       (isdigit((unsigned char)*token.text) || opcode_test(token));
}

/* Keeps track of the context at a token that is copied unchanged. */
static void pass_over(struct expander *expander, struct token token)
{
	if (TOKEN_SPELLS(token, "not", "!"))
		return;
	if (token_is(token, "(") && (expander->name_is_due || expander->name_depth))
		expander->name_depth++;
	else if (token_is(token, ")") && expander->name_depth)
		expander->name_depth--;
	if (!token_ends_test(token) && !token_is(token, "("))
		expander->inherited = SELECT_NONE;
	if (token_is(token, "vlan") && expander->payload_offset)
		expander->payload_offset += TAG_BYTES;
	if (!expander->name_is_due && token_shift(token) > SHIFT_VLAN)
		expander->payload_offset = 0;
	expander->name_is_due = TOKEN_SPELLS(token, VALUE_QUALIFIERS, "src", "dst");
}

static int expand(struct expander *expander)
{
	for (struct token token = token_at(expander->copied); token.length;
	     token = token_next(token)) {
		struct token first = token, second = token_next(token);
		bool is_name = expander->name_is_due || expander->name_depth;

		if (!is_name && rdma_words_qualify(first, second)) {
			expander->inherited =
				TOKEN_SPELLS(second, "qp") ? SELECT_QP : SELECT_OPCODE;
			token = token_next(second);
			if (write_selection(expander, first, token))
				return -1;
		} else if (!is_name && is_inheriting(expander, token)) {
			if (write_selection(expander, token, token))
				return -1;
		} else if (!is_name && TOKEN_SPELLS(token, "roce", "pfc")) {
			expander->inherited = SELECT_NONE;
			replace(expander, token, token);
			if (TOKEN_SPELLS(token, "roce"))
				write_roce(expander, NULL);
			else
				write_pfc(expander);
		} else {
			pass_over(expander, token);
		}
	}
	return 0;
}

int rdma_words_expand(const char *text, const struct layout *layout, char **expanded,
		      struct error *err)
{
	struct expander expander = {
		.copied = text,
		.payload_offset = layout->has_type ? layout->header_bytes : 0,
		.err = err,
	};
	size_t bytes;
	int result;

	*expanded = NULL;
	if (!strcasestr(text, "roce") && !strcasestr(text, "pfc"))
		return 0;
	expander.out = open_memstream(expanded, &bytes);
	if (!expander.out)
		return fail(err, ENOMEM, NULL, "cannot compile the filter");
	result = expand(&expander);
	fputs(expander.copied, expander.out);
	if (fclose(expander.out))
		result = fail(err, ENOMEM, NULL, "cannot compile the filter");
	if (result || expander.copied == text) {
		free(*expanded);
		*expanded = NULL;
	}
	return result;
}
