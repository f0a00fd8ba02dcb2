/*
 * How long pause frames stopped each priority. A port that is paused runs a timer for each: a new
 * frame replaces it, and 0 ends it, so the sum of the quanta would overstate the time.
 *
 * It starts as zeroes, and belongs to the analysis.
 */
#ifndef RCAP_DECODE_RDMA_PAUSES_H
#define RCAP_DECODE_RDMA_PAUSES_H

#include "base/net/link.h"
#include "decode/rdma/input/frame.h"

enum { PAUSERS_MAX = 4096, MAC_BYTES = 6, WHOLE_LINK = PRIORITIES, PAUSE_CLASSES };

/* A quantum is 512 bit times, so each timer runs at the link's speed and at this one. */
#define REFERENCE_BITS_PER_S UINT64_C(100000000000)
enum pause_speed { AT_LINK_SPEED, AT_REFERENCE_SPEED, PAUSE_SPEEDS };

struct pause_timer {
	uint64_t pauses, set_ns;
	uint16_t quanta;
	double earlier_ns[PAUSE_SPEEDS]; /* the time paused before it was last set */
};

/* A port that sends pause frames. */
struct pauser {
	struct pauser_key {
		uint8_t mac[MAC_BYTES]; /* zeroes if the capture does not have it */
		uint16_t link;
		uint32_t interface_index;
	} key;
	uint64_t bits_per_s; /* 0 if not known */
	struct pause_timer timers[PAUSE_CLASSES];
};

struct pauses {
	uint64_t bits_per_s;		/* of all links, or 0 to go by the table */
	const struct link_table *links; /* may be NULL */
	uint64_t left_out;		/* frames of senders past the limit */
	uint32_t count, slots[2 * PAUSERS_MAX];
	struct pauser pausers[PAUSERS_MAX];
};

void pauses_note(struct pauses *pauses, const struct rdma_frame *frame,
		 const struct packet *packet);
double pause_length_ns(uint16_t quanta, uint64_t bits_per_s);
/* Up to `end_ns`. The priority may be WHOLE_LINK. NAN if the speed is not known. */
double pauser_time_ns(const struct pauser *pauser, unsigned priority, enum pause_speed speed,
		      uint64_t end_ns);

#endif
