/*
 * The interfaces that a capture's packets came from, as pcapng describes them. The table only
 * grows: one thread adds, and any thread may read the entries below the count.
 */
#ifndef RCAP_BASE_NET_LINK_H
#define RCAP_BASE_NET_LINK_H

#include <stdbool.h>
#include <stdint.h>

#include "base/counter.h"
#include "base/error.h"
#include "base/net/loss.h"

enum { LINKS_MAX = 1024, LINK_NAME_MAX = 64 };

/* Totals since the capture began. */
struct link_losses {
	struct loss_count adapter;
	uint64_t adapter_gaps; /* as in struct losses */
	uint64_t kernel;
	struct missed missed;
};

struct link {
	uint32_t linktype;
	uint32_t pcap_flags; /* the high bits of a pcap header's link type: the FCS length */
	uint32_t snaplen;
	bool swapped; /* read from a file in the other byte order */
	char name[LINK_NAME_MAX];
	uint64_t bits_per_s; /* as a file states it, or 0 */
	unsigned twin;	     /* tells apart interfaces that one file describes alike: 0, 1, ... */
	unsigned recording; /* from 1 if recordings are kept apart: see capture/file/recordings.h */

	/* Live links only; the control thread keeps the losses current. */
	const char *_Atomic clock;     /* where the stamps come from; NULL if not live */
	_Atomic int64_t clock_lead_ns; /* how far that clock is ahead of UTC */
	struct counter losses[sizeof(struct link_losses) / sizeof(uint64_t)];
};

struct link_table {
	struct loss_refresh *refresh; /* NULL unless live links are being read */
	_Atomic unsigned count;
	struct link links[LINKS_MAX];
};

/*
 * One thread sets the losses. A reader in another may get some counts from before an update and
 * some from after it, but never half a count.
 */
void link_set_losses(struct link *link, const struct link_losses *losses);
struct link_losses link_get_losses(const struct link *link);

/* Whether the descriptions are equal. They may still be two interfaces: see `twin`. */
bool link_is_like(const struct link *a, const struct link *b);

/* Returns the index of the entry that equals link, adding one if need be; -1 if full. */
int link_table_add(struct link_table *table, const struct link *link, struct error *err);

/*
 * The first entry with the same link type and byte order, which can share a compiled filter with
 * this one. It may be this one.
 */
unsigned link_table_first_alike(const struct link_table *table, unsigned index);

#endif
