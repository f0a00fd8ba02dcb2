/*
 * Errors and warnings about a rules file, gathered so that one run reports them all. Each is turned
 * into text at once, so the diagnostics may outlive the rules. The caller owns and prints them.
 */
#ifndef RCAP_STEER_RULES_DIAGNOSTIC_H
#define RCAP_STEER_RULES_DIAGNOSTIC_H

#include <stdbool.h>

#include "base/macros.h"

/* Of each severity. Further ones are counted, but not shown. */
enum { DIAGNOSTICS_SHOWN_MAX = 100 };

/*
 * The strings belong to the rules that were read. Lines and columns count from 1, columns in
 * characters. Line 0 stands for the whole file.
 */
struct location {
	const char *file;
	unsigned line, column;
	const char *line_text;
	const struct location *read_from; /* in a set file: the rules line that reads it */
};

/* All zeroes is empty. For one thread at a time. */
struct diagnostics {
	unsigned errors, warnings;
	char *text; /* ready to print, ending in a newline; NULL if there is nothing */
	size_t text_bytes, text_capacity;
	struct report *reports; /* keeps the text in the order of the rules file */
	size_t report_count, report_capacity;
};

enum severity { SEVERITY_WARNING, SEVERITY_ERROR };

/* Adds "file:line:column: error: ...", the line with a caret, and the suggestion if not NULL. */
void diagnose(struct diagnostics *diagnostics, enum severity severity,
	      const struct location *location, const char *suggestion, const char *fmt, ...)
	PRINTF_LIKE(5, 6);
void diagnostics_free(struct diagnostics *diagnostics);

#endif
