/*
 * What one pcapng file states of the packets that its capture lost: isb_ifdrop, isb_osdrop and
 * epb_dropcount. A loss that is stated both ways counts once. It starts as zeroes, the caller owns
 * it, and the reader's thread adds to it.
 */
#ifndef RCAP_FORMAT_PCAP_DROPS_H
#define RCAP_FORMAT_PCAP_DROPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DROPS_MAX = 4096 }; /* the last takes in any more */

/* So many packets were lost, somewhere between the two times. */
struct drop {
	uint64_t packets, from_ns, to_ns;
};

struct drops {
	struct drop *items;
	size_t count, capacity;
	bool is_stated;			    /* even as 0 */
	bool failed;			    /* for want of memory */
	struct interface_drops *interfaces; /* of the section that is being read */
	size_t interface_count, interface_capacity;
};

void drops_start_section(struct drops *drops);
/* For every packet. `lost` is its epb_dropcount, or NULL. */
void drops_note_packet(struct drops *drops, unsigned interface, uint64_t time_ns,
		       const uint64_t *lost);
/* A statistics block counts from its start time, which is 0 if it gives none. */
void drops_note_statistics(struct drops *drops, unsigned interface, struct drop since_start);
void drops_destroy(struct drops *drops);

static inline uint64_t drops_sum(uint64_t packets, uint64_t more)
{
	return packets + more < more ? UINT64_MAX : packets + more;
}

#endif
