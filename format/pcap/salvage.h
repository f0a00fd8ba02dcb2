/*
 * Finds the intact packets of a file that rcap was writing when it, or the power, went. A hole is a
 * stretch that is not understood: zeros, garbage, and any packet that they may have touched. Where
 * that cannot be told for sure, it errs towards the hole. For one thread at a time.
 */
#ifndef RCAP_FORMAT_PCAP_SALVAGE_H
#define RCAP_FORMAT_PCAP_SALVAGE_H

#include <stdatomic.h>

#include "format/pcap/record.h"

/* What the file is taken for if its header is lost. */
struct salvage_hint {
	bool compressed;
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

	bool needs_copy; /* no cut can make a valid file of all its packets; else: */
	uint64_t whole_bytes;
	uint8_t end[8]; /* what must follow those */
	size_t end_bytes;
};

/* An item is a pcap header, a pcap record or a pcapng block, decompressed. */
enum item_kind { ITEM_HEADER, ITEM_INTERFACE, ITEM_PACKET, ITEM_OTHER };

struct salvage_visitor {
	/* Returns 0 or -errno. An item has at most FRAME_INPUT_MAX bytes. */
	int (*take)(void *context, enum item_kind kind, const uint8_t *item, size_t bytes);
	void *context;
};

/* Whether it is empty, starts as rcap's files do or with zeros, or soon has packets as theirs. */
bool salvage_recognises(int fd);

/*
 * Reads the file, changes nothing, and gives each intact item to the visitor, which may be NULL.
 * Returns 0 or -errno, and -ECANCELED soon after *stop. Free the result either way.
 */
int salvage_survey(int fd, struct salvage_hint hint, const struct salvage_visitor *visitor,
		   const atomic_bool *stop, struct salvage *found);
void salvage_free(struct salvage *found);

#endif
