/*
 * Builds rules from the command line, so that a plain capture runs the same code as a rules file.
 */
#include <string.h>

#include "steer/rules/parser.h"

struct rules *rules_from_filter(const char *filter, const char *output_name,
				struct diagnostics *diagnostics)
{
	struct parser *parser = parser_new("command line", diagnostics);
	struct output_statement output = { 0 };
	struct rule rule = { .action = RULE_CAPTURE };

	if (!parser)
		return NULL;
	parser->result.from_flags = true;
	rule.location = rule.filter_location = output.location = parser->scanner.location;
	if ((rule.filter = parser_own(parser, strdup(filter))) &&
	    (rule.name = output.name = parser_own(parser, strdup(output_name))) &&
	    parser_append(parser, &parser->outputs, &output, sizeof(output)))
		parser_append(parser, &parser->rules, &rule, sizeof(rule));
	return parser_finish(parser);
}

bool keep_parse(struct keep_limits *keep, const char *flag, const char *text,
		struct diagnostics *diagnostics)
{
	struct parser *parser = parser_new(flag, diagnostics);
	struct word keyword = { .kind = WORD_PLAIN, .text = flag, .bytes = strlen(flag) };
	bool read;

	if (!parser)
		return false;
	parser->scanner.at = text;
	parser->scanner.end = text + strlen(text) + 1;
	keyword.location = parser->scanner.location;
	read = read_keep(parser, &keyword, keep) && read_end(parser);
	rules_free(&parser->result);
	return read;
}
