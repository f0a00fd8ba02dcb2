/*
 * The parser's second pass, for what can be judged only when the whole file is read: it ties each
 * rule to its output and its sets, and reports conflicts and declarations that no rule uses.
 */
#include <stdio.h>
#include <string.h>

#include "base/spelling.h"
#include "steer/filter/lexer.h"
#include "steer/rules/parser.h"

static void report_unknown_set(struct parser *parser, const struct rule *rule, const char *dollar)
{
	struct location location =
		rules_filter_location(&parser->result, rule, (size_t)(dollar - rule->filter));
	struct word name = { .text = dollar + 1, .bytes = lexer_set_name_bytes(dollar + 1) };
	struct spelling spelling = { .typed = name.text, .typed_bytes = name.bytes };
	const struct set *sets = parser->sets.items;

	if (!name.bytes) {
		parse_error(parser, &location, "write it like $servers",
			    "'$' needs the name of a set");
		return;
	}
	for (size_t i = 0; i < parser->sets.count; i++)
		spelling_offer(&spelling, sets[i].name);
	if (spelling.nearest)
		symbol_find(&parser->set_names, spelling.nearest, strlen(spelling.nearest))->used =
			true;
	parse_error(parser, &location,
		    spelling_advice(&spelling,
				    "declare it with 'set NAME { ... }' or 'set NAME file PATH'"),
		    "there is no set '%.*s'", WORD_SHOWN(&name));
}

/* False if the filter names a set that is unknown, or whose declaration was already reported. */
static bool resolve_sets(struct parser *parser, const struct rule *rule)
{
	bool found = true;

	for (const char *at = rule->filter; parser_goes_on(parser) && (at = strchr(at, '$'));
	     at++) {
		struct symbol *set =
			symbol_find(&parser->set_names, at + 1, lexer_set_name_bytes(at + 1));

		if (set)
			set->used = true;
		else
			report_unknown_set(parser, rule, at);
		found = found && set && set->index != SYMBOL_NO_INDEX;
	}
	return found;
}

/* An output that no statement declares has the default kind and no options. */
static bool add_output(struct parser *parser, struct symbol *symbol)
{
	const struct output_statement *declared = parser->declared_outputs.items;
	const struct output_statement plain = { .location = symbol->location,
						.name = symbol->name };
	const struct output_statement *output =
		symbol->index == SYMBOL_NO_INDEX ? &plain : &declared[symbol->index];

	symbol->output = (unsigned)parser->outputs.count;
	for (unsigned i = 0; i < MAX(output->shares, 1); i++)
		if (!parser_has_room(parser, &output->location, parser->outputs.count,
				     RULES_OUTPUTS_MAX, "outputs") ||
		    !parser_append(parser, &parser->outputs, &output[i], sizeof(*output)))
			return false;
	return true;
}

static bool is_trigger_output(const struct parser *parser, const struct symbol *symbol)
{
	const struct output_statement *declared = parser->declared_outputs.items;

	return symbol && symbol->index != SYMBOL_NO_INDEX && declared[symbol->index].memory_bytes;
}

static bool resolve_name(struct parser *parser, struct rule *rule)
{
	struct symbol *symbol = symbol_find(&parser->rule_names, rule->name, strlen(rule->name));
	bool counts = rule->action == RULE_COUNT;

	if (rule->action == RULE_TRIGGER && !is_trigger_output(parser, symbol)) {
		parser->lost_rule = true;
		return parse_error(parser, &rule->location,
				   "declare it like 'output NAME before 10s after 2s'",
				   "there is no trigger output '%s'", rule->name);
	}
	if (!symbol) {
		if (!(symbol =
			      symbol_add(parser, &parser->rule_names, rule->name, &rule->location)))
			return false;
		symbol->is_counter = counts;
	}
	if (symbol->is_counter != counts) {
		parser->lost_rule = true;
		return parse_error(parser, &rule->location, "give the counter a name of its own",
				   "'%s' is already %s, on line %u", rule->name,
				   counts ? "an output" : "a counter", symbol->location.line);
	}
	if (!counts && !symbol->used && !add_output(parser, symbol))
		return false;
	symbol->used = true;
	symbol->is_captured |= rule->action <= RULE_TAKE;
	rule->output = symbol->output;
	return true;
}

/* Only a warning, since the command line may name another interface. */
static void warn_of_kernel_path(struct parser *parser, const struct rule *rule)
{
	const struct interface_statement *interfaces = parser->interfaces.items;

	for (size_t i = 0; i < parser->interfaces.count; i++)
		if (interfaces[i].backend && !strcmp(interfaces[i].backend, "kernel"))
			diagnose(parser->diagnostics, SEVERITY_WARNING, &rule->location,
				 "use 'capture' or 'ignore', or another back end",
				 "this rule needs an adapter, but line %u forces the kernel path",
				 interfaces[i].location.line);
}

static void resolve_rules(struct parser *parser)
{
	struct rule *rules = parser->rules.items;
	unsigned groups = 0;
	size_t kept = 0;

	for (size_t i = 0; i < parser->rules.count && parser_goes_on(parser); i++) {
		struct rule rule = rules[i];
		bool named = !rule.name || resolve_name(parser, &rule);

		if (!resolve_sets(parser, &rule) || !named)
			continue;
		if (rule.action == RULE_TAKE || rule.action == RULE_DROP)
			warn_of_kernel_path(parser, &rule);
		if (rule.workers.queues || rule.workers.cpus)
			rule.group = ++groups;
		rules[kept++] = rule;
	}
	parser->rules.count = kept;
}

