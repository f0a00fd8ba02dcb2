/* A growing list of JSON values, for tests to read later. Starts zeroed. */
#ifndef NICSIM_JOURNAL_H
#define NICSIM_JOURNAL_H

#include <stdio.h>

struct journal {
	FILE *stream;
	char *text;
	size_t bytes, count;
};

/* The stream to write the next value to. */
FILE *journal_next(struct journal *journal);

/* The values, with commas between them. */
const char *journal_text(struct journal *journal);

#endif
