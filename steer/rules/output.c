/*
 * The `output` statement: `output NAME [KIND TARGET...] [OPTION...]`, with the words after NAME in
 * any order.
 *
 * The options are defined here. The kinds are not: the caller of rules_from_file() describes them,
 * so that a new kind needs no change to the parser.
 */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/flow/collector.h"
#include "base/net/packet.h"
#include "base/spelling.h"
#include "steer/rules/parser.h"

/* In the order of the bits of enum output_option. */
static const char *const option_words[] = { "rotate",	"keep",	     "format",	 "snaplen",
					    "compress", "per-queue", "on-close", "index",
					    "stripe",	"group",     "cutoff",	 "before",
					    "after",	"memory" };

#define TRIGGER_TIME_MAX_NS (NS_PER_S * 7 * 86400)
#define TRIGGER_MEMORY_DEFAULT (256 * MIB)
#define TRIGGER_MEMORY_MIN MIB
#define TRIGGER_MEMORY_MAX (MIB * MIB * 64)

enum { KEYWORDS_MAX = 32 }; /* read_option() takes a mask with a bit for each */

/* The words that may follow NAME. Each is an option or names a kind. */
struct output_keywords {
	const char *words[KEYWORDS_MAX + 1];
	unsigned option[KEYWORDS_MAX]; /* 0 if the word names a kind */
	unsigned kind[KEYWORDS_MAX];
	unsigned count, repeatable;
	struct word seen[KEYWORDS_MAX];
};

struct targets {
	const char *names[FEED_TARGETS_MAX];
	unsigned count;
};

static void add_keyword(struct output_keywords *keywords, const char *word, unsigned option,
			unsigned kind)
{
	unsigned i = keywords->count;

	if (!word || i == KEYWORDS_MAX)
		return;
	keywords->words[i] = word;
	keywords->option[i] = option;
	keywords->kind[i] = kind;
	if (option & (OUTPUT_ROTATE | OUTPUT_KEEP))
		keywords->repeatable |= 1U << i;
	keywords->count++;
}

/* Messages list the words in this order: each kind, then the options that it is first to take. */
static void list_keywords(struct output_keywords *keywords,
			  const struct output_syntax *const *kinds)
{
	unsigned listed = 0;

	for (unsigned kind = 0; kinds[kind]; kind++) {
		add_keyword(keywords, kinds[kind]->word, 0, kind);
		for (unsigned bit = 0; bit < ARRAY_SIZE(option_words); bit++)
			if (kinds[kind]->options & ~listed & 1U << bit)
				add_keyword(keywords, option_words[bit], 1U << bit, kind);
		listed |= kinds[kind]->options;
	}
}

static bool read_either(struct parser *parser, const struct word *keyword, const char *no,
			const char *yes, bool *value)
{
	int choice = read_choice(parser, keyword, (const char *[]){ no, yes, NULL });

	*value = choice == 1;
	return choice >= 0;
}

static bool read_snaplen(struct parser *parser, const struct word *keyword,
			 struct output_statement *output)
{
	uint64_t bytes;

	if (accept_keyword(parser, "headers"))
		return output->headers_only = true;
	if (!read_count(parser, &statement_syntax, keyword, 0, SNAPLEN_MAX, &bytes))
		return false;
	output->snaplen = (uint32_t)bytes;
	return true;
}

static bool read_cutoff(struct parser *parser, const struct word *keyword,
			struct output_statement *output)
{
	uint64_t bytes = 0;

	if (!read_size(parser, keyword, &bytes))
		return false;
	if (bytes > CUTOFF_MAX_BYTES)
		return parse_error(parser, &keyword->location, CUTOFF_MAX_ADVICE,
				   "the cut-off is too large");
	output->cutoff_bytes = (uint32_t)bytes;
	return true;
}

static bool read_window_side(struct parser *parser, const struct word *keyword, uint64_t *ns)
{
	if (accept_keyword(parser, "0") || accept_keyword(parser, "0s") ||
	    accept_keyword(parser, "0ms"))
		return true;
	return read_time(parser, keyword, ns) &&
	       (*ns <= TRIGGER_TIME_MAX_NS ||
		parse_error(parser, &keyword->location, "give at most 7d", "'%.*s' is too long",
			    WORD_SHOWN(keyword)));
}

static bool read_memory(struct parser *parser, const struct word *keyword, uint64_t *bytes)
{
	if (!read_size(parser, keyword, bytes))
		return false;
	if (*bytes >= TRIGGER_MEMORY_MIN && *bytes <= TRIGGER_MEMORY_MAX)
		return true;
	*bytes = 0;
	return parse_error(parser, &keyword->location, "give from 1MiB to 64TiB",
			   "'memory' is out of range");
}

