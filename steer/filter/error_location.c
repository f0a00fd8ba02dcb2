#include "steer/filter/error_location.h"

#include <stdlib.h>
#include <string.h>

#include "steer/filter/syntax_hint.h"

/* Whether the message has the token as a whole word. */
static bool mentions(const char *message, struct token token)
{
	for (const char *at = message; (at = memmem(at, strlen(at), token.text, token.length));
	     at++)
		if ((at == message || !lexer_is_name_byte(at[-1])) &&
		    !lexer_is_name_byte(at[token.length]))
			return true;
	return false;
}

/*
 * libpcap's messages mostly quote the bad value, so look for a word of the test in the message.
 * Take the last such word, because a message may also use the keywords that precede the value.
 */
const char *error_location_word(const struct ast_node *test, struct error *err)
{
	const char *end = test->words.text + test->words.length, *where = test->words.text;

	if (err->kind == ERROR_FILTER_SYNTAX) {
		struct syntax_hint hint = syntax_hint_find(test->words);

		error_set(err, 0, hint.remedy, "syntax error in `%.*s`%s", TOKEN_SHOWN(test->words),
			  hint.guess);
		return hint.word.text;
	}
	for (const char *at = where; at < end;) {
		struct token word = { at + strspn(at, " \t()"), 0 };

		word.length = MIN(strcspn(word.text, " \t()"), (size_t)MAX(end - word.text, 0));
		if (word.length && mentions(err->what, word))
			where = word.text;
		at = word.text + word.length;
	}
	return where;
}

static const char *find_failing_test(struct compiler *compiler, const struct ast *ast,
				     struct error *err)
{
	for (unsigned i = 0; i < ast->count; i++) {
		char *text = ast->nodes[i].kind == NODE_TEST ? ast_test_text(ast, i) : NULL;
		struct error alone;
		bool failed = text && compiler_check(compiler, text, &alone);

		free(text);
		if (failed && alone.kind != ERROR_FILTER_REJECTS_ALL) {
			*err = alone;
			return error_location_word(&ast->nodes[i], err);
		}
	}
	return NULL;
}

const char *error_location_filter(struct compiler *compiler, const char *filter, struct error *err)
{
	struct ast ast;
	struct error structural;
	const char *where;

	if (ast_parse(&ast, filter, compiler, &where, &structural))
		*err = structural;
	else
		where = find_failing_test(compiler, &ast, err);
	ast_free(&ast);
	return where ? where : filter;
}

bool error_location_takes_members(struct compiler *compiler, const char *test, struct error *err)
{
	/* One value of each kind. None is a name, so libpcap makes no DNS query. */
	static const char *const samples[] = { "1", "192.0.2.0", "2:0:0:0:0:1", "2001:db8::" };

	for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
		char *text = ast_test_with_member(test, samples[i]);
		bool failed = text && compiler_check(compiler, text, err);

		free(text);
		if (!failed || err->kind != ERROR_FILTER_SYNTAX)
			return true;
	}
	error_set(err, 0, "a set stands for one value, as in `host $servers` or `tcp port $ports`",
		  "syntax error in the test that uses this set");
	return false;
}
