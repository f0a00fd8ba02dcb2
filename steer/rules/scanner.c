#include "steer/rules/scanner.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/text_file.h"

static uint32_t character(const struct scanner *scanner)
{
	const char *at = scanner->at;

	return (unsigned char)*at < 0x80 ? (unsigned char)*at : text_next(&at);
}

static void advance(struct scanner *scanner)
{
	scanner->at =
		(unsigned char)*scanner->at < 0x80 ? scanner->at + 1 : text_skip(scanner->at, 1);
	scanner->location.column++;
}

static bool at_line_end(const struct scanner *scanner)
{
	return !*scanner->at || *scanner->at == '#';
}

static bool at_one_of(const struct scanner *scanner, const char *characters)
{
	while (*characters && *characters != *scanner->at)
		characters++;
	return *characters;
}

static void skip_blanks(struct scanner *scanner, const char *separators)
{
	while (text_is_blank(character(scanner)) || at_one_of(scanner, separators))
		advance(scanner);
}

/* A backslash with only blanks or a comment after it joins the next line to this one. */
static bool at_continuation(const struct scanner *scanner)
{
	struct scanner ahead = *scanner;

	if (*scanner->at != '\\')
		return false;
	advance(&ahead);
	skip_blanks(&ahead, "");
	return at_line_end(&ahead);
}

bool scanner_next_line(struct scanner *scanner)
{
	scanner->at += strlen(scanner->at);
	if (scanner->at == scanner->end)
		return false;
	scanner->location.line_text = ++scanner->at;
	scanner->location.line++;
	scanner->location.column = 1;
	return true;
}

/* A line that is commented out does not break the statement that it stands in. */
static void skip_to_word(struct scanner *scanner, const char *separators)
{
	skip_blanks(scanner, separators);
	while (at_continuation(scanner))
		do {
			if (!scanner_next_line(scanner))
				return;
			skip_blanks(scanner, separators);
		} while (*scanner->at == '#');
}

/*
 * Word processors curl quotes, and each language in its own direction. So any curled quote is
 * closed by any other of its kind, single or double.
 */
static char quote_kind(uint32_t code)
{
	if (code == '"' || (code >= 0x201c && code <= 0x201e))
		return '"';
	return code == '\'' || (code >= 0x2018 && code <= 0x201a) ? '\'' : '\0';
}

static void scan_quoted(struct scanner *scanner, struct word *word)
{
	uint32_t opening = character(scanner);

	advance(scanner);
	word->text = scanner->at;
	while (*scanner->at && character(scanner) != opening &&
	       (opening < 0x80 || quote_kind(character(scanner)) != quote_kind(opening)))
		advance(scanner);
	word->bytes = (size_t)(scanner->at - word->text);
	word->kind = *scanner->at ? WORD_QUOTED : WORD_UNCLOSED_QUOTE;
	if (*scanner->at)
		advance(scanner);
}

static void scan_plain(struct scanner *scanner, const struct syntax *syntax)
{
	for (;;) {
		/* A fast path: a large set file is almost all letters, digits and dots. */
		for (; isalnum((unsigned char)*scanner->at) || *scanner->at == '.'; scanner->at++)
			scanner->location.column++;
		if (at_line_end(scanner) || text_is_blank(character(scanner)) ||
		    at_one_of(scanner, syntax->separators) || at_one_of(scanner, syntax->marks) ||
		    at_continuation(scanner))
			return;
		advance(scanner);
	}
}

struct word scanner_next(struct scanner *scanner, const struct syntax *syntax)
{
	struct word word;

	skip_to_word(scanner, syntax->separators);
	word = (struct word){ WORD_END, scanner->at, 0, scanner->location };
	if (at_line_end(scanner))
		return word;
	if (syntax->quotes && quote_kind(character(scanner))) {
		scan_quoted(scanner, &word);
		return word;
	}
	word.kind = at_one_of(scanner, syntax->marks) ? WORD_MARK : WORD_PLAIN;
	if (word.kind == WORD_MARK)
		advance(scanner);
	else
		scan_plain(scanner, syntax);
	word.bytes = (size_t)(scanner->at - word.text);
	return word;
}

struct word scanner_peek(const struct scanner *scanner, const struct syntax *syntax)
{
	struct scanner ahead = *scanner;

	return scanner_next(&ahead, syntax);
}

bool scanner_next_in_file(struct scanner *scanner, const struct syntax *syntax, struct word *word)
{
	while ((*word = scanner_next(scanner, syntax)).kind == WORD_END)
		if (!scanner_next_line(scanner))
			return false;
	return true;
}

bool word_is(const struct word *word, const char *keyword)
{
	return word->kind != WORD_UNCLOSED_QUOTE &&
	       !strncasecmp(word->text, keyword, word->bytes) && !keyword[word->bytes];
}

struct location word_location(const struct word *word, size_t offset)
{
	struct location location = word->location;

	location.column += word->kind == WORD_QUOTED;
	for (const char *at = word->text; at < word->text + offset; at = text_skip(at, 1))
		location.column++;
	return location;
}
