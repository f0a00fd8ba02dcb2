/*
 * The checks that make up a diagnosis, a file for each. They add their findings to it, and return
 * false if memory is short.
 */
#ifndef RCAP_DECODE_RDMA_DIAGNOSIS_CHECKS_H
#define RCAP_DECODE_RDMA_DIAGNOSIS_CHECKS_H

#include "decode/rdma/diagnosis.h"

/* Up to this many troubles of a kind are each worth naming, even if none stands out. */
enum { NAMED_ANYWAY_MAX = 3 };

bool check_failures(struct rdma_diagnosis *diagnosis);
bool check_loss(struct rdma_diagnosis *diagnosis);
bool check_delay(struct rdma_diagnosis *diagnosis);
bool check_backpressure(struct rdma_diagnosis *diagnosis);
/* After check_backpressure(), which finds the priorities that are paused. */
bool check_priority(struct rdma_diagnosis *diagnosis);

/* Events, and the packets that they came among. */
struct incidence {
	uint64_t events, packets;
};

/* Whether a part has far more events than the rest of the whole would let one expect by chance. */
static inline bool incidence_stands_out(struct incidence part, struct incidence whole)
{
	double others = (double)(whole.events - part.events);
	double expected =
		others * (double)part.packets / (double)MAX(whole.packets - part.packets, 1);

	return whole.events == part.events || (double)part.events >= 4 * expected + 4;
}

#define FIGURE(name, value) ((struct rdma_figure){ name, (double)(value) })

#endif
