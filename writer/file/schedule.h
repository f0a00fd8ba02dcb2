/* When a sink's next file is due: by the clock, which may be set, or on request. For one thread. */
#ifndef RCAP_WRITER_FILE_SCHEDULE_H
#define RCAP_WRITER_FILE_SCHEDULE_H

#include "base/net/link.h"
#include "writer/file/period.h"

struct schedule {
	const struct link *link; /* whose clock stamps the packets; borrowed */
	struct period period;
	int64_t clock_offset_ns;     /* from the steady clock; a change means that it was set */
	uint64_t unsettled_until_ns; /* after a step back, stamps end no period until then */
	uint64_t requested_ns;	     /* when a request to rotate was first seen, or 0 */
};

void schedule_init(struct schedule *schedule, const struct link *link, uint64_t period_ns,
		   enum alignment alignment);

/* The present as packets are stamped: UTC, unless an adapter keeps its own time. */
uint64_t schedule_now_ns(const struct schedule *schedule);
/* Records from this time on belong in a later file. */
uint64_t schedule_end_ns(const struct schedule *schedule);

/*
 * No record from before *complete_ns is still to come. If that ends the period, it moves to
 * another, sets *complete_ns to when the new file begins, and returns true.
 */
bool schedule_follow_clock(struct schedule *schedule, uint64_t *complete_ns);
/* Call it while a request to rotate stands. True once the old file has had its packets. */
bool schedule_request_is_due(struct schedule *schedule, uint64_t complete_ns);

#endif
