/*
 * The layout of pcapng's blocks, and their options (draft-ietf-opsawg-pcapng). The functions are
 * for a block that is in host byte order and whose options are known to be whole. Any thread may
 * call.
 */
#ifndef RCAP_FORMAT_PCAP_OPTIONS_H
#define RCAP_FORMAT_PCAP_OPTIONS_H

#include <stdbool.h>

#include "base/bytes.h"
#include "base/macros.h"

#define PCAPNG_SECTION 0x0a0d0d0aU
#define PCAPNG_BYTE_ORDER 0x1a2b3c4dU

enum { PCAPNG_INTERFACE = 1, PCAPNG_STATISTICS = 5, PCAPNG_ENHANCED_PACKET = 6 };

/* A block is its type and size, a fixed part, options, and the size again. */
enum { BLOCK_MIN = 12, SECTION_OPTIONS_AT = 24, INTERFACE_OPTIONS_AT = 16 };
enum { STATISTICS_LINK_AT = 8, STATISTICS_TIME_AT = 12, STATISTICS_OPTIONS_AT = 20 };

/* An option is a code, the length of its value, and the value padded to four bytes. */
enum { OPTION_HEAD = 4, OPTION_COMMENT = 1, EPB_FLAGS = 2, ISB_STARTTIME = 2, ISB_ENDTIME = 3 };
enum { EPB_DROPCOUNT = 4, ISB_IFDROP = 5, ISB_OSDROP = 7 };
enum { IF_NAME = 2, IF_SPEED = 8, IF_TSRESOL = 9, IF_FCSLEN = 13, IF_TSOFFSET = 14 };

static inline size_t option_size(const uint8_t *option)
{
	return OPTION_HEAD + ROUND_UP((size_t)load16(option + 2), 4);
}

/* The first with this code, or NULL. */
static inline const uint8_t *option_find(const uint8_t *options, size_t bytes, uint16_t code)
{
	for (size_t at = 0; at < bytes; at += option_size(options + at))
		if (load16(options + at) == code)
			return options + at;
	return NULL;
}

static inline bool option_is(const uint8_t *option, uint16_t code, uint16_t value_bytes)
{
	return load16(option) == code && load16(option + 2) == value_bytes;
}

/* A timestamp is two words, the high one first, whatever the byte order. */
static ALWAYS_INLINE uint64_t load_ticks(const uint8_t *at)
{
	return (uint64_t)load32(at) << 32 | load32(at + 4);
}

static inline uint8_t *store_ticks(uint8_t *at, uint64_t ticks)
{
	store32_pair(at, (uint32_t)(ticks >> 32), (uint32_t)ticks);
	return at + 8;
}

#endif
