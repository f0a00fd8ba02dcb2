/*
 * The text files that flags name: tcpdump's -F and -V. "-" is standard input. Unlike a rules file,
 * they may be devices or slow pipes, since they are read once, by the main thread, before a capture
 * starts.
 */
#ifndef RCAP_CLI_ARGS_TEXT_FILES_H
#define RCAP_CLI_ARGS_TEXT_FILES_H

#include "cli/args/words.h"

/* The filter without its comments, for the caller to free; or NULL. */
char *read_filter_file(const char *path, struct error *err);
/* Adds a name for each line that is not blank. */
int read_name_list(struct string_list *list, const char *path, struct error *err);

#endif
