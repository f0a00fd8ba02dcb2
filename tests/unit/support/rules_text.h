/* Rules that a test gives as text, in a directory that lasts until rules_text_close(). */
#ifndef RCAP_TESTS_RULES_TEXT_H
#define RCAP_TESTS_RULES_TEXT_H

#include "steer/rules/rules.h"

struct rules_text {
	char directory[64];
	struct rules *rules;
	struct diagnostics diagnostics;
};

/* cmocka's set-up and tear-down; the state is a struct rules_text. */
int rules_text_open(void **state);
int rules_text_close(void **state);

void rules_text_write(const struct rules_text *files, const char *name, const void *bytes,
		      size_t count);
/* Reads test.rules, in place of the last result. */
const struct rules *rules_text_read_file(struct rules_text *files);
const struct rules *rules_text_read(struct rules_text *files, const char *text);
/* Fails the test on any error or warning. */
const struct rules *rules_text_read_clean(struct rules_text *files, const char *text);
/* Fails the test unless the diagnostics hold this. */
void rules_text_expect(const struct rules_text *files, const char *text);

#endif
