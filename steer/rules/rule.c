/*
 * The rules themselves: `capture`, `take`, `count`, `ignore`, `drop` and `trigger`. Each is written
 * ACTION [NAME] [OPTION...]: FILTER.
 */
#include "steer/rules/parser.h"

#define RULE_FORM "a rule is written like 'capture web stop: tcp port 443'"

enum { STOP, QUEUES, CPUS };
static const char *const options[] = { "stop", "queues", "cpus", NULL };

static bool has_output(const struct rule *rule)
{
	return rule->action == RULE_CAPTURE || rule->action == RULE_TAKE;
}

static bool read_rule_option(struct parser *parser, const struct word *keyword,
			     const struct word *word, struct rule *rule, unsigned *seen)
{
	int option = choice_find(word, options);

	if (option < 0 && is_filter_keyword(word->text, word->bytes))
		return parse_error(parser, &word->location, RULE_FORM,
				   "expected ':' before the filter");
	if (!rule->name && option != STOP)
		return parse_error(parser, &word->location,
				   "to count packets and end the search, use 'count NAME stop:'",
				   "'%.*s' takes no name or option before its ':'",
				   WORD_SHOWN(keyword));
	if (option < 0)
		return choose(parser, word, "option", options) >= 0;
	if (*seen >> option & 1)
		return parse_error(parser, &word->location, "remove one", "'%s' is given twice",
				   options[option]);
	*seen |= 1U << option;
	if (option == STOP)
		return rule->stop = true;
	if (!has_output(rule))
		return parse_error(parser, &word->location,
				   "only 'capture' and 'take' have queues of their own",
				   "'%s' does not apply to '%.*s'", options[option],
				   WORD_SHOWN(keyword));
	return read_workers(parser, &rule_head_syntax, word, &rule->workers);
}

/* Up to and including the colon. */
static bool read_head(struct parser *parser, const struct word *keyword, struct rule *rule)
{
	struct location name_location;
	unsigned seen = 0;

	rule->stop = rule->action == RULE_IGNORE || rule->action == RULE_DROP;
	if (!rule->stop &&
	    !(rule->name = read_name(parser, &rule_head_syntax, keyword, &name_location)))
		return false;
	for (;;) {
		struct word word = scanner_next(&parser->scanner, &rule_head_syntax);

		if (word.kind == WORD_MARK)
			return true;
		if (word.kind == WORD_END || word_is(&word, "any"))
			return parse_error(parser, &word.location, RULE_FORM,
					   "expected ':' before the filter");
		if (!read_rule_option(parser, keyword, &word, rule, &seen))
			return false;
	}
}

void parse_rule(struct parser *parser, const struct word *keyword, enum rule_action action)
{
	struct rule rule = { .location = keyword->location, .action = action };

	if (!read_head(parser, keyword, &rule) || !read_filter(parser, &rule)) {
		parser->lost_rule = true;
		return;
	}
	if (rule.workers.queues || rule.workers.cpus) {
		if (!parser_has_room(parser, &rule.location, parser->group_count, RULE_GROUPS_MAX,
				     "rules with queues of their own"))
			return;
		parser->group_count++;
	}
	if (parser_has_room(parser, &rule.location, parser->rules.count, RULES_MAX, "rules"))
		parser_append(parser, &parser->rules, &rule, sizeof(rule));
}
