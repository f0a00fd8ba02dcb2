/*
 * Recognises arguments that were meant for another part of the command line, such as a file name
 * that ended up in the filter, and says what to type instead. For the main thread.
 */
#ifndef RCAP_CLI_ARGS_ARG_HINTS_H
#define RCAP_CLI_ARGS_ARG_HINTS_H

#include "base/error.h"

/* Refuses a filter whose syntax error is a command, an interface, a file or half of a time. */
int check_filter_words(const char *filter, struct error *err);

/* Refuses the value of -i, -r or -w if it is the next flag, or ends in a carriage return. */
int check_name_value(int flag, const char *value, struct error *err);

/* Warns if the name after -w reads like the start of a filter. */
void warn_if_filter(const char *path);

#endif
