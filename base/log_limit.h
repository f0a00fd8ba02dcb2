/*
 * Thins out a log. Lines that differ only in their digits are of one kind, and each kind has its
 * own allowance, so a flood of one hides no other. Starts as all zeroes. For one thread at a time.
 */
#ifndef RCAP_BASE_LOG_LIMIT_H
#define RCAP_BASE_LOG_LIMIT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

#define LOG_PERIOD_NS (60 * NS_PER_S)

/* Lines of a kind in a period. Kinds past the most share the last allowance. */
enum { LOG_BURST = 5, LOG_KINDS_MAX = 32, LOG_SAMPLE_MAX = 512 };

struct log_kind {
	uint64_t hash, ends_ns;
	uint64_t count;		     /* in this period; 0 if the place is free */
	char latest[LOG_SAMPLE_MAX]; /* the start of the last line that was held back */
};

struct log_limit {
	struct log_kind kinds[LOG_KINDS_MAX];
};

/* Whether to print the line. */
bool log_limit_admit(struct log_limit *limit, const char *line, uint64_t now_ns);

/* Ends the periods that are over, or all at TIME_NEVER, and tells what each held back. */
void log_limit_expire(struct log_limit *limit, uint64_t now_ns,
		      void (*tell)(uint64_t suppressed, const char *latest));

#endif
