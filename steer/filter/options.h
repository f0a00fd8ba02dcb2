/* What a filter is compiled for, and its limits. */
#ifndef RCAP_STEER_FILTER_OPTIONS_H
#define RCAP_STEER_FILTER_OPTIONS_H

#include <stdbool.h>

#include "base/net/packet.h"

enum {
	FILTER_BYTES_MAX = 65536,
	FILTER_TERMS_MAX = 512, /* joined by `and`, `or` or arithmetic */
	FILTER_REACH_TAGS = 8,
};

struct filter_options {
	uint32_t linktype;
	bool literal_vlan;	/* judge the wire bytes even if the text says nothing about tags */
	bool swapped;		/* the packets come from a file in the other byte order */
	bool literal_fragments; /* judge each fragment alone, as libpcap does */
	/* If set, the filter is only for packets of this direction, and may match none of them. */
	enum direction direction;
};

#endif
