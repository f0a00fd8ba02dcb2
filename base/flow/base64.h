/* Base64 with padding, for digests. Any thread may call. */
#ifndef RCAP_BASE_FLOW_BASE64_H
#define RCAP_BASE_FLOW_BASE64_H

#include <stddef.h>
#include <stdint.h>

#define BASE64_LENGTH(bytes) (((size_t)(bytes) + 2) / 3 * 4)

/* Writes BASE64_LENGTH(bytes) characters and a NUL. */
static inline void base64_format(char *text, const uint8_t *data, size_t bytes)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

	for (size_t at = 0; at < bytes; at += 3) {
		uint32_t group = 0;

		for (size_t i = at; i < at + 3; i++)
			group = group << 8 | (i < bytes ? data[i] : 0);
		for (size_t i = 0; i < 4; i++)
			*text++ =
				(char)(at + i <= bytes ? digits[group >> (18 - 6 * i) & 63] : '=');
	}
	*text = '\0';
}

#endif
