/*
 * Makes users' text safe for a terminal or a log, where a file's name could otherwise move the
 * cursor or forge a line. Control characters, those that reorder text, and bytes that are not UTF-8
 * become \n, \r, \t or \xNN. A backslash stays, so escaping twice changes nothing. Any thread may
 * call.
 */
#ifndef RCAP_BASE_ESCAPE_H
#define RCAP_BASE_ESCAPE_H

#include <limits.h>
#include <stdio.h>

enum { ESCAPE_GROWTH = 4 }; /* the most that one byte becomes */

/* Returns the buffer. What does not fit is left out, in whole characters. */
const char *escape_text(const char *text, char *buffer, size_t bytes);
/* The same, but it returns the width in characters. */
int escape_for_column(const char *text, char *buffer, size_t bytes);

/* For a name or a path among printf's arguments. It lasts until the end of the enclosing block. */
#define ESCAPED(name) \
	escape_text(name, (char[ESCAPE_GROWTH * PATH_MAX]){ 0 }, (size_t)ESCAPE_GROWTH *PATH_MAX)

/* For text of any length. */
void escape_print(FILE *out, const char *text);
/* The same, but it keeps newlines. For rcap's own messages, whose names are already escaped. */
void escape_print_lines(FILE *out, const char *text);

/* As one word that a shell reads back unchanged, and quoted only if it must be. */
void escape_print_for_shell(FILE *out, const char *word);

#endif
