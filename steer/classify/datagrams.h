/*
 * A table of the first fragments that one worker has seen lately, by which it judges the later
 * fragments. It holds bytes and not verdicts, so it stays valid across a reload. Its size is fixed,
 * and its pages are touched only when first needed. Entries expire by the packets' own time.
 *
 * Workers need not share one. RSS and the kernel's fanout hash no ports of any fragment, not even
 * of the first, and no flow rule with ports matches one. So all of a datagram comes by one queue.
 */
#ifndef RCAP_STEER_CLASSIFY_DATAGRAMS_H
#define RCAP_STEER_CLASSIFY_DATAGRAMS_H

#include "steer/analysis/fragment.h"

/* As long as Linux waits for the rest of an IPv4 datagram. */
enum { DATAGRAM_SECONDS = 30 };

struct datagrams;

struct datagram {
	struct datagram_key key;
	uint64_t time_ns; /* of the first fragment */
	uint64_t wanted;  /* the caller's: not 0 if its later fragments must not be lost */
	uint32_t wirelen; /* of the first fragment, from the IP header on */
	uint32_t bytes;	  /* at `head` */
	uint32_t seen;	  /* its data has come without a gap up to here */
	bool complete;
	uint8_t *head; /* the first fragment, by fragment_copy_as_whole() */
};

/*
 * For filters that read up to `reach` bytes. NULL if there is no memory. These three are for one
 * thread, which need not be the worker's. A table is freed when its last holder lets go.
 */
struct datagrams *datagrams_new(uint32_t reach);
void datagrams_free(struct datagrams *table);
/* Replaces `*table` by a hold on `other`, unless that keeps less of each datagram. */
void datagrams_share(struct datagrams **table, struct datagrams *other);

/* The most that a datagram's head can have. */
uint32_t datagrams_head_bytes(const struct datagrams *table);

/* For a first fragment. Always finds room. The result lasts until the next call. */
struct datagram *datagrams_begin(struct datagrams *table, const struct fragment *fragment,
				 const struct packet *packet);

/*
 * For a later fragment. NULL if its datagram is not known. It may have been evicted, so `*wanted`
 * is then the union of the `wanted` of the unfinished datagrams lately evicted from its bucket.
 */
struct datagram *datagrams_continue(struct datagrams *table, const struct fragment *fragment,
				    uint64_t time_ns, uint64_t *wanted);

#endif
