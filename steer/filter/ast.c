/*
 * A recursive-descent parser for this grammar:
 *
 *   expression = operand { connective operand }
 *   operand    = "not" operand | "(" expression ")" | "inner" "(" filter ")" | test
 *   test       = [ head ] words | head operand
 *
 * The head is a test's qualifiers, such as `tcp src port`. A later bare value inherits it, so `port
 * 53 or 80` has two tests with one head. Each parse_ function returns the number of the node that
 * it added, or -1.
 */
#include "steer/filter/ast.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "steer/filter/rdma_words.h"

struct ast_parser {
	struct ast *ast;
	struct compiler *compiler;
	struct token token; /* the next one */
	struct token head;  /* what a bare value would inherit */
	bool values_only;   /* after qualifiers, as in `port (53 or 80)` and `host not a` */
	unsigned depth;
	struct error *err;
};

static struct token tokens_between(struct token first, struct token last)
{
	return (struct token){ first.text, last.text + last.length - first.text };
}

static bool is_not(struct token token)
{
	return token_is(token, "not") || (token_is(token, "!") && token.text[1] != '=');
}

static bool ends_operand(struct token token)
{
	return !token.length || token_is(token, ")") || token_is_connective(token);
}

static bool is_direction(struct token token)
{
	return TOKEN_IS(token, "src", "dst");
}

static bool is_qualifier(struct token token)
{
	return TOKEN_IS(token, VALUE_QUALIFIERS, "src", "dst", "ra", "ta", "addr1", "addr2",
			"addr3", "addr4", "address1", "address2", "address3", "address4");
}

static bool is_tunnel_id(struct token token)
{
	return TOKEN_SPELLS(token, "tunnel") && TOKEN_SPELLS(token_next(token), "id");
}

/* The last token of the qualifiers that start here, such as `tcp src or dst port`; or none. */
static struct token end_of_head(struct token token)
{
	struct token last = { 0 };

	if (is_tunnel_id(token) || rdma_words_qualify(token, token_next(token)))
		return token_next(token);
	/* Any word before a qualifier is a protocol, or libpcap will say that it is not. */
	if (!is_qualifier(token) && !ends_operand(token))
		token = token_next(token);
	for (;
	     is_qualifier(token) || (last.length && is_direction(last) &&
				     token_is_connective(token) && is_direction(token_next(token)));
	     token = token_next(token))
		last = token;
	return last;
}

static int syntax_error(struct ast_parser *parser, const char *what)
{
	return fail(parser->err, 0, SEE_PCAP_FILTER, "%s", what);
}

/* Returns the node's number. */
static int add_node(struct ast_parser *parser, struct ast_node node)
{
	struct ast *ast = parser->ast;

	if (!ARRAY_APPEND(ast->nodes, ast->count, ast->capacity, node))
		return fail(parser->err, ENOMEM, NULL, "cannot compile the filter");
	return (int)ast->count - 1;
}

/*
 * Whether the test is only a value, which inherits the last head. `arp` is a test and `alpha` is a
 * host name, and only libpcap knows all its keywords. So ask it: a value alone is a syntax error.
 */
static bool is_bare_value(struct ast_parser *parser, const struct ast_node *test)
{
	struct error err;
	char text[256];

	for (size_t i = 0; i < test->words.length; i++)
		if (strchr("<=>", test->words.text[i]))
			return false;
	if (test->set.length)
		return test->set.text == test->words.text;
	snprintf(text, sizeof(text), "%.*s", (int)test->words.length, test->words.text);
	return compiler_check(parser->compiler, text, &err) && err.kind == ERROR_FILTER_SYNTAX;
}

/* Reads on to the end of the test. `start` is its qualifiers, or else its first token. */
static int read_words(struct ast_parser *parser, struct ast_node *test, struct token start)
{
	struct token last = start;

	for (unsigned open = 0; parser->token.length && (open || !ends_operand(parser->token));
	     parser->token = token_next(last)) {
		last = parser->token;
		open += token_is(last, "(") - token_is(last, ")");
		if (*last.text != '$')
			continue;
		if (test->set.length)
			return fail(parser->err, 0, "give each set a test of its own",
				    "one test cannot use two sets");
		test->set = last;
	}
	test->words = tokens_between(start, last);
	return 0;
}

