/*
 * "Did you mean": finds the known word that is nearest to one that was typed. The caller offers
 * each known word in turn, and then asks for the advice. All state is in the caller's struct.
 */
#ifndef RCAP_BASE_SPELLING_H
#define RCAP_BASE_SPELLING_H

#include <stddef.h>

enum { SPELLING_BYTES_MAX = 64 };

/* Set `typed` and `typed_bytes`, and leave the rest zero. */
struct spelling {
	const char *typed;
	size_t typed_bytes;
	const char *nearest; /* NULL while no word is near enough */
	unsigned distance;
	char advice[SPELLING_BYTES_MAX + 32];
};

/* The word is not copied, and must last as long as the spelling. */
void spelling_offer(struct spelling *spelling, const char *word);
/* "did you mean 'WORD'?", which lives in the spelling; or `otherwise`. */
const char *spelling_advice(struct spelling *spelling, const char *otherwise);

#endif
