#include "cli/term/listing_time.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "decode/summary/text.h"

/* Slow, so it is called only when the second changes. */
static void word_seconds(struct listing_time *clock, uint64_t seconds)
{
	time_t time = (time_t)seconds;
	struct tm local = { 0 };

	clock->shown_s = seconds;
	if (clock->style == TIME_SINCE_EPOCH) {
		snprintf(clock->seconds, sizeof(clock->seconds), "%" PRIu64, seconds);
	} else if (clock->style == TIME_SINCE_PREVIOUS || clock->style == TIME_SINCE_FIRST) {
		/* The hours go on past 23, where tcpdump would lose the days. */
		snprintf(clock->seconds, sizeof(clock->seconds), "%02" PRIu64 ":%02u:%02u",
			 seconds / 3600, (unsigned)(seconds / 60 % 60), (unsigned)(seconds % 60));
	} else {
		localtime_r(&time, &local);
		strftime(clock->seconds, sizeof(clock->seconds),
			 clock->style == TIME_WITH_DATE ? "%F %T" : "%T", &local);
	}
}

char *listing_time_put(struct listing_time *clock, char *at, uint64_t time_ns)
{
	uint32_t fraction_ns;

	if (clock->style == TIME_LEFT_OUT)
		return at;
	if (clock->style == TIME_SINCE_PREVIOUS || clock->style == TIME_SINCE_FIRST) {
		uint64_t from_ns = clock->has_begun ? clock->reference_ns : time_ns;

		clock->reference_ns = clock->style == TIME_SINCE_FIRST ? from_ns : time_ns;
		*at++ = time_ns < from_ns ? '-' : ' ';
		time_ns = time_ns < from_ns ? from_ns - time_ns : time_ns - from_ns;
	}
	if (!clock->has_begun || time_ns / NS_PER_S != clock->shown_s)
		word_seconds(clock, time_ns / NS_PER_S);
	clock->has_begun = true;
	fraction_ns = (uint32_t)(time_ns % NS_PER_S);
	at = text_put(text_put(at, clock->seconds), ".");
	at = clock->in_nanoseconds ? text_digits(at, fraction_ns, 9)
				   : text_digits(at, fraction_ns / NS_PER_US, 6);
	return text_put(at, " ");
}
