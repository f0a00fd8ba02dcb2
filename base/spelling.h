/* "Did you mean": the known word that is nearest to one that was typed. */
#ifndef RCAP_BASE_SPELLING_H
#define RCAP_BASE_SPELLING_H

#include <stddef.h>

enum { SPELLING_BYTES_MAX = 64 };

/* Start with the typed word, and zeroes. */
struct spelling {
	const char *typed;
	size_t typed_bytes;
	const char *nearest; /* NULL while no word is near enough */
	unsigned distance;
	char advice[SPELLING_BYTES_MAX + 32];
};

/* Borrows the word. */
void spelling_offer(struct spelling *spelling, const char *word);
/* "did you mean 'WORD'?", which lives in the spelling; or `otherwise`. */
const char *spelling_advice(struct spelling *spelling, const char *otherwise);

#endif
