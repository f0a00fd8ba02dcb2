/* Characters in UTF-8 text that may be damaged, or in another encoding altogether. */
#ifndef RCAP_BASE_UNICODE_H
#define RCAP_BASE_UNICODE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { UNICODE_INVALID = 0xfffd, UNICODE_BYTES_MAX = 4 };

/* Returns the bytes of the first character. A byte that starts none is one UNICODE_INVALID. */
unsigned unicode_decode(const char *text, uint32_t *code);
/* Returns the bytes written. */
unsigned unicode_encode(uint32_t code, char *text);
/* Stops early at the end of the text. */
const char *unicode_skip(const char *text, size_t characters);

/* Includes what comes with text pasted from a document: no-break and zero-width spaces. */
static inline bool unicode_is_blank(uint32_t code)
{
	if (code < 0x80) /* 0x1a ends the files of old DOS programs */
		return code == ' ' || code == '\t' || code == '\f' || code == '\v' || code == 0x1a;
	return code == 0xa0 || (code >= 0x2000 && code <= 0x200f) || code == 0x202f ||
	       code == 0x2060 || code == 0x3000 || code == 0xfeff;
}

/* Valid, no control character, and none that reorders or breaks a line. */
bool unicode_is_printable(uint32_t code);

#endif