static bool read_stripes(struct parser *parser, const struct word *keyword,
			 const char *const *words, struct stripes *stripes)
{
	do {
		struct location location;
		const char *directory = path_resolve(parser, read_path(parser, keyword, &location));

		if (!directory)
			return false;
		for (unsigned i = 0; i < stripes->count; i++)
			if (!strcmp(stripes->directories[i], directory))
				return parse_error(parser, &location, "name each directory once",
						   "%s is already a stripe of this output",
						   directory);
		if (stripes->count == STRIPES_MAX)
			return parse_error(parser, &location, NULL,
					   "an output has at most %d stripes", STRIPES_MAX);
		stripes->directories[stripes->count++] = directory;
	} while (value_follows(parser, words));
	return true;
}

static const char *read_collector(struct parser *parser, const struct word *keyword)
{
	const char *text;
	struct error err;
	struct word word;

	if (!read_word(parser, &statement_syntax, keyword, "HOST:PORT", &word) ||
	    !(text = parser_copy(parser, &word)))
		return NULL;
	if (!collector_check(text, &err))
		return text;
	parse_error(parser, &word.location, err.remedy, "%s", err.what);
	return NULL;
}

static const char *read_target(struct parser *parser, const struct word *keyword,
			       enum output_target_type target)
{
	struct location location;
	struct word word;

	switch (target) {
	case OUTPUT_TARGET_PATH:
		return path_resolve(parser, read_path(parser, keyword, &location));
	case OUTPUT_TARGET_INTERFACE:
		return read_interface_name(parser, keyword);
	case OUTPUT_TARGET_COLLECTOR:
		return read_collector(parser, keyword);
	case OUTPUT_TARGET_WORD:
		return read_word(parser, &statement_syntax, keyword, "a target", &word)
			       ? parser_copy(parser, &word)
			       : NULL;
	default:
		return "";
	}
}

/* A misspelled option must be reported, and not become a FIFO. */
static bool target_follows(const struct parser *parser, const struct output_keywords *keywords)
{
	struct word word = scanner_peek(&parser->scanner, &statement_syntax);
	struct spelling spelling = { .typed = word.text, .typed_bytes = word.bytes };

	if (!value_follows(parser, keywords->words))
		return false;
	if (word.kind != WORD_PLAIN || strcspn(word.text, "/.0123456789") < word.bytes)
		return true;
	for (unsigned i = 0; i < keywords->count; i++)
		if (keywords->option[i])
			spelling_offer(&spelling, keywords->words[i]);
	return !spelling.nearest;
}

static bool read_targets(struct parser *parser, const struct output_keywords *keywords, int index,
			 struct targets *targets)
{
	enum output_target_type type = parser->result.output_kinds[keywords->kind[index]]->target;

	targets->count = 0;
	if (type == OUTPUT_TARGET_NONE)
		return true;
	do {
		struct word word = scanner_peek(&parser->scanner, &statement_syntax);
		const char *target = read_target(parser, &keywords->seen[index], type);

		if (!target)
			return false;
		for (unsigned i = 0; i < targets->count; i++)
			if (!strcmp(targets->names[i], target))
				return parse_error(parser, &word.location, "name each target once",
						   "%s is already a target of this output", target);
		if (targets->count == FEED_TARGETS_MAX)
			return parse_error(parser, &word.location, NULL,
					   "an output has at most %d targets", FEED_TARGETS_MAX);
		targets->names[targets->count++] = target;
	} while ((type == OUTPUT_TARGET_PATH || type == OUTPUT_TARGET_INTERFACE) &&
		 target_follows(parser, keywords));
	return true;
}

/* Reads what follows the keyword of this index. */
static bool read_value(struct parser *parser, const struct output_keywords *keywords, int index,
		       struct output_statement *output, struct targets *targets)
{
	const struct word *keyword = &keywords->seen[index];
	uint64_t *const rotate[] = { &output->rotate_bytes, &output->rotate_ns, NULL };
	struct location location;
	struct word word;

	switch (keywords->option[index]) {
	case OUTPUT_ROTATE:
		return read_amounts(parser, keyword, rotate);
	case OUTPUT_KEEP:
		return read_keep(parser, keyword, &output->keep);
	case OUTPUT_FORMAT:
		return read_either(parser, keyword, "pcap", "pcapng", &output->pcapng);
	case OUTPUT_SNAPLEN:
		return read_snaplen(parser, keyword, output);
	case OUTPUT_CUTOFF:
		return read_cutoff(parser, keyword, output);
	case OUTPUT_BEFORE:
		return read_window_side(parser, keyword, &output->before_ns);
	case OUTPUT_AFTER:
		return read_window_side(parser, keyword, &output->after_ns);
	case OUTPUT_MEMORY:
		return read_memory(parser, keyword, &output->memory_bytes);
	case OUTPUT_COMPRESS:
		output->compress = true; /* `compress` alone means zstd */
		return !value_follows(parser, keywords->words) ||
		       read_either(parser, keyword, "none", "zstd", &output->compress);
	case OUTPUT_PER_QUEUE:
		return output->per_queue = true;
	case OUTPUT_INDEX:
		return output->index = true;
	case OUTPUT_STRIPE:
		return read_stripes(parser, keyword, keywords->words, &output->stripes);
	case OUTPUT_ON_CLOSE:
		output->on_close = read_path(parser, keyword, &location);
		if (output->on_close && strchr(output->on_close, '/'))
			output->on_close = path_resolve(parser, output->on_close);
		return output->on_close;
	case OUTPUT_GROUP:
		return read_word(parser, &statement_syntax, keyword, "the name of a group",
				 &word) &&
		       (output->group = parser_copy(parser, &word));
	default:
		output->kind = keywords->kind[index];
		return read_targets(parser, keywords, index, targets);
	}
}

