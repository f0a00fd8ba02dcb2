/*
 * Users' text, made fit for a terminal or a log: on one line, with nothing in it that acts. Control
 * characters, those that reorder text, and bytes that are not UTF-8 become \n, \r, \t or \xNN. A
 * backslash stays, so escaping twice changes nothing. Any thread may call these.
 */
#ifndef RCAP_BASE_ESCAPE_H
#define RCAP_BASE_ESCAPE_H

#include <limits.h>
#include <stdio.h>

enum { ESCAPE_GROWTH = 4 }; /* the most that one byte becomes */

/* Returns the buffer. What does not fit is left out, in whole characters. */
const char *escape_text(const char *text, char *buffer, size_t bytes);

/* For a name or a path among printf's arguments. It lasts until the end of the enclosing block. */
#define ESCAPED(name) \
	escape_text(name, (char[ESCAPE_GROWTH * PATH_MAX]){ 0 }, (size_t)ESCAPE_GROWTH *PATH_MAX)

/* For text of any length. */
void escape_print(FILE *out, const char *text);
/* The same, but it keeps newlines: for lines of ours, in which any name is escaped already. */
void escape_print_lines(FILE *out, const char *text);

/* As one word that a shell reads back unchanged, and quoted only if it must be. */
void escape_print_for_shell(FILE *out, const char *word);

#endif
