/* The values that statements take: names, paths, numbers, choices and options. */
#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/net/link.h"
#include "base/spelling.h"
#include "base/text_file.h"
#include "base/units.h"
#include "steer/rules/parser.h"

const struct syntax statement_syntax = { ",=", "{}", true };
const struct syntax rule_head_syntax = { ",=", ":", true };
static const struct syntax path_syntax = { "", "", true };

/* A mark, such as '{' or ':', is no value, and is left unread for the code that expects it. */
bool read_word(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
	       const char *what, struct word *word)
{
	struct scanner ahead = parser->scanner;

	*word = scanner_next(&ahead, syntax);
	if (word->kind != WORD_MARK)
		parser->scanner = ahead;
	if (word->kind == WORD_UNCLOSED_QUOTE)
		return parse_error(parser, &word->location, "close it on the same line",
				   "this quote is never closed");
	if (word->kind == WORD_MARK || !word->bytes)
		return parse_error(parser, &word->location, NULL, "'%.*s' needs %s",
				   WORD_SHOWN(keyword), what);
	return true;
}

const char *read_name(struct parser *parser, const struct syntax *syntax,
		      const struct word *keyword, struct location *location)
{
	struct word name;

	if (!read_word(parser, syntax, keyword, "a name", &name))
		return NULL;
	*location = name.location;
	if (name.bytes > RULES_NAME_BYTES_MAX) {
		parse_error(parser, location, NULL,
			    "the name is longer than the limit of %d characters",
			    RULES_NAME_BYTES_MAX);
		return NULL;
	}
	for (size_t i = 0; i < name.bytes; i++) {
		if (isalnum((unsigned char)name.text[i]) || strchr(i ? "_-." : "_", name.text[i]))
			continue;
		*location = word_location(&name, i);
		parse_error(
			parser, location,
			"use ASCII letters, digits and '_', and after the first also '-' and '.'",
			"'%.*s' is not a safe name", WORD_SHOWN(&name));
		return NULL;
	}
	return parser_copy(parser, &name);
}

static bool check_printable(struct parser *parser, const struct word *word)
{
	for (const char *at = word->text, *next = at; at < word->text + word->bytes; at = next) {
		struct location location;

		if (text_is_printable(text_next(&next)))
			continue;
		location = word_location(word, (size_t)(at - word->text));
		return parse_error(parser, &location, "remove it",
				   "there is a control character here");
	}
	return true;
}

const char *read_interface_name(struct parser *parser, const struct word *keyword)
{
	struct word word;
	const char *name;

	if (!read_word(parser, &statement_syntax, keyword, "the name of an interface", &word) ||
	    !check_printable(parser, &word) || !(name = parser_copy(parser, &word)))
		return NULL;
	if (word.bytes < LINK_NAME_MAX && !strpbrk(name, "/ ") && name[word.bytes - 1] != ':')
		return word_is(&word, "any") ? "any" : name;
	parse_error(parser, &word.location, "'rcap -D' lists the interfaces",
		    "'%.*s' cannot be the name of an interface", WORD_SHOWN(&word));
	return NULL;
}

static bool check_path(struct parser *parser, const struct word *path)
{
	if (path->bytes >= PATH_MAX)
		return parse_error(parser, &path->location, NULL,
				   "the path is longer than %d bytes", PATH_MAX - 1);
	if (path->kind == WORD_PLAIN && path->text[path->bytes] == '#')
		return parse_error(parser, &path->location,
				   "quote the path, or put a blank before the comment",
				   "the '#' could be part of the path, or start a comment");
	if (path->text[0] == '~')
		return parse_error(parser, &path->location, "write the path in full",
				   "'~' does not stand for a home directory here");
	return check_printable(parser, path);
}

