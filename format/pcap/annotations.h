/*
 * What pcapng inputs hold besides packets, on its way to the outputs: comments, interface options,
 * statistics, name records and secrets. All is in host byte order.
 *
 * The file source owns it. The reading thread adds, and any thread may read what has been added,
 * which never changes or moves.
 */
#ifndef RCAP_FORMAT_PCAP_ANNOTATIONS_H
#define RCAP_FORMAT_PCAP_ANNOTATIONS_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/net/link.h"

#define ANNOTATIONS_BYTES_MAX (64 * MIB)
/* So that they fit a block beside rcap's own. */
#define SECTION_OPTIONS_MAX (64 * KIB)

/* A whole block, or options with no end marker. */
struct annotation {
	_Atomic(struct annotation *) next;
	size_t bytes;
	uint8_t data[];
};

struct annotation_list {
	_Atomic(struct annotation *) first;
	struct annotation *last;
};

/* Starts as all zeroes but for the window. */
struct annotations {
	struct time_window window;
	bool settled; /* the outputs are known, and the section's options are final */
	bool wants_blocks;
	bool wants_later; /* every output has room for a closing section */

	uint8_t section[SECTION_OPTIONS_MAX];
	size_t section_bytes;
	_Atomic size_t later_bytes; /* of comments that follow those, met once it was settled */
	struct annotation *interfaces[LINKS_MAX]; /* by link; set before the table has it */
	struct annotation_list statistics;	  /* by link, and stamped in nanoseconds */
	struct annotation_list blocks;		  /* secrets, names and the like */
	size_t bytes;
};

/* Uninitialised, and counted towards the limit. NULL past that, or for want of memory. */
struct annotation *annotation_new(struct annotations *annotations, size_t bytes);
void annotation_free(struct annotations *annotations, struct annotation *annotation);

/* Takes it over. */
void annotation_list_add(struct annotation_list *list, struct annotation *annotation);
/* The first, or the one after `previous`; NULL if there is none yet. */
const struct annotation *annotation_list_next(const struct annotation_list *list,
					      const struct annotation *previous);

void annotations_free(struct annotations *annotations);

#endif
