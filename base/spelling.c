#include "base/spelling.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"

static bool same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/*
 * The edit distance (optimal string alignment): letters added, dropped, replaced, or swapped with a
 * neighbour. edits[i][j] is the distance between the first i letters of a and the first j of b.
 */
static unsigned count_edits(const char *a, size_t a_bytes, const char *b, size_t b_bytes)
{
	uint8_t edits[SPELLING_BYTES_MAX + 1][SPELLING_BYTES_MAX + 1];

	for (size_t i = 0; i <= a_bytes; i++) {
		for (size_t j = 0; j <= b_bytes; j++) {
			int best;

			if (!i || !j) {
				edits[i][j] = (uint8_t)(i + j);
				continue;
			}
			best = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
			best = MIN(best, edits[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
			if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
			    same_letter(a[i - 2], b[j - 1]))
				best = MIN(best, edits[i - 2][j - 2] + 1);
			edits[i][j] = (uint8_t)best;
		}
	}
	return edits[a_bytes][b_bytes];
}

/* One edit is allowed for every three letters, and three at most. The first of equals wins. */
void spelling_offer(struct spelling *spelling, const char *word)
{
	size_t bytes = strlen(word), longer = MAX(bytes, spelling->typed_bytes);
	size_t allowed = MIN(longer / 3, 3);
	unsigned distance;

	if (longer > SPELLING_BYTES_MAX || longer - MIN(bytes, spelling->typed_bytes) > allowed)
		return;
	distance = count_edits(spelling->typed, spelling->typed_bytes, word, bytes);
	if (distance <= allowed && (!spelling->nearest || distance < spelling->distance)) {
		spelling->nearest = word;
		spelling->distance = distance;
	}
}

const char *spelling_advice(struct spelling *spelling, const char *otherwise)
{
	if (!spelling->nearest)
		return otherwise;
	snprintf(spelling->advice, sizeof(spelling->advice), "did you mean '%s'?",
		 spelling->nearest);
	return spelling->advice;
}
