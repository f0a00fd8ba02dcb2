/*
 * What the files of the rules parser share; other folders use rules.h.
 *
 * The parser reads statement by statement, and then resolves names. It goes on after an error, so
 * that one run reports them all. A function that returns false or NULL has reported why. A parser
 * is for one thread.
 */
#ifndef RCAP_STEER_RULES_PARSER_H
#define RCAP_STEER_RULES_PARSER_H

#include "steer/filter/keywords.h"
#include "steer/rules/rules.h"
#include "steer/rules/scanner.h"

/* A growing array, of a type that its user knows. */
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
	bool is_captured; /* a rule gives this output packets */
	unsigned output;  /* once an output is used: its index in the result */
};

#define SYMBOL_NO_INDEX SIZE_MAX

/*
 * It outlives the parsing, because it owns the rules' memory. rules_free() finds it from `result`.
 */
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

/* builder.c: memory that lasts as long as the rules. */

/* Starts with empty rules, and the scanner's location at `path` as a whole. */
struct parser *parser_new(const char *path, struct diagnostics *diagnostics);
/* The rules as built; or NULL, with the parser freed, if it could not go on. */
struct rules *parser_finish(struct parser *parser);
/* Hands memory to the rules, and returns it. On failure it frees it. NULL means out of memory. */
void *parser_own(struct parser *parser, void *memory);
char *parser_copy(struct parser *parser, const struct word *word);
bool parser_append(struct parser *parser, struct list *list, const void *item, size_t item_bytes);
/* Whether `count` things may become one more. If not, the parsing stops. */
bool parser_has_room(struct parser *parser, const struct location *location, size_t count,
		     size_t most, const char *things);
/* False once a limit, a lack of memory or too many errors have stopped the parsing. */
bool parser_goes_on(const struct parser *parser);
struct symbol *symbol_find(void *const *tree, const char *name, size_t name_bytes);
struct symbol *symbol_add(struct parser *parser, void **tree, const char *name,
			  const struct location *location);

/* values.c: each reads the value that follows `keyword`. */

extern const struct syntax statement_syntax, rule_head_syntax;

bool read_word(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
	       const char *what, struct word *word);
const char *read_name(struct parser *parser, const struct syntax *syntax,
		      const struct word *keyword, struct location *location);
const char *read_interface_name(struct parser *parser, const struct word *keyword);
/* The path as it was typed. */
const char *read_path(struct parser *parser, const struct word *keyword, struct location *location);
/* Makes it absolute, from the rules file's directory. NULL gives NULL. */
const char *path_resolve(struct parser *parser, const char *path);
bool read_count(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
		uint64_t least, uint64_t most, uint64_t *count);
/* Lists of choices end in NULL. These return an index, or -1, and the last two then report it. */
int choice_find(const struct word *word, const char *const *choices);
int choose(struct parser *parser, const struct word *word, const char *what,
	   const char *const *choices);
int read_choice(struct parser *parser, const struct word *keyword, const char *const *choices);
/* `keyword` is "queues" or "cpus". */
bool read_workers(struct parser *parser, const struct syntax *syntax, const struct word *keyword,
		  struct worker_request *workers);
/* Checks that the statement has no more words. */
bool read_end(struct parser *parser);
/* Reads the next word only if it is this keyword. It reports nothing. */
bool accept_keyword(struct parser *parser, const char *keyword);

/*
 * Returns the index of the next option, or -1 at the end of the statement. Reports and skips
 * unknown ones, and repeats of those in the mask `once`. `seen` has a word for each option.
 */
int read_option(struct parser *parser, const char *const *options, unsigned once,
		struct word *seen);
/* Whether there is a next word, and it is not one of the options. */
bool value_follows(const struct parser *parser, const char *const *options);
/* Skips a bad option's values, so that they cause no further errors. */
void skip_to_option(struct parser *parser, const char *const *options);

/* amounts.c */

enum dimension { DIMENSION_SIZE, DIMENSION_TIME, DIMENSION_FILES, DIMENSION_COUNT };

/* Reads one or more, each into amounts[its dimension]. A NULL there forbids that dimension. */
bool read_amounts(struct parser *parser, const struct word *keyword,
		  uint64_t *const amounts[DIMENSION_COUNT]);
bool read_size(struct parser *parser, const struct word *keyword, uint64_t *bytes);
/* For a time that is meant to be short. */
bool read_time(struct parser *parser, const struct word *keyword, uint64_t *ns);
bool read_keep(struct parser *parser, const struct word *keyword, struct keep_limits *keep);
/* A size, or a share of the disk. */
bool read_floor(struct parser *parser, const struct word *keyword, struct rules *rules);

/* The statements. Each starts after its keyword, and may leave the rest unread after an error. */

void parse_interface(struct parser *parser, const struct word *keyword);
void parse_join(struct parser *parser, const struct word *keyword);
void parse_set(struct parser *parser, const struct word *keyword);
void parse_output(struct parser *parser, const struct word *keyword);
void parse_rule(struct parser *parser, const struct word *keyword, enum rule_action action);

/* statements.c */

/* Points the scanner at the file's first line. `whole` names the file, with line 0. */
bool parser_open(struct parser *parser, const struct location *whole, struct scanner *scanner);
bool word_starts_statement(const struct word *word);

/* filter.c */

bool read_filter(struct parser *parser, struct rule *rule);

/* resolve.c: ties names to what they stand for, once every statement is read. */
void parser_resolve(struct parser *parser);

#endif
