/*
 * A filter's syntax tree, down to single tests such as `tcp port 80`.
 *
 * libpcap compiles only whole filters. rcap needs the tests one by one, to compile a test for each
 * member of a set, and to find which test an error is in. The tree is therefore shallow: it knows
 * `and`, `or`, `not` and parentheses, and leaves the inside of a test to libpcap. A test can depend
 * on those before it, by their qualifiers or by a `vlan`, so ast_test_text() restores that context.
 *
 * The caller owns the tree, which points into the text. Parsing uses the caller's compiler.
 */
#ifndef RCAP_STEER_FILTER_AST_H
#define RCAP_STEER_FILTER_AST_H

#include "steer/filter/lexer.h"
#include "steer/filter/program.h"

/* Levels of parentheses and `not` together. It bounds the recursion of the parser. */
enum { AST_DEPTH_MAX = 257 };

enum node_kind { NODE_TEST, NODE_AND, NODE_OR };

/* What a test is about. libpcap knows only the first. */
enum test_subject { SUBJECT_PACKET, SUBJECT_INNER, SUBJECT_TUNNEL_ID };

/* Only tests are negated: a `not` before parentheses is moved inside, by De Morgan's laws. */
struct ast_node {
	enum node_kind kind;
	unsigned left, right; /* earlier nodes */
	/* The rest is for tests. Tokens point into the text. */
	bool negated;
	enum test_subject subject;
	struct token operand; /* the filter within `inner (...)`, or the value of `tunnel id` */
	struct token words;   /* all of them, as typed */
	struct token head;    /* qualifiers that it leaves out, as the second in `port 53 or 80` */
	struct token set;     /* the `$name` among its words, if any */
	struct token shift;   /* its keyword, if it moves the offsets of all later tests */
};

/* The last node is the root. */
struct ast {
	struct ast_node *nodes;
	unsigned count;
	size_t capacity;
};

/* On failure `*where` points into the text. Free the tree even then. */
int ast_parse(struct ast *ast, const char *text, struct compiler *compiler, const char **where,
	      struct error *err);
void ast_free(struct ast *ast);

/*
 * A filter that means what this test means within the whole, ignoring `negated`. The caller frees
 * it. NULL if there is no memory.
 */
char *ast_test_text(const struct ast *ast, unsigned node);

/* That text, with a member of the set substituted for its `$name`. Returned in the same way. */
char *ast_test_with_member(const char *test, const char *member);

#endif
