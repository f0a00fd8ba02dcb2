/*
 * Splits a filter at its `and`, `or` and `not`, into tests that libpcap can compile one at a time.
 * Each test gets back the context that gave it its meaning in the whole.
 */
#ifndef RCAP_STEER_FILTER_AST_H
#define RCAP_STEER_FILTER_AST_H

#include "steer/filter/lexer.h"
#include "steer/filter/program.h"

/* Levels of parentheses and `not` together. It bounds the recursion of the parser. */
enum { AST_DEPTH_MAX = 257 };

enum node_kind { NODE_TEST, NODE_AND, NODE_OR };

/* A `not` before parentheses is already moved inside them. */
struct ast_node {
	enum node_kind kind;
	unsigned left, right; /* earlier nodes */
	/* The rest is for tests. Tokens point into the text. */
	bool negated;
	struct token words; /* all of them, as typed */
	struct token head;  /* qualifiers that it leaves out, as the second in `port 53 or 80` */
	struct token set;   /* the `$name` among its words, if any */
	struct token shift; /* its keyword, if it moves the offsets of all later tests */
};

/* The last node is the root. */
struct ast {
	struct ast_node *nodes;
	unsigned count;
	size_t capacity;
};

/* On failure `*where` points into the text. Free the phrase even then. */
int ast_parse(struct ast *ast, const char *text, struct compiler *compiler, const char **where,
	      struct error *err);
void ast_free(struct ast *ast);

/* A filter that means what the test does there, but for its `not`. To free(); NULL: no memory. */
char *ast_test_text(const struct ast *ast, unsigned node);

/* That text with a member of the set substituted for its `$name`. The same for the result. */
char *ast_test_with_member(const char *test, const char *member);

#endif
