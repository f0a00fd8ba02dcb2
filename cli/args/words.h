/* Words from the command line or a file, kept: lists of names, and the filter. */
#ifndef RCAP_CLI_ARGS_WORDS_H
#define RCAP_CLI_ARGS_WORDS_H

#include "base/error.h"

/* It owns the strings. */
struct string_list {
	char **items;
	unsigned count;
};

/* Adds a copy. */
int string_list_add(struct string_list *list, const char *text, struct error *err);
void string_list_free(struct string_list *list);

/* Appends, with a blank before any but the first. *filter starts as NULL; the caller frees it. */
int filter_add_word(char **filter, const char *word, struct error *err);
/* The same for several. With none, it leaves an empty filter in place of NULL. */
int filter_add_words(char **filter, char *const *words, int count, struct error *err);

#endif