const char *read_path(struct parser *parser, const struct word *keyword, struct location *location)
{
	struct word path = scanner_peek(&parser->scanner, &statement_syntax);

	/* Separators may come before a path, but may also be part of it. */
	if (path.kind == WORD_PLAIN) {
		parser->scanner.at = path.text;
		parser->scanner.location = path.location;
	} else if (path.kind == WORD_QUOTED) {
		scanner_next(&parser->scanner, &statement_syntax);
	}
	if (path.kind != WORD_QUOTED && !read_word(parser, &path_syntax, keyword, "a path", &path))
		return NULL;
	*location = path.location;
	/* A last comma separates it from the next option. */
	path.bytes -= path.kind == WORD_PLAIN && path.text[path.bytes - 1] == ',';
	if (!path.bytes) {
		parse_error(parser, location, NULL, "the path is empty");
		return NULL;
	}
	return check_path(parser, &path) ? parser_copy(parser, &path) : NULL;
}

/*
 * Drops "." and doubled slashes, so that equal paths compare equal. ".." stays, because after a
 * symbolic link it does not undo the name before it.
 */
static void path_tidy(char *path)
{
	const char *from = path;
	char *to = path;

	while (*(from += strspn(from, "/"))) {
		size_t bytes = strcspn(from, "/");

		if (bytes != 1 || *from != '.') {
			*to++ = '/';
			memmove(to, from, bytes);
			to += bytes;
		}
		from += bytes;
	}
	to[to == path] = '\0';
}

const char *path_resolve(struct parser *parser, const char *path)
{
	char *absolute;

	if (!path)
		return NULL;
	if (asprintf(&absolute, "%s/%s", *path == '/' ? "" : parser->base_directory, path) < 0)
		return parser_own(parser, NULL);
	path_tidy(absolute);
	return parser_own(parser, absolute);
}

bool read_count(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
		uint64_t least, uint64_t most, uint64_t *count)
{
	struct word word;
	char text[96], advice[80];

	if (!read_word(parser, syntax, keyword, "a number", &word))
		return false;
	snprintf(text, sizeof(text), "%.*s", WORD_SHOWN(&word));
	if (strlen(text) == word.bytes && parse_count(text, least, most, count))
		return true;
	snprintf(advice, sizeof(advice), "give a number from %" PRIu64 " to %" PRIu64, least, most);
	return parse_error(parser, &word.location, advice, "'%.*s' cannot be '%s'",
			   WORD_SHOWN(keyword), text);
}

int choice_find(const struct word *word, const char *const *choices)
{
	for (int i = 0; choices[i]; i++)
		if (word_is(word, choices[i]))
			return i;
	return -1;
}

/* For a word that is right, but on another kind of line. */
static const char *place_of(const struct word *word)
{
	if (word_is(word, "decap"))
		return "it is an option of an interface, as in 'interface ens1 decap vxlan'";
	if (word_is(word, "dedup"))
		return "it is for all interfaces and outputs: write 'dedup 1ms' on a line of its "
		       "own";
	if (word_is(word, "cutoff"))
		return "it is an option of an output, as in 'output ring cutoff 20kB'";
	return NULL;
}

int choose(struct parser *parser, const struct word *word, const char *what,
	   const char *const *choices)
{
	struct spelling spelling = { .typed = word->text, .typed_bytes = word->bytes };
	int found = choice_find(word, choices);
	char all[256];
	size_t bytes = 0;

	if (found >= 0)
		return found;
	for (size_t i = 0; choices[i] && bytes < sizeof(all); i++) {
		const char *joint = choices[i + 1] ? "," : " or";

		spelling_offer(&spelling, choices[i]);
		bytes += (size_t)snprintf(all + bytes, sizeof(all) - bytes, "%s %s",
					  i ? joint : "use", choices[i]);
	}
	parse_error(parser, &word->location,
		    place_of(word) ?: spelling_advice(&spelling, bytes ? all : NULL),
		    "unknown %s '%.*s'", what, WORD_SHOWN(word));
	return -1;
}

