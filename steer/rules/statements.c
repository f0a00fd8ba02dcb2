/*
 * Reads a rules file. The first word of each statement picks the function that parses it. The table
 * of statements, and the checks on a file as a whole, are here.
 */
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text_file.h"
#include "steer/rules/parser.h"

enum { FORMAT_VERSION = 1 };

/* The rules come first, in the order of their actions. */
enum { INTERFACE = RULE_TRIGGER + 1, DIRECTORY, METRICS, JOIN, SET, OUTPUT, VERSION, DEDUP };
static const char *const statements[] = { "capture", "take",	  "count",     "ignore",  "drop",
					  "trigger", "interface", "directory", "metrics", "join",
					  "set",     "output",	  "version",   "dedup",	  NULL };

const char *rule_action_name(enum rule_action action)
{
	return statements[action];
}

bool word_starts_statement(const struct word *word)
{
	return word->kind == WORD_PLAIN && choice_find(word, statements) >= 0;
}

static bool check_line_lengths(struct parser *parser, struct scanner scanner)
{
	do {
		if (strlen(scanner.at) > RULES_LINE_MIB_MAX * MIB)
			return parse_error(parser, &scanner.location, "break it into several lines",
					   "the line is longer than the limit of %d MiB",
					   RULES_LINE_MIB_MAX);
	} while (scanner_next_line(&scanner));
	return true;
}

/* Reports each word with bytes that are not a character. Comments may be in any encoding. */
static bool check_encoding(struct parser *parser, struct scanner scanner)
{
	unsigned errors = parser->diagnostics->errors;
	const size_t bytes = strlen(TEXT_INVALID_UTF8);
	struct word word;

	if (!memmem(scanner.at, (size_t)(scanner.end - scanner.at), TEXT_INVALID_UTF8, bytes))
		return true;
	while (parser_goes_on(parser) && scanner_next_in_file(&scanner, &statement_syntax, &word)) {
		const char *invalid = memmem(word.text, word.bytes, TEXT_INVALID_UTF8, bytes);

		if (!invalid)
			continue;
		word.location = word_location(&word, (size_t)(invalid - word.text));
		parse_error(parser, &word.location, TEXT_INVALID_REMEDY, TEXT_INVALID_CAUSE);
	}
	return errors == parser->diagnostics->errors;
}

/* A pipe has no directory of its own, so its paths are relative to the current one. */
static bool find_base_directory(struct parser *parser, const struct location *whole, bool piped)
{
	char *path = parser_own(parser, strdup(piped ? "." : whole->file));
	char *current = *whole->file == '/' && !piped ? strdup("/") : getcwd(NULL, 0);

	if (!current)
		return parse_error(parser, whole, "give the file's full path",
				   "cannot find the current directory: %m");
	parser->base_directory = parser_own(parser, current);
	return path && parser->base_directory &&
	       (parser->base_directory = path_resolve(parser, dirname(path)));
}

/* A set file that fails as a whole is reported at the statement that names it. */
static bool report_unreadable(struct parser *parser, struct location whole, unsigned bad_line,
			      const struct error *err)
{
	char text[ERROR_TEXT_MAX];

	whole.line = bad_line;
	whole.column = bad_line ? 1 : 0;
	if (bad_line || !whole.read_from)
		return parse_error(parser, &whole, err->remedy, "%s", error_text(err, text));
	return parse_error(parser, whole.read_from,
			   err->code == ENOENT
				   ? "a relative path starts at the rules file's directory"
				   : err->remedy,
			   "%s: %s", whole.file, error_text(err, text));
}

bool parser_open(struct parser *parser, const struct location *whole, struct scanner *scanner)
{
	struct text_file file;
	struct error err;

	if (text_file_read(&file, whole->file, RULES_FILE_MIB_MAX, &err))
		return report_unreadable(parser, *whole, file.bad_line, &err);
	if (!parser_own(parser, file.lines))
		return false;
	*scanner = (struct scanner){ file.lines, file.lines + file.bytes, *whole };
	scanner->location.line = scanner->location.column = 1;
	scanner->location.line_text = file.lines;
	parser->bytes_read += file.bytes;
	if (!whole->read_from && !find_base_directory(parser, whole, file.piped))
		return false;
	if (parser->bytes_read <= RULES_TOTAL_MIB_MAX * MIB)
		return check_line_lengths(parser, *scanner) && check_encoding(parser, *scanner);
	parser->stopped = true;
	return parse_error(parser, whole, NULL,
			   "more than the limit of %d MiB in the rules and their set files",
			   RULES_TOTAL_MIB_MAX);
}

