/*
 * Builds rules, for a file or a command line. Every allocation goes on one list, which rules_free()
 * frees, so the parser needs no cleanup on its error paths. Names are kept in tsearch() trees.
 */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "steer/rules/parser.h"

static bool run_out_of_memory(struct parser *parser)
{
	if (parser->stopped)
		return false;
	parser->stopped = true;
	return parse_error(parser, &parser->scanner.location, NULL, "out of memory");
}

bool parser_append(struct parser *parser, struct list *list, const void *item, size_t item_bytes)
{
	if (!array_reserve(&list->items, &list->capacity, list->count + 1, item_bytes))
		return run_out_of_memory(parser);
	memcpy((char *)list->items + list->count++ * item_bytes, item, item_bytes);
	return true;
}

void *parser_own(struct parser *parser, void *memory)
{
	if (memory && parser_append(parser, &parser->allocations, &memory, sizeof(memory)))
		return memory;
	free(memory);
	run_out_of_memory(parser);
	return NULL;
}

char *parser_copy(struct parser *parser, const struct word *word)
{
	return parser_own(parser, strndup(word->text, word->bytes));
}

bool parser_has_room(struct parser *parser, const struct location *location, size_t count,
		     size_t most, const char *things)
{
	if (count < most)
		return true;
	parser->stopped = true;
	return parse_error(parser, location, NULL, "more than the limit of %zu %s", most, things);
}

bool parser_goes_on(const struct parser *parser)
{
	return !parser->stopped && parser->diagnostics->errors <= DIAGNOSTICS_SHOWN_MAX;
}

static int symbol_compare(const void *left, const void *right)
{
	const struct symbol *a = left, *b = right;

	return COMPARE(a->name_bytes, b->name_bytes) ?: memcmp(a->name, b->name, a->name_bytes);
}

struct symbol *symbol_find(void *const *tree, const char *name, size_t name_bytes)
{
	struct symbol key = { .name = name, .name_bytes = name_bytes };
	struct symbol **node = tfind(&key, tree, symbol_compare);

	return node ? *node : NULL;
}

struct symbol *symbol_add(struct parser *parser, void **tree, const char *name,
			  const struct location *location)
{
	struct symbol *symbol = malloc(sizeof(*symbol));

	if (symbol) {
		*symbol = (struct symbol){ .name = name,
					   .name_bytes = strlen(name),
					   .location = *location,
					   .index = SYMBOL_NO_INDEX };
		if (tsearch(symbol, tree, symbol_compare))
			return symbol;
	}
	free(symbol);
	run_out_of_memory(parser);
	return NULL;
}

struct parser *parser_new(const char *path, struct diagnostics *diagnostics)
{
	struct parser *parser = calloc(1, sizeof(*parser));
	struct location whole = { .file = path };

	if (!parser) {
		diagnose(diagnostics, SEVERITY_ERROR, &whole, NULL, "out of memory");
		return NULL;
	}
	parser->diagnostics = diagnostics;
	parser->scanner.location = whole;
	if ((parser->result.path = parser_own(parser, strdup(path)))) {
		parser->scanner.location.file = parser->result.path;
		return parser;
	}
	rules_free(&parser->result);
	return NULL;
}

struct rules *parser_finish(struct parser *parser)
{
	struct rules *rules = &parser->result;

	if (!parser_goes_on(parser)) {
		rules_free(rules);
		return NULL;
	}
	rules->interfaces = parser->interfaces.items;
	rules->interface_count = parser->interfaces.count;
	rules->joins = parser->joins.items;
	rules->join_count = parser->joins.count;
	rules->sets = parser->sets.items;
	rules->set_count = parser->sets.count;
	rules->outputs = parser->outputs.items;
	rules->output_count = parser->outputs.count;
	rules->rules = parser->rules.items;
	rules->rule_count = parser->rules.count;
	parser->diagnostics = NULL;
	return rules;
}

const struct set *rules_find_set(const struct rules *rules, const char *name, size_t name_bytes)
{
	const struct parser *parser = CONTAINER_OF(rules, struct parser, result);
	const struct symbol *symbol = symbol_find(&parser->set_names, name, name_bytes);

	return symbol && symbol->index != SYMBOL_NO_INDEX ? &rules->sets[symbol->index] : NULL;
}

void rules_free(struct rules *rules)
{
	struct parser *parser;

	if (!rules)
		return;
	parser = CONTAINER_OF(rules, struct parser, result);
	for (size_t i = 0; i < parser->allocations.count; i++)
		free(((void **)parser->allocations.items)[i]);
	free(parser->allocations.items);
	free(parser->interfaces.items);
	free(parser->joins.items);
	free(parser->sets.items);
	free(parser->declared_outputs.items);
	free(parser->outputs.items);
	free(parser->rules.items);
	tdestroy(parser->set_names, free);
	tdestroy(parser->rule_names, free);
	free(parser);
}
