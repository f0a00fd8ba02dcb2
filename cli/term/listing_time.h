/* The time at the start of each line of a listing, in tcpdump's forms. For one thread. */
#ifndef RCAP_CLI_TERM_LISTING_TIME_H
#define RCAP_CLI_TERM_LISTING_TIME_H

#include <stdbool.h>
#include <stdint.h>

/* By how often -t is given. */
enum time_style {
	TIME_OF_DAY,
	TIME_LEFT_OUT,
	TIME_SINCE_EPOCH,
	TIME_SINCE_PREVIOUS,
	TIME_WITH_DATE,
	TIME_SINCE_FIRST,
};

enum { LISTING_TIME_MAX = 48 };

/* The caller sets the first two, and the rest starts as zeroes. */
struct listing_time {
	enum time_style style;
	bool in_nanoseconds;
	bool has_begun;
	uint64_t reference_ns;
	uint64_t shown_s; /* the second that `seconds` shows */
	char seconds[32];
};

/* With a blank after it. It works as the functions of decode/summary/text.h do. */
char *listing_time_put(struct listing_time *clock, char *at, uint64_t time_ns);

#endif
