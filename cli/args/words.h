/* Copies of words from the command line or a file: lists of names, and the filter. */
#ifndef RCAP_CLI_ARGS_WORDS_H
#define RCAP_CLI_ARGS_WORDS_H

#include <stdbool.h>
#include <string.h>

#include "base/error.h"

/* Whether the path stands for standard input or output. Accepts NULL. */
static inline bool is_dash(const char *path)
{
	return path && !strcmp(path, "-");
}

/* It owns the strings. */
struct string_list {
	char **items;
	unsigned count;
	size_t capacity;
};

/* Adds a copy. */
int string_list_add(struct string_list *list, const char *text, struct error *err);
void string_list_free(struct string_list *list);

/* Appends, with a blank before any but the first. *filter starts as NULL; the caller frees it. */
int filter_add_word(char **filter, const char *word, struct error *err);
/* The same for several. With none, it leaves an empty filter in place of NULL. */
int filter_add_words(char **filter, char *const *words, int count, struct error *err);

#endif
