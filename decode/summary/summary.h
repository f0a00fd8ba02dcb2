/*
 * Describes a packet's link, IP and transport headers as `tcpdump -n` does, and RoCE besides. It
 * writes into the caller's buffer. Any thread may call, with conversations of its own.
 */
#ifndef RCAP_DECODE_SUMMARY_SUMMARY_H
#define RCAP_DECODE_SUMMARY_SUMMARY_H

#include "decode/summary/style.h"

/*
 * Writes up to SUMMARY_MAX printable characters, with no NUL, and returns their end. With verbosity
 * there may be tabs and newlines among them. The headers are the packet's.
 */
char *summary_write(char *at, const struct summary_style *style, uint32_t linktype,
		    const struct packet *packet, const struct headers *headers);

/* What follows the link's header and its tags. */
struct slice summary_payload(uint32_t linktype, const struct packet *packet,
			     const struct headers *headers);

/* "In", "Out", or as a cooked header may know, "B", "M" or "P". Empty if unknown. */
const char *summary_direction(uint32_t linktype, const struct packet *packet);

#endif