static int parse_expression(struct ast_parser *parser, bool negated);
static int parse_operand(struct ast_parser *parser, bool negated);

static int parse_values(struct ast_parser *parser, bool negated)
{
	int node;

	parser->values_only = true;
	node = parse_operand(parser, negated);
	parser->values_only = false;
	return node;
}

/* Notes the value, if the test is of a tunnel's ID. */
static int read_tunnel_id(struct ast_parser *parser, struct ast_node *test)
{
	const char *end = test->words.text + test->words.length;
	struct token value = token_at(test->words.text);

	if (!is_tunnel_id(test->head.length ? token_at(test->head.text) : value))
		return 0;
	if (!test->head.length)
		value = token_next(token_next(value));
	if (value.text >= end)
		return fail(parser->err, 0, "write such as `tunnel id 5001`",
			    "`tunnel id` needs a number");
	test->subject = SUBJECT_TUNNEL_ID;
	test->operand = (struct token){ value.text, end - value.text };
	return 0;
}

static int parse_test(struct ast_parser *parser, bool negated)
{
	struct token first = parser->token, head_end = end_of_head(first);
	struct ast_node test = { .kind = NODE_TEST, .negated = negated };

	if (head_end.length && parser->values_only)
		return fail(parser->err, 0,
			    "give each test all its qualifiers, as in `not dst net A` or "
			    "`src host A or src net B`",
			    "syntax error: only values can follow `%.*s`",
			    TOKEN_SHOWN(parser->head));
	if (head_end.length) {
		parser->head = tokens_between(first, head_end);
		parser->token = token_next(head_end);
		if (token_is(parser->token, "(") || is_not(parser->token))
			return parse_values(parser, negated);
	}
	if (read_words(parser, &test, head_end.length ? parser->head : first))
		return -1;
	if (!head_end.length && parser->head.length &&
	    (parser->values_only || is_bare_value(parser, &test)))
		test.head = parser->head;
	else if (!head_end.length)
		parser->head = (struct token){ 0 };
	if (token_shift(first))
		test.shift = first;
	return read_tunnel_id(parser, &test) ?: add_node(parser, test);
}

/*
 * The filter within is left for the caller to parse, since nothing around it has any effect on it.
 */
static int parse_inner(struct ast_parser *parser, bool negated)
{
	struct token word = parser->token, open = token_next(word), last = open;
	struct ast_node test = { .kind = NODE_TEST, .negated = negated, .subject = SUBJECT_INNER };

	if (!token_is(open, "("))
		return fail(parser->err, 0, "write such as `inner (tcp port 80)`",
			    "`inner` needs a filter in parentheses");
	parser->token = token_next(open);
	if (ends_operand(parser->token))
		return syntax_error(parser, "a test is missing here");
	for (unsigned depth = 1; depth; depth += token_is(last, "(") - token_is(last, ")")) {
		last = token_next(last);
		if (!last.length) {
			parser->token = open;
			return syntax_error(parser, "this parenthesis is never closed");
		}
	}
	test.words = tokens_between(word, last);
	test.operand = (struct token){ open.text + 1, last.text - open.text - 1 };
	parser->token = token_next(last);
	if (!ends_operand(parser->token))
		return syntax_error(parser, "`and` or `or` is missing here");
	return add_node(parser, test);
}

static int parse_tunnel_test(struct ast_parser *parser, bool negated)
{
	if (TOKEN_SPELLS(parser->token, "inner"))
		return parse_inner(parser, negated);
	if (!is_tunnel_id(parser->token))
		return fail(parser->err, 0, "write such as `tunnel id 5001`",
			    "`tunnel` needs `id` after it");
	return parse_test(parser, negated);
}