/* `before` or `after` makes a trigger output, which has one memory and one writer. */
static void settle_trigger(struct parser *parser, struct output_statement *output,
			   const struct output_keywords *keywords)
{
	unsigned given = 0;
	bool is_trigger;

	for (unsigned i = 0; i < keywords->count; i++)
		given |= keywords->seen[i].kind != WORD_END ? keywords->option[i] : 0;
	is_trigger = given & (OUTPUT_BEFORE | OUTPUT_AFTER);
	for (unsigned i = 0; !output->kind && i < keywords->count; i++) {
		const struct location *location = &keywords->seen[i].location;
		unsigned option = keywords->option[i] & given;

		if (is_trigger && option & (OUTPUT_PER_QUEUE | OUTPUT_STRIPE))
			parse_error(parser, location, "remove it: a window is written as one file",
				    "'%s' does not apply to a trigger output", keywords->words[i]);
		if (!is_trigger && option == OUTPUT_MEMORY)
			parse_error(parser, location, "add a window, such as 'before 10s after 2s'",
				    "'memory' applies only to a trigger output");
	}
	if (is_trigger && !output->memory_bytes)
		output->memory_bytes = TRIGGER_MEMORY_DEFAULT;
}

static void check_options(struct parser *parser, const struct output_statement *output,
			  const struct output_keywords *keywords)
{
	const struct output_syntax *kind = parser->result.output_kinds[output->kind];
	const struct location *keep = NULL;

	for (unsigned i = 0; i < keywords->count; i++) {
		unsigned option = keywords->option[i];
		bool applies = option ? kind->options & option : keywords->kind[i] == output->kind;

		if (option == OUTPUT_KEEP)
			keep = &keywords->seen[i].location;
		if (keywords->seen[i].kind != WORD_END && !applies)
			parse_error(parser, &keywords->seen[i].location,
				    "remove it, or add a second output with a rule of its own",
				    "'%s' does not apply to an output to %s", keywords->words[i],
				    kind->noun);
	}
	if (output->keep.files && output->keep.files < output->stripes.count)
		parse_error(parser, keep, "keep more files",
			    "'keep' has no room for one file in each of %u stripes",
			    output->stripes.count);
	if (output->keep.bytes &&
	    output->keep.bytes / MAX(output->stripes.count, 1) < output->rotate_bytes)
		diagnose(parser->diagnostics, SEVERITY_WARNING, keep, "keep more, or rotate sooner",
			 "'keep' has no room for one whole file");
}

static bool declare(struct parser *parser, struct output_statement output,
		    const struct targets *targets)
{
	output.shares = targets->count;
	do {
		char name[RULES_NAME_BYTES_MAX + sizeof("@4294967295")];

		snprintf(name, sizeof(name), "%s@%u", output.name, output.share + 1);
		output.target = targets->names[output.share];
		if ((output.shares > 1 &&
		     !(output.share_name = parser_own(parser, strdup(name)))) ||
		    !parser_has_room(parser, &output.location, parser->declared_outputs.count,
				     RULES_OUTPUTS_MAX, "outputs") ||
		    !parser_append(parser, &parser->declared_outputs, &output, sizeof(output)))
			return false;
	} while (++output.share < output.shares);
	return true;
}

void parse_output(struct parser *parser, const struct word *keyword)
{
	struct output_statement output = { 0 };
	struct output_keywords keywords = { 0 };
	size_t first = parser->declared_outputs.count;
	struct targets targets = { 0 };
	struct symbol *symbol;
	int index;

	list_keywords(&keywords, parser->result.output_kinds);
	output.name = read_name(parser, &statement_syntax, keyword, &output.location);
	while ((index = read_option(parser, keywords.words, ~keywords.repeatable, keywords.seen)) >=
	       0)
		if (!read_value(parser, &keywords, index, &output, &targets))
			skip_to_option(parser, keywords.words);
	check_options(parser, &output, &keywords);
	settle_trigger(parser, &output, &keywords);
	if (!output.name || (parser->result.output_kinds[output.kind]->target && !targets.count))
		return;
	if ((symbol = symbol_find(&parser->rule_names, output.name, strlen(output.name)))) {
		parse_error(parser, &output.location, "put all its options on one line",
			    "output '%s' is already declared on line %u", output.name,
			    symbol->location.line);
		return;
	}
	if (declare(parser, output, &targets) &&
	    (symbol = symbol_add(parser, &parser->rule_names, output.name, &output.location)))
		symbol->index = first;
}
