/*
 * The `set` statement, and set files. Members are later put into a filter's text in turn, so each
 * must be a single value to libpcap. Otherwise a set file could change what the filter means.
 */
#include <stdlib.h>
#include <string.h>

#include "steer/filter/lexer.h"
#include "steer/rules/parser.h"

#define SET_FORMS "write 'set NAME { MEMBER... }' or 'set NAME file PATH'"

enum { MEMBER_BYTES_MAX = 253 }; /* the longest host name */

static const struct syntax member_syntax = { ",;", "{}", true };

/* Returns the text for libpcap, or NULL. */
static const char *check_member(struct parser *parser, const struct word *word, const char *text)
{
	/* Keywords that are also values, as in `ip proto $protocols`. The backslash says so. */
	static const char *const protocols[] = { "\\tcp", "\\udp",  "\\sctp", "\\icmp", "\\igmp",
						 "\\pim", "\\vrrp", "\\ah",   "\\esp",	"\\ip",
						 "\\ip6", "\\arp",  "\\rarp" };

	if (word->bytes > MEMBER_BYTES_MAX) {
		parse_error(parser, &word->location,
			    "put blanks, commas or line ends between members",
			    "the member is longer than the limit of %d bytes", MEMBER_BYTES_MAX);
		return NULL;
	}
	if (word->kind == WORD_UNCLOSED_QUOTE || !lexer_is_one_value(text)) {
		parse_error(parser, &word->location,
			    "a member is one address, prefix, port, range, VLAN id or name",
			    "'%.*s' cannot be a member of a set", WORD_SHOWN(word));
		return NULL;
	}
	if (!is_filter_keyword(text, word->bytes))
		return text;
	for (size_t i = 0; i < ARRAY_SIZE(protocols); i++)
		if (word_is(word, protocols[i] + 1))
			return protocols[i];
	parse_error(parser, &word->location, "list only the values, and filter in the rule",
		    "'%s' is a word of the filter language, not a member", text);
	return NULL;
}

static void add_member(struct parser *parser, struct list *members, const struct word *word)
{
	struct set_member member = { .location = word->location };
	const char *text;

	/* A spreadsheet's empty cell. */
	if (word->kind == WORD_QUOTED && !word->bytes)
		return;
	if (!parser_has_room(parser, &word->location, parser->member_count++, RULES_MEMBERS_MAX,
			     "members in all sets") ||
	    !(text = parser_copy(parser, word)) ||
	    !(member.text = check_member(parser, word, text)))
		return;
	parser_append(parser, members, &member, sizeof(member));
}

static bool closing_brace_follows(struct scanner scanner)
{
	struct word word;

	while (scanner_next_in_file(&scanner, &member_syntax, &word))
		if (word.kind == WORD_MARK)
			return word_is(&word, "}");
	return false;
}

static bool statement_follows(struct scanner scanner)
{
	struct word first;

	if (!scanner_next_line(&scanner))
		return false;
	first = scanner_peek(&scanner, &rule_head_syntax);
	return word_starts_statement(&first);
}

/* A set that is never closed ends before the next statement, so that the rest is still checked. */
static void read_inline_members(struct parser *parser, const struct word *brace,
				struct list *members)
{
	bool closed = closing_brace_follows(parser->scanner);

	if (!closed)
		parse_error(parser, &brace->location, "add '}' after the last member",
			    "this '{' is never closed");
	while (parser_goes_on(parser)) {
		struct word word = scanner_next(&parser->scanner, &member_syntax);

		if (word.kind == WORD_MARK && word_is(&word, "}")) {
			read_end(parser);
			return;
		}
		if (word.kind != WORD_END)
			add_member(parser, members, &word);
		else if ((!closed && statement_follows(parser->scanner)) ||
			 !scanner_next_line(&parser->scanner))
			return;
	}
}

static void read_file_members(struct parser *parser, const struct word *keyword,
			      struct list *members, const char **path)
{
	struct location *read_from = parser_own(parser, malloc(sizeof(*read_from)));
	struct location whole = { .read_from = read_from };
	struct scanner scanner;
	struct word word;

	if (!read_from ||
	    !(*path = whole.file = path_resolve(parser, read_path(parser, keyword, read_from))) ||
	    !read_end(parser) || !parser_open(parser, &whole, &scanner))
		return;
	while (parser_goes_on(parser) && scanner_next_in_file(&scanner, &member_syntax, &word))
		add_member(parser, members, &word);
}

/* The opening brace may stand on the next line. */
static struct word read_opening(struct parser *parser)
{
	struct word word = scanner_next(&parser->scanner, &statement_syntax), brace;
	struct scanner ahead = parser->scanner;

	if (word.kind != WORD_END || !scanner_next_line(&ahead))
		return word;
	brace = scanner_next(&ahead, &statement_syntax);
	if (!word_is(&brace, "{"))
		return word;
	parser->scanner = ahead;
	return brace;
}

static struct symbol *declare_set(struct parser *parser, const struct word *keyword)
{
	struct location location;
	const char *name = read_name(parser, &statement_syntax, keyword, &location);
	const struct symbol *earlier;

	if (!name)
		return NULL;
	if (name[lexer_set_name_bytes(name)])
		parse_error(parser, &location,
			    "use letters, digits and '_', with '-' only between them",
			    "a filter could not name the set '%s'", name);
	else if ((earlier = symbol_find(&parser->set_names, name, strlen(name))))
		parse_error(parser, &location, "rename one, or merge their members",
			    "set '%s' is already declared on line %u", name,
			    earlier->location.line);
	else if (parser_has_room(parser, &location, parser->sets.count, RULES_SETS_MAX, "sets"))
		return symbol_add(parser, &parser->set_names, name, &location);
	return NULL;
}

void parse_set(struct parser *parser, const struct word *keyword)
{
	unsigned errors = parser->diagnostics->errors;
	struct symbol *symbol = declare_set(parser, keyword);
	struct word opening = read_opening(parser);
	struct list members = { 0 };
	const char *path = NULL;
	struct set set;

	if (word_is(&opening, "{"))
		read_inline_members(parser, &opening, &members);
	else if (word_is(&opening, "file"))
		read_file_members(parser, &opening, &members, &path);
	else if (symbol)
		parse_error(parser, &opening.location, SET_FORMS, "expected '{' or 'file'");
	if ((members.items && !parser_own(parser, members.items)) || !symbol)
		return;
	/* With the good members, the filters that use the set can still be checked. */
	if (!members.count && errors != parser->diagnostics->errors)
		return;
	if (!members.count)
		diagnose(parser->diagnostics, SEVERITY_WARNING, &symbol->location,
			 "a test against it matches nothing, and under 'not' everything",
			 "set '%s' is empty", symbol->name);
	set = (struct set){ symbol->location, symbol->name, path, members.items, members.count };
	if (parser_append(parser, &parser->sets, &set, sizeof(set)))
		symbol->index = parser->sets.count - 1;
}