/* As in libpcap, the qualifiers that held before the parentheses hold again after them. */
static int parse_parentheses(struct ast_parser *parser, bool negated)
{
	struct token open = parser->token, head = parser->head;
	int node;

	parser->token = token_next(open);
	node = parse_expression(parser, negated);
	if (node < 0)
		return -1;
	if (!token_is(parser->token, ")")) {
		parser->token = open;
		return syntax_error(parser, "this parenthesis is never closed");
	}
	parser->token = token_next(parser->token);
	parser->head = head;
	return node;
}

static int parse_operand(struct ast_parser *parser, bool negated)
{
	int node;

	if (ends_operand(parser->token))
		return syntax_error(parser, "a test is missing here");
	if (parser->depth++ > AST_DEPTH_MAX)
		return fail(parser->err, 0, "use fewer parentheses",
			    "the filter is nested more than %d deep", AST_DEPTH_MAX);
	if (is_not(parser->token)) {
		parser->token = token_next(parser->token);
		node = parse_operand(parser, !negated);
	} else if (token_is(parser->token, "(") &&
		   ends_operand(token_past_parentheses(parser->token))) {
		node = parse_parentheses(parser, negated);
	} else if (!parser->values_only && token_begins_tunnel_test(parser->token)) {
		node = parse_tunnel_test(parser, negated);
	} else {
		/* Parentheses with an operator after them are arithmetic. */
		node = parse_test(parser, negated);
	}
	parser->depth--;
	return node;
}

/* In libpcap `and` and `or` bind alike, from the left. */
static int parse_expression(struct ast_parser *parser, bool negated)
{
	int left = parse_operand(parser, negated);

	while (left >= 0 && token_is_connective(parser->token)) {
		bool is_and = TOKEN_IS(parser->token, "and", "&&");
		int right;

		parser->token = token_next(parser->token);
		right = parse_operand(parser, negated);
		if (right < 0)
			return -1;
		left = add_node(parser, (struct ast_node){
						.kind = is_and != negated ? NODE_AND : NODE_OR,
						.left = left,
						.right = right,
					});
	}
	return left;
}

int ast_parse(struct ast *ast, const char *text, struct compiler *compiler, const char **where,
	      struct error *err)
{
	struct ast_parser parser = {
		.ast = ast,
		.compiler = compiler,
		.token = token_at(text),
		.err = err,
	};
	int root;

	*ast = (struct ast){ 0 };
	root = parse_expression(&parser, false);
	if (root >= 0 && parser.token.length)
		root = syntax_error(&parser, "this parenthesis closes nothing");
	*where = parser.token.text;
	return root < 0 ? -1 : 0;
}

void ast_free(struct ast *ast)
{
	free(ast->nodes);
	*ast = (struct ast){ 0 };
}

/*
 * Repeats the effect of an earlier `vlan` or the like, without testing for it. libpcap moves its
 * offsets when it reads the keyword, whether or not that test is ever run, so it can stand in a
 * branch that is never taken. A tunnel's offsets are computed by running its test, so it must run.
 */
static void write_shift(FILE *out, struct token shift)
{
	if (TOKEN_IS(shift, "geneve", "vxlan"))
		fprintf(out, "%.*s and ", (int)shift.length, shift.text);
	else
		fprintf(out, "(0 = 0 or %.*s) and ", (int)shift.length, shift.text);
}

char *ast_test_text(const struct ast *ast, unsigned node)
{
	const struct ast_node *test = &ast->nodes[node];
	char *text = NULL;
	size_t bytes;
	FILE *out = open_memstream(&text, &bytes);

	if (!out)
		return NULL;
	for (unsigned i = 0; i < node; i++)
		if (ast->nodes[i].shift.length)
			write_shift(out, ast->nodes[i].shift);
	if (test->head.length)
		fprintf(out, "%.*s ", (int)test->head.length, test->head.text);
	fprintf(out, "%.*s", (int)test->words.length, test->words.text);
	if (!fclose(out))
		return text;
	free(text);
	return NULL;
}

char *ast_test_with_member(const char *test, const char *member)
{
	struct token name = token_at(strchr(test, '$'));
	char *text;

	/* The space keeps `port$p` from becoming one word. */
	if (asprintf(&text, "%.*s %s%s", (int)(name.text - test), test, member,
		     name.text + name.length) < 0)
		return NULL;
	return text;
}