static void check_no_loop(struct parser *parser, const struct output_statement *output)
{
	const struct interface_statement *interfaces = parser->interfaces.items;

	if (!strcmp(output->target, "any")) {
		parse_error(parser, &output->location, "name one interface",
			    "cannot send to 'any'");
		return;
	}
	for (size_t i = 0; i < parser->interfaces.count; i++)
		if (!interfaces[i].netns && (!strcmp(interfaces[i].name, output->target) ||
					     !strcmp(interfaces[i].name, "any")))
			parse_error(parser, &output->location,
				    "send to an interface that is not captured",
				    "packets sent to '%s' would loop: line %u captures '%s'",
				    output->target, interfaces[i].location.line,
				    interfaces[i].name);
}

static void check_path_unshared(struct parser *parser, const struct output_statement *output)
{
	const struct output_syntax *const *kinds = parser->result.output_kinds;

	for (const struct output_statement *other = parser->declared_outputs.items; other < output;
	     other++) {
		const char *noun = kinds[other->kind]->noun, *after_article = strchr(noun, ' ');

		if (kinds[other->kind]->target != OUTPUT_TARGET_PATH ||
		    strcmp(output->target, other->target) != 0)
			continue;
		parse_error(parser, &output->location, "let several rules name one output instead",
			    "output '%s' on line %u already writes to the %s %s", other->name,
			    other->location.line, after_article ? after_article + 1 : noun,
			    other->target);
		return;
	}
}

static void check_targets(struct parser *parser)
{
	const struct output_statement *outputs = parser->declared_outputs.items;

	for (size_t i = 0; i < parser->declared_outputs.count; i++) {
		enum output_target_type target =
			parser->result.output_kinds[outputs[i].kind]->target;

		if (target == OUTPUT_TARGET_INTERFACE)
			check_no_loop(parser, &outputs[i]);
		if (target == OUTPUT_TARGET_PATH)
			check_path_unshared(parser, &outputs[i]);
	}
}

/* A misspelled name in a rule makes a new output, and leaves the declared one unused. */
static void warn_of_unused_output(struct parser *parser, const struct output_statement *unused)
{
	struct spelling spelling = { .typed = unused->name, .typed_bytes = strlen(unused->name) };
	const struct output_statement *outputs = parser->outputs.items;
	char advice[3 * RULES_NAME_BYTES_MAX + 32];
	bool shown = parser->diagnostics->warnings < DIAGNOSTICS_SHOWN_MAX;

	for (size_t i = 0; shown && i < parser->outputs.count; i++) {
		const char *name = outputs[i].name;

		if (symbol_find(&parser->rule_names, name, strlen(name))->index == SYMBOL_NO_INDEX)
			spelling_offer(&spelling, name);
	}
	if (spelling.nearest)
		snprintf(advice, sizeof(advice), "a rule names '%s': did you mean '%s' there?",
			 spelling.nearest, unused->name);
	else
		snprintf(advice, sizeof(advice), "add 'capture %s: FILTER', or remove it",
			 unused->name);
	diagnose(parser->diagnostics, SEVERITY_WARNING, &unused->location, advice,
		 "no rule uses output '%s'", unused->name);
}

static void warn_if_only_fired(struct parser *parser, const struct output_statement *output)
{
	const struct symbol *symbol =
		symbol_find(&parser->rule_names, output->name, strlen(output->name));

	if (symbol->used && !symbol->is_captured)
		diagnose(parser->diagnostics, SEVERITY_WARNING, &output->location,
			 "add a 'capture' rule for it: a 'trigger' rule only fires it",
			 "no rule gives output '%s' any packets", output->name);
}

static bool is_used(void *const *tree, const char *name)
{
	return symbol_find(tree, name, strlen(name))->used;
}

static void warn_of_unused(struct parser *parser)
{
	const struct output_statement *outputs = parser->declared_outputs.items;
	const struct set *sets = parser->sets.items;

	for (size_t i = 0; i < parser->declared_outputs.count; i++)
		if (!outputs[i].share && !is_used(&parser->rule_names, outputs[i].name))
			warn_of_unused_output(parser, &outputs[i]);
	for (size_t i = 0; i < parser->declared_outputs.count; i++)
		warn_if_only_fired(parser, &outputs[i]);
	for (size_t i = 0; i < parser->sets.count; i++)
		if (!is_used(&parser->set_names, sets[i].name))
			diagnose(parser->diagnostics, SEVERITY_WARNING, &sets[i].location,
				 "name it in a filter, with '$' in front, or remove it",
				 "no rule uses set '%s'", sets[i].name);
}

void parser_resolve(struct parser *parser)
{
	/* An error, so that reloading a file that an editor has just emptied changes nothing. */
	if (!parser->rules.count && !parser->lost_rule)
		parse_error(parser, &(struct location){ .file = parser->result.path },
			    "add one, such as 'capture all: any'", "the file has no rules");
	resolve_rules(parser);
	check_targets(parser);
	if (!parser->lost_rule && parser_goes_on(parser))
		warn_of_unused(parser);
}
