/*
 * Loads and stores at any alignment, for fields in packets and files. Those without `be` in their
 * name use the host's byte order. The compiler turns each memcpy() here into a plain move.
 */
#ifndef RCAP_BASE_BYTES_H
#define RCAP_BASE_BYTES_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

static inline uint16_t load16(const void *at)
{
	uint16_t value;

	memcpy(&value, at, sizeof(value));
	return value;
}

static inline uint32_t load32(const void *at)
{
	uint32_t value;

	memcpy(&value, at, sizeof(value));
	return value;
}

static inline uint64_t load64(const void *at)
{
	uint64_t value;

	memcpy(&value, at, sizeof(value));
	return value;
}

static inline uint16_t load_be16(const void *at)
{
	return be16toh(load16(at));
}

static inline uint32_t load_be32(const void *at)
{
	return be32toh(load32(at));
}

static inline void store16(void *at, uint16_t value)
{
	memcpy(at, &value, sizeof(value));
}

static inline void store32(void *at, uint32_t value)
{
	memcpy(at, &value, sizeof(value));
}

/* Two words side by side, in one store. */
static inline void store32_pair(void *at, uint32_t first, uint32_t second)
{
	uint64_t pair = BYTE_ORDER == LITTLE_ENDIAN ? (uint64_t)second << 32 | first
						    : (uint64_t)first << 32 | second;

	memcpy(at, &pair, sizeof(pair));
}

/*
 * Copies 64 bytes. The ranges must be the same or not overlap. Unlike memcpy(), it uses AVX2 in a
 * function that is compiled for it.
 */
static inline void copy64(void *to, const void *from)
{
	typedef uint8_t half __attribute__((vector_size(32), aligned(1), may_alias));

	((half *)to)[0] = ((const half *)from)[0];
	((half *)to)[1] = ((const half *)from)[1];
}

static inline void store_be16(void *at, uint16_t value)
{
	store16(at, htobe16(value));
}

static inline void store_be32(void *at, uint32_t value)
{
	store32(at, htobe32(value));
}

#endif
