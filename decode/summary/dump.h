/*
 * A packet's bytes as tcpdump shows them. The functions work as those of text.h do, and each line
 * that they write starts with its newline. Any thread may call.
 */
#ifndef RCAP_DECODE_SUMMARY_DUMP_H
#define RCAP_DECODE_SUMMARY_DUMP_H

#include <stddef.h>
#include <stdint.h>

/* The most that any of them writes, with an indent of up to 8. */
#define DUMP_MAX(bytes) (((size_t)(bytes) / 16 + 1) * 80)

char *dump_hex(char *at, const char *indent, const uint8_t *data, size_t bytes);
char *dump_hex_and_text(char *at, const uint8_t *data, size_t bytes);
/* Keeps tabs and newlines, and shows any other byte that is not printable ASCII as a dot. */
char *dump_text(char *at, const uint8_t *data, size_t bytes);

#endif
