/* Bytes as hexadecimal digits in lower case. Any thread may call. */
#ifndef RCAP_BASE_HEX_H
#define RCAP_BASE_HEX_H

#include <stddef.h>
#include <stdint.h>

/* Writes two digits for each byte, and a NUL. */
static inline void hex_format(char *text, const uint8_t *data, size_t bytes)
{
	static const char digits[] = "0123456789abcdef";

	for (size_t i = 0; i < bytes; i++) {
		*text++ = digits[data[i] >> 4];
		*text++ = digits[data[i] & 15];
	}
	*text = '\0';
}

#endif
