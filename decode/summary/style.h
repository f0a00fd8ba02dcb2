/* How summary_write() is to describe packets, and how much room it needs. */
#ifndef RCAP_DECODE_SUMMARY_STYLE_H
#define RCAP_DECODE_SUMMARY_STYLE_H

#include "decode/summary/conversations.h"

enum { SUMMARY_MAX = 16384 };

struct summary_style {
	unsigned verbosity;
	bool link_header, quiet, trusts_checksums;
	struct conversations *conversations; /* NULL for absolute sequence numbers */
};

#endif
