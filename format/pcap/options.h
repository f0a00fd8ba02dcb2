/* Walks the options of a pcapng block that is in host byte order. */
#ifndef RCAP_FORMAT_PCAP_OPTIONS_H
#define RCAP_FORMAT_PCAP_OPTIONS_H

#include "base/bytes.h"
#include "base/macros.h"

enum {
	OPTION_HEAD = 4, /* a code, and the length of the value before its padding */
	OPTION_COMMENT_CODE = 1,
	SECTION_OPTIONS_AT = 24,
	INTERFACE_OPTIONS_AT = 16,
	STATISTICS_OPTIONS_AT = 20,
};

static inline size_t option_size(const uint8_t *option)
{
	return OPTION_HEAD + ROUND_UP((size_t)load16(option + 2), 4);
}

/* Among whole options: the first with this code, or NULL. */
static inline const uint8_t *option_find(const uint8_t *options, size_t bytes, uint16_t code)
{
	for (size_t at = 0; at < bytes; at += option_size(options + at))
		if (load16(options + at) == code)
			return options + at;
	return NULL;
}

#endif
