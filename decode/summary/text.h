/*
 * Builds lines without stdio, for speed. Each function writes at `at`, adds no NUL, and returns the
 * end of what it wrote. The caller provides the room. Any thread may call.
 */
#ifndef RCAP_DECODE_SUMMARY_TEXT_H
#define RCAP_DECODE_SUMMARY_TEXT_H

#include <stdint.h>
#include <string.h>

static inline char *text_put(char *at, const char *text)
{
	return mempcpy(at, text, strlen(text));
}

char *text_decimal(char *at, uint32_t value);
/* These two write exactly that many digits: the lowest, with zeroes in front. */
char *text_digits(char *at, uint32_t value, unsigned digits);
char *text_hex(char *at, uint32_t value, unsigned digits);

/* Bytes in hexadecimal, with colons between them. */
char *text_hardware_address(char *at, const uint8_t *address, unsigned bytes);
char *text_ipv4(char *at, const uint8_t address[4]);
/* In the form of RFC 5952. */
char *text_ipv6(char *at, const uint8_t address[16]);

#endif
