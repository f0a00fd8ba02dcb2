/*
 * What `tcpdump -n` says of a packet's link, IP and transport headers, and RoCE besides. Any thread
 * may call it, with conversations of its own.
 */
#ifndef RCAP_DECODE_SUMMARY_SUMMARY_H
#define RCAP_DECODE_SUMMARY_SUMMARY_H

#include "decode/summary/conversations.h"

enum { SUMMARY_MAX = 16384 };

struct summary_style {
	unsigned verbosity;
	bool link_header, quiet, trusts_checksums;
	struct conversations *conversations; /* NULL for absolute sequence numbers */
};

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
