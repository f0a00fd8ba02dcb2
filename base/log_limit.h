/*
 * Rate-limits a log. Lines that differ only in their digits are of one kind, and each kind has its
 * own allowance, so a flood of one kind hides no other. A struct log_limit starts as all zeroes,
 * and is for one thread at a time.
 */
#ifndef RCAP_BASE_LOG_LIMIT_H
#define RCAP_BASE_LOG_LIMIT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

#define LOG_PERIOD_NS (60 * NS_PER_S)

/* LOG_BURST lines of each kind pass in a period. Further kinds share the last entry. */
enum { LOG_BURST = 5, LOG_KINDS_MAX = 32, LOG_SAMPLE_MAX = 512 };

struct log_kind {
	uint64_t hash, ends_ns;
	uint64_t count;		     /* in this period; 0 if the entry is free */
	char latest[LOG_SAMPLE_MAX]; /* the start of the last line that was held back */
};

struct log_limit {
	struct log_kind kinds[LOG_KINDS_MAX];
};

/* Whether to print the line. */
bool log_limit_admit(struct log_limit *limit, const char *line, uint64_t now_ns);

/*
 * Ends the periods that are over, or all of them at TIME_NEVER. Calls tell() for each kind that had
 * lines suppressed.
 */
void log_limit_expire(struct log_limit *limit, uint64_t now_ns,
		      void (*tell)(uint64_t suppressed, const char *latest));

#endif
