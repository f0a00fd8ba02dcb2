/*
 * What the files of the rules parser share. A function that returns false or NULL has reported
 * why.
 */
#ifndef RCAP_STEER_RULES_PARSER_H
#define RCAP_STEER_RULES_PARSER_H

#include "steer/filter/keywords.h"
#include "steer/rules/rules.h"
#include "steer/rules/scanner.h"

struct list {
	void *items;
	size_t count, capacity;
};

/* A set, an output or a counter. */
struct symbol {
	const char *name;
	size_t name_bytes;
	struct location location;
	size_t index; /* of a set; of an output among the declared ones; or SYMBOL_NO_INDEX */
	bool is_counter, used;
	unsigned output; /* once an output is used: its index in the result */
};

#define SYMBOL_NO_INDEX SIZE_MAX

/* Lives on behind the rules, as the owner of their memory. */
struct parser {
	struct rules result;
	struct list allocations;
	struct list interfaces, joins, sets, declared_outputs, outputs, rules;
	void *set_names, *rule_names; /* trees of symbols */

	struct scanner scanner;
	struct diagnostics *diagnostics;
	const char *base_directory; /* absolute */
	size_t bytes_read, member_count;
	unsigned group_count;
	bool lost_rule; /* a line left out may be what uses a set or an output */
	bool stopped;	/* by a limit */
};

/* Reports an error, and is false. */
#define parse_error(parser, location, ...) \
	({ \
		diagnose((parser)->diagnostics, SEVERITY_ERROR, location, __VA_ARGS__); \
		false; \
	})

/* rules_store.c: memory that lasts as long as the rules. */

/* Empty rules. The scanner's place names the whole of `path`. */
struct parser *parser_new(const char *path, struct diagnostics *diagnostics);
/* The rules as built; or NULL, with the parser freed, if it could not go on. */
struct rules *parser_finish(struct parser *parser);
/* Frees the memory if that fails. Takes NULL for a failed allocation. */
void *parser_own(struct parser *parser, void *memory);
char *parser_copy(struct parser *parser, const struct word *word);
bool parser_append(struct parser *parser, struct list *list, const void *item, size_t item_bytes);
/* Whether there may be one more; if not, the reading stops. */
bool parser_has_room(struct parser *parser, const struct location *location, size_t count,
		     size_t most, const char *things);
bool parser_goes_on(const struct parser *parser);
struct symbol *symbol_find(void *const *tree, const char *name, size_t name_bytes);
struct symbol *symbol_add(struct parser *parser, void **tree, const char *name,
			  const struct location *location);

/* rules_values.c: each reads the value that follows `keyword`. */

extern const struct syntax statement_syntax, rule_head_syntax;

bool read_word(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
	       const char *what, struct word *word);
const char *read_name(struct parser *parser, const struct syntax *syntax,
		      const struct word *keyword, struct location *location);
const char *read_interface_name(struct parser *parser, const struct word *keyword);
/* As it was typed. */
const char *read_path(struct parser *parser, const struct word *keyword, struct location *location);
const char *path_resolve(struct parser *parser, const char *path);
bool read_count(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
		uint64_t least, uint64_t most, uint64_t *count);
/* Lists of choices end in NULL. These return an index, or -1. */
int choice_find(const struct word *word, const char *const *choices);
int choose(struct parser *parser, const struct word *word, const char *what,
	   const char *const *choices);
int read_choice(struct parser *parser, const struct word *keyword, const char *const *choices);
/* `keyword` is "queues" or "cpus". */
bool read_workers(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
		  struct worker_request *workers);
bool read_end(struct parser *parser);
/* Reads the next word only if it is this keyword. It reports nothing. */
bool accept_keyword(struct parser *parser, const char *keyword);

/*
 * Returns the index of the next option, or -1 at the end of the statement. Reports and skips
 * unknown ones, and repeats of those in the mask `once`. `seen` has a word for each option.
 */
int read_option(struct parser *parser, const char *const *options, unsigned once,
		struct word *seen);
bool value_follows(const struct parser *parser, const char *const *options);
/* After a mistake, so that the next one is a new one. */
void skip_to_option(struct parser *parser, const char *const *options);

/* rules_amounts.c */

enum dimension { DIMENSION_SIZE, DIMENSION_TIME, DIMENSION_FILES, DIMENSION_COUNT };

/* One or more, each into the place for its dimension; NULL where that one is not allowed. */
bool read_amounts(struct parser *parser, const struct word *keyword,
		  uint64_t *const amounts[DIMENSION_COUNT]);
bool read_size(struct parser *parser, const struct word *keyword, uint64_t *bytes);
bool read_keep(struct parser *parser, const struct word *keyword, struct keep_limits *keep);
/* A size, or a share of the disk. */
bool read_floor(struct parser *parser, const struct word *keyword, struct rules *rules);

/* The statements. Each starts after its keyword, and may leave the rest unread after a mistake. */

void parse_interface(struct parser *parser, const struct word *keyword);
void parse_join(struct parser *parser, const struct word *keyword);
void parse_set(struct parser *parser, const struct word *keyword);
void parse_output(struct parser *parser, const struct word *keyword);
void parse_rule(struct parser *parser, const struct word *keyword, enum rule_action action);

/* rules.c */

/* Points the scanner at the file's first line. `whole` names the file, with line 0. */
bool parser_open(struct parser *parser, const struct location *whole, struct scanner *scanner);
bool word_starts_statement(const struct word *word);

/* rules_filter.c */

bool read_filter(struct parser *parser, struct rule *rule);

/* rules_resolve.c: ties names to what they stand for, once every statement is read. */
void parser_resolve(struct parser *parser);

#endif
