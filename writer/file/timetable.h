/* When a sink's next file is due: by the clock, which may be set, or on request. For one thread. */
#ifndef RCAP_WRITER_FILE_TIMETABLE_H
#define RCAP_WRITER_FILE_TIMETABLE_H

#include "base/net/link.h"
#include "writer/file/period.h"

struct timetable {
	const struct link *link; /* whose clock stamps the packets; borrowed */
	struct period period;
	int64_t clock_offset_ns;
	uint64_t unsettled_until_ns, requested_ns;
};

void timetable_init(struct timetable *timetable, const struct link *link, uint64_t period_ns,
		    enum alignment alignment);

/* The present as packets are stamped: UTC, unless an adapter keeps its own time. */
uint64_t timetable_now_ns(const struct timetable *timetable);
/* Records from this time on belong in a later file. */
uint64_t timetable_end_ns(const struct timetable *timetable);

/*
 * No record from before *complete_ns is still to come. If that ends the period, it moves to
 * another, sets *complete_ns to when the new file begins, and returns true.
 */
bool timetable_follow_clock(struct timetable *timetable, uint64_t *complete_ns);
/* Call it while a request to rotate stands. True once the old file has had its packets. */
bool timetable_request_is_due(struct timetable *timetable, uint64_t complete_ns);

#endif
