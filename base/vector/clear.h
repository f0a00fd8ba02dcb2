/* Zeroing a struct of one or two cache lines for each packet. Any thread may call. */
#ifndef RCAP_BASE_VECTOR_CLEAR_H
#define RCAP_BASE_VECTOR_CLEAR_H

#include <string.h>

#include "base/macros.h"

/* For anything longer than a line gcc chooses `rep stos`, which takes some 30 cycles to start. */
static ALWAYS_INLINE void clear_two_lines(void *object, size_t bytes)
{
	memset(object, 0, CACHE_LINE);
	memset((char *)object + CACHE_LINE, 0, bytes - CACHE_LINE);
}

#endif
