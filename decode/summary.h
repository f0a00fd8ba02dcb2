/* One short line about a packet, in the manner of `tcpdump -n`. Any thread may call it. */
#ifndef RCAP_DECODE_SUMMARY_H
#define RCAP_DECODE_SUMMARY_H

#include "decode/headers.h"

enum { SUMMARY_MAX = 384 };

/* Writes up to SUMMARY_MAX printable characters, with no newline or NUL, and returns their end. */
char *summary_write(char *at, uint32_t linktype, const struct headers *headers);

#endif