int read_choice(struct parser *parser, const struct word *keyword, const char *const *choices)
{
	struct word word;
	char what[96];

	if (!read_word(parser, &statement_syntax, keyword, "a value", &word))
		return -1;
	snprintf(what, sizeof(what), "%.*s setting", WORD_SHOWN(keyword));
	return choose(parser, &word, what, choices);
}

/* "N" or "N-M". Returns how many cores that is, or 0. */
static uint64_t parse_cores(const struct word *word, uint64_t *first)
{
	char text[16], *dash;
	uint64_t last;

	if (word->bytes >= sizeof(text))
		return 0;
	snprintf(text, sizeof(text), "%.*s", (int)word->bytes, word->text);
	if ((dash = strchr(text, '-')))
		*dash = '\0';
	if (!parse_count(text, 0, CPU_SETSIZE - 1, first) ||
	    !parse_count(dash ? dash + 1 : text, *first, CPU_SETSIZE - 1, &last))
		return 0;
	return last - *first + 1;
}

static const char *read_cpus(struct parser *parser, const struct syntax *syntax,
			     const struct word *keyword)
{
	char list[RULES_QUEUES_MAX * 16 + 1];
	uint64_t total = 0, first;
	size_t bytes = 0;
	struct word word;

	do {
		uint64_t count;

		if (!read_word(parser, syntax, keyword, "a list of cores", &word))
			return NULL;
		if (!(count = parse_cores(&word, &first))) {
			parse_error(parser, &word.location, "write the list like 2,4-7",
				    "'%.*s' is not a core or a range of cores", WORD_SHOWN(&word));
			return NULL;
		}
		if ((total += count) > RULES_QUEUES_MAX) {
			parse_error(parser, &word.location, NULL, "more than the limit of %d cores",
				    RULES_QUEUES_MAX);
			return NULL;
		}
		bytes += (size_t)snprintf(list + bytes, sizeof(list) - bytes, ",%.*s",
					  (int)word.bytes, word.text);
	} while (isdigit((unsigned char)*scanner_peek(&parser->scanner, syntax).text));
	return parser_own(parser, strdup(list + 1));
}

bool read_workers(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
		  struct worker_request *workers)
{
	uint64_t queues;

	if (word_is(keyword, "cpus"))
		return (workers->cpus = read_cpus(parser, syntax, keyword));
	if (!read_count(parser, syntax, keyword, 1, RULES_QUEUES_MAX, &queues))
		return false;
	workers->queues = (unsigned)queues;
	return true;
}

bool read_end(struct parser *parser)
{
	struct word word = scanner_next(&parser->scanner, &statement_syntax);

	return word.kind == WORD_END ||
	       parse_error(parser, &word.location,
			   "give each statement its own line, and quote a path that holds blanks",
			   "unexpected '%.*s'", WORD_SHOWN(&word));
}

bool accept_keyword(struct parser *parser, const char *keyword)
{
	struct word word = scanner_peek(&parser->scanner, &statement_syntax);

	if (word_is(&word, keyword))
		scanner_next(&parser->scanner, &statement_syntax);
	return word_is(&word, keyword);
}

bool value_follows(const struct parser *parser, const char *const *options)
{
	struct word word = scanner_peek(&parser->scanner, &statement_syntax);

	return word.kind != WORD_END && choice_find(&word, options) < 0;
}

void skip_to_option(struct parser *parser, const char *const *options)
{
	while (value_follows(parser, options))
		scanner_next(&parser->scanner, &statement_syntax);
}

int read_option(struct parser *parser, const char *const *options, unsigned once, struct word *seen)
{
	while (parser_goes_on(parser)) {
		struct word word = scanner_next(&parser->scanner, &statement_syntax);
		int option;

		if (word.kind == WORD_END)
			break;
		option = choose(parser, &word, "option", options);
		if (option >= 0 && once >> option & 1 && seen[option].kind != WORD_END) {
			parse_error(parser, &word.location, "remove one", "'%s' is given twice",
				    options[option]);
		} else if (option >= 0) {
			seen[option] = word;
			return option;
		}
		skip_to_option(parser, options);
	}
	return -1;
}
