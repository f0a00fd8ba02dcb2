/* Small helpers. The model is a test fixture: when its own needs fail, it says so and exits. */
#ifndef NICSIM_SUPPORT_H
#define NICSIM_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))
#define PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

/* As env(1) and timeout(1) use them. */
enum { EXIT_OWN_FAILURE = 125, EXIT_CANNOT_RUN = 127 };

/* Returns result, or exits with the message and errno if it is negative. */
long must(long result, const char *format, ...) PRINTF(2);

/* Zeroed memory. */
void *allocate(size_t bytes);

/* Returns array, moved if need be, with room for count elements. New room is zeroed. */
void *grow(void *array, size_t *capacity, size_t count, size_t element_bytes);

bool number_parse(const char *text, uint64_t *number);

/* The number after label in the first line that starts with it: UINT64_MAX for a word, else 0. */
uint64_t proc_number(int tid, const char *file, const char *label);

static inline unsigned load_be16(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

static inline uint32_t load_be32(const uint8_t *at)
{
	return (uint32_t)load_be16(at) << 16 | load_be16(at + 2);
}

static inline void store_be16(uint8_t *at, unsigned value)
{
	at[0] = value >> 8;
	at[1] = value;
}

#endif
