/*
 * A filter may not compile for every link type in the inputs. This keeps the reasons, and at the
 * end names the files that held such packets. The file source owns it, and one thread at a time may
 * use it.
 */
#ifndef RCAP_CAPTURE_FILE_REFUSALS_H
#define RCAP_CAPTURE_FILE_REFUSALS_H

#include "capture/file/inventory.h"

/* A kind is a link type in one byte order. Any beyond these count as the last. */
enum { LINK_KINDS = 64, REASON_MAX = 256 };

/* Starts as all zeroes. */
struct refusals {
	uint8_t kinds[LINKS_MAX]; /* by link */
	unsigned link_count, kind_count;
	uint64_t refused, refused_if_undirected; /* by kind */
	char reasons[LINK_KINDS][REASON_MAX];
};

/* The bit of the link's kind, as in struct file. */
uint64_t refusals_kind(struct refusals *refusals, const struct link_table *links, unsigned link);
/* Of all the links of this one's kind. The reason is copied. */
void refusals_add(struct refusals *refusals, const struct link_table *links, unsigned link,
		  bool only_undirected, const char *reason);
/* Counts the files as unread. */
void refusals_report(const struct refusals *refusals, struct inventory *inventory);

#endif
