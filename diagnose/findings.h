/*
 * A list of what the doctor found, as plain data for one thread. Adding never fails: a lack of
 * memory is noted in the list, and checked once at the end.
 */
#ifndef RCAP_DIAGNOSE_FINDINGS_H
#define RCAP_DIAGNOSE_FINDINGS_H

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

enum finding_level {
	FINDING_OK,
	FINDING_NOTE,
	FINDING_NOT_CHECKED,
	FINDING_WARNING, /* a capture works, but not as well as it could */
	FINDING_PROBLEM, /* it does not work */
};

/* It owns the strings. */
struct finding {
	const char *topic;
	enum finding_level level;
	char *text;
	char *fix; /* a shell command, or NULL */
};

/* Starts as all zeroes. */
struct findings {
	struct finding *items;
	unsigned count;
	size_t capacity;
	bool lacks_memory; /* so some are missing */
};

void findings_add(struct findings *findings, const char *topic, enum finding_level level,
		  const char *fmt, ...) PRINTF_LIKE(4, 5);
/* The cause and its remedy, after a lead-in. */
void findings_add_error(struct findings *findings, const char *topic, enum finding_level level,
			const char *lead, const struct error *err);
/* Gives the last one its command. Whatever the user named must go through shell_quote(). */
void findings_fix(struct findings *findings, const char *fmt, ...) PRINTF_LIKE(2, 3);
void findings_free(struct findings *findings);

bool findings_have(const struct findings *findings, enum finding_level level);
const char *finding_level_name(enum finding_level level);

/* As one word that is not a flag. The text is shorter than PATH_MAX. Returns `quoted`. */
enum { QUOTED_MAX = 4 * PATH_MAX + 8 };
const char *shell_quote(const char *text, char quoted[QUOTED_MAX]);

#endif
