/* The few macros that every layer uses. */
#ifndef RCAP_BASE_MACROS_H
#define RCAP_BASE_MACROS_H

#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define ROUND_UP(value, step) (((value) + (step)-1) / (step) * (step))
/* -1, 0 or 1, as qsort() wants. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define PRINTF_LIKE(text, first) __attribute__((format(printf, text, first)))

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum { CACHE_LINE = 64 };

#endif
