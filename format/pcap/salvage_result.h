/* What a salvage is told about a file, and what it finds there: see salvage.h. */
#ifndef RCAP_FORMAT_PCAP_SALVAGE_RESULT_H
#define RCAP_FORMAT_PCAP_SALVAGE_RESULT_H

#include "format/pcap/record.h"

/* What the file is taken for if its header is lost. */
struct salvage_hint {
	bool compressed;
	bool flows;		/* it has flow lines, whose packets are counted */
	enum encoding encoding; /* the precision counts only where the stamps leave it open */
	uint64_t start_ns;	/* about when it was opened */
};

struct hole {
	uint64_t start, end;
};

struct salvage {
	struct salvage_hint kind; /* what it turned out to be */
	uint64_t packets;
	uint64_t first_ns, last_ns; /* the stamps of the first packet and the latest */
	bool has_header;	    /* in pcapng, that takes an interface too */
	struct hole *holes;	    /* in order */
	size_t hole_count;
	uint64_t hole_bytes;

	/* Unless it needs a copy, cutting it at whole_bytes and adding `end` keeps every packet. */
	bool needs_copy;
	uint64_t whole_bytes;
	uint8_t end[8];
	size_t end_bytes;
};

/* An item is a pcap header, a pcap record, a pcapng block or a flow line, decompressed. */
enum item_kind { ITEM_HEADER, ITEM_INTERFACE, ITEM_PACKET, ITEM_OTHER };

struct salvage_visitor {
	/* Returns 0 or -errno. An item has at most FRAME_INPUT_MAX bytes. */
	int (*take)(void *context, enum item_kind kind, const uint8_t *item, size_t bytes);
	void *context;
};

#endif
