/* Mistakes and warnings in a rules file, gathered so that one run reports them all. */
#ifndef RCAP_STEER_DIAGNOSTIC_H
#define RCAP_STEER_DIAGNOSTIC_H

#include <stdbool.h>

#include "base/macros.h"

/* The strings belong to the rules that were read. Lines and columns count from 1. */
struct place {
	const char *file;
	unsigned line, column;
	const char *line_text;
	const struct place *read_from; /* in a set file: the rules line that reads it */
};

/* All zeroes is empty. For one thread at a time. */
struct diagnostics {
	unsigned errors, warnings;
	char *text; /* ready to print, ending in a newline; NULL if there is nothing */
	size_t text_bytes;
};

enum severity { SEVERITY_WARNING, SEVERITY_ERROR };

/* Adds "file:line:column: error: ...", the line with a caret, and the suggestion if not NULL. */
void diagnose(struct diagnostics *diagnostics, enum severity severity, const struct place *place,
	      const char *suggestion, const char *fmt, ...) PRINTF_LIKE(5, 6);
void diagnostics_free(struct diagnostics *diagnostics);

#endif
