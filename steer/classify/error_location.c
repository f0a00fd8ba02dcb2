#include "steer/classify/error_location.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/filter/syntax_hint.h"

static enum compile_result try_text(struct compiler *compiler, const char *text, struct error *err)
{
	struct bpf_program program;
	enum compile_result result = compiler_run(compiler, &program, text, 1, err);

	if (result == COMPILED)
		pcap_freecode(&program);
	return result;
}

static bool is_word_byte(char byte)
{
	return isalnum((unsigned char)byte) || byte == '.' || byte == '-' || byte == '_';
}

static bool mentions(const char *message, struct token token)
{
	for (const char *at = message; (at = memmem(at, strlen(at), token.text, token.length));
	     at++)
		if ((at == message || !is_word_byte(at[-1])) && !is_word_byte(at[token.length]))
			return true;
	return false;
}

/* libpcap's messages mostly quote the value, which comes after the keywords that they use too. */
const char *error_location_word(const struct ast_node *test, struct error *err)
{
	const char *end = test->words.text + test->words.length, *where = test->words.text;

	if (strstr(err->what, "syntax error")) {
		struct slip slip = syntax_hint_find(test->words);

		error_set(err, 0, slip.remedy, "syntax error in `%.*s`%s",
			  (int)MIN(test->words.length, 200), where, slip.guess);
		return slip.word.text;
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

static const char *error_location_test(struct compiler *compiler, const struct ast *ast,
				       struct error *err)
{
	for (unsigned i = 0; i < ast->count; i++) {
		char *text = ast->nodes[i].kind == NODE_TEST ? ast_test_text(ast, i) : NULL;
		struct error alone;
		enum compile_result result = text ? try_text(compiler, text, &alone) : COMPILED;

		free(text);
		if (result != COMPILED && result != COMPILE_CONTRADICTION) {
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
		where = error_location_test(compiler, &ast, err);
	ast_free(&ast);
	return where ? where : filter;
}

static bool is_one_value(const char *member)
{
	for (const char *at = member; *at; at++)
		if (!is_word_byte(*at) && !strchr(":/\\", *at))
			return false;
	return true;
}

char *error_location_with_member(const char *test, const char *member, struct error *err)
{
	struct token name = token_at(strchr(test, '$'));
	size_t before = name.text - test;
	char *text;

	if (!is_one_value(member)) {
		error_set(err, 0, NULL, "a member is one address, name or number");
		return NULL;
	}
	text = malloc(strlen(test) + strlen(member) + 2);
	if (!text) {
		error_set(err, ENOMEM, NULL, "cannot compile the filter");
		return NULL;
	}
	/* The space keeps `port$p` from becoming one word. */
	memcpy(text, test, before);
	text[before] = ' ';
	stpcpy(stpcpy(text + before + 1, member), name.text + name.length);
	return text;
}

bool error_location_takes_members(struct compiler *compiler, const char *test, struct error *err)
{
	/* None is a name, so none is looked up. */
	static const char *const samples[] = { "1", "192.0.2.0", "2:0:0:0:0:1", "2001:db8::" };

	for (size_t i = 0; i < ARRAY_SIZE(samples); i++) {
		char *text = error_location_with_member(test, samples[i], err);
		enum compile_result result = text ? try_text(compiler, text, err) : COMPILED;

		free(text);
		if (result != COMPILE_BAD_SYNTAX)
			return true;
	}
	error_set(err, 0, "a set stands for one value, as in `host $servers` or `tcp port $ports`",
		  "syntax error in the test that uses this set");
	return false;
}