static bool read_only_path(struct parser *parser, const struct word *keyword, const char **path)
{
	struct location location;

	if (*path)
		return parse_error(parser, &keyword->location, "remove one",
				   "'%.*s' is given twice", WORD_SHOWN(keyword));
	return (*path = path_resolve(parser, read_path(parser, keyword, &location)));
}

static void parse_directory(struct parser *parser, const struct word *keyword)
{
	struct word option;

	if (!read_only_path(parser, keyword, &parser->result.directory))
		return;
	option = scanner_peek(&parser->scanner, &statement_syntax);
	if (!accept_keyword(parser, "free") || read_floor(parser, &option, &parser->result))
		read_end(parser);
}

static void parse_metrics(struct parser *parser, const struct word *keyword)
{
	if (!read_only_path(parser, keyword, &parser->result.metrics_path))
		return;
	parser->result.metrics_show_filters = accept_keyword(parser, "filters");
	read_end(parser);
}

static void parse_dedup(struct parser *parser, const struct word *keyword)
{
	if (parser->result.dedup_ns)
		parse_error(parser, &keyword->location, "remove one", "'dedup' is given twice");
	else if (read_time(parser, keyword, &parser->result.dedup_ns))
		read_end(parser);
}

/* Stops at a later version, whose statements would only cause misleading errors. */
static void parse_version(struct parser *parser, const struct word *keyword)
{
	uint64_t version;

	if (!read_count(parser, &statement_syntax, keyword, 1, UINT16_MAX, &version))
		return;
	if (version > FORMAT_VERSION) {
		parser->stopped = true;
		parse_error(
			parser, &keyword->location, "upgrade rcap",
			"the file is in version %u of the format, and this rcap reads version %d",
			(unsigned)version, FORMAT_VERSION);
		return;
	}
	read_end(parser);
}

static void report_unknown(struct parser *parser, const struct word *keyword)
{
	parser->lost_rule = true;
	if (is_filter_keyword(keyword->text, keyword->bytes) || strchr("($!", *keyword->text))
		parse_error(parser, &keyword->location,
			    "end the line before with '\\', or start this one with 'capture NAME:'",
			    "a filter cannot start a statement");
	else
		choose(parser, keyword, "statement", statements);
}

static void parse_statement(struct parser *parser, const struct word *keyword)
{
	static void (*const parsers[])(struct parser *, const struct word *) = {
		[INTERFACE] = parse_interface,
		[DIRECTORY] = parse_directory,
		[METRICS] = parse_metrics,
		[JOIN] = parse_join,
		[SET] = parse_set,
		[OUTPUT] = parse_output,
		[VERSION] = parse_version,
		[DEDUP] = parse_dedup,
	};
	int statement = choice_find(keyword, statements);

	if (statement < 0)
		report_unknown(parser, keyword);
	else if (statement <= RULE_TRIGGER)
		parse_rule(parser, keyword, (enum rule_action)statement);
	else
		parsers[statement](parser, keyword);
}

static void parse_statements(struct parser *parser)
{
	static const struct syntax any_words = { "", "", false };

	do {
		struct word word = scanner_next(&parser->scanner, &rule_head_syntax);

		if (word.kind != WORD_END)
			parse_statement(parser, &word);
		/* Skips what an error has left unread, continuation lines included. */
		while (word.kind != WORD_END && parser_goes_on(parser))
			word = scanner_next(&parser->scanner, &any_words);
	} while (parser_goes_on(parser) && scanner_next_line(&parser->scanner));
}

struct rules *rules_from_file(const char *path, const struct output_syntax *const *output_kinds,
			      struct diagnostics *diagnostics)
{
	struct parser *parser = parser_new(path, diagnostics);
	struct location whole;

	if (!parser)
		return NULL;
	parser->result.output_kinds = output_kinds;
	whole = parser->scanner.location;
	if (parser_open(parser, &whole, &parser->scanner))
		parse_statements(parser);
	else
		parser->stopped = true;
	if (parser_goes_on(parser))
		parser_resolve(parser);
	return parser_finish(parser);
}
