/* What the parts of the summary share. The functions work as those of text.h do. */
#ifndef RCAP_DECODE_WORDING_H
#define RCAP_DECODE_WORDING_H

#include "decode/roce.h"
#include "decode/text.h"

struct name {
	unsigned number;
	const char *text;
};

/* The table ends with a NULL text, which is also the result for a number that is not in it. */
static inline const char *name_find(const struct name *names, unsigned number)
{
	while (names->text && names->number != number)
		names++;
	return names->text;
}

static inline char *word_number(char *at, const char *label, uint32_t number)
{
	return text_decimal(text_put(at, label), number);
}

static inline char *word_length(char *at, uint32_t length)
{
	return word_number(at, ", length ", length);
}

static inline char *word_flaw(char *at, enum flaw flaw)
{
	return text_put(at, flaw == FLAW_TRUNCATED ? " [truncated]" : " [malformed]");
}

/* The addresses of an IP packet, and what it carries. */
char *word_ip(char *at, const struct headers *headers);
/* Version 1 starts with its addresses. */
char *word_roce(char *at, const struct roce *roce);
char *word_pause(char *at, const struct pause *pause);

#endif
