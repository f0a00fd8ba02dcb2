/*
 * `rcap selftest`: judges, from a finished survey, each thing that rcap assumes about an adapter. A
 * check passes, fails, or is not made, for want of the right traffic or because one that it rests
 * on has failed. The result is plain data that the caller owns. Nothing here touches the adapter.
 */
#ifndef RCAP_DIAGNOSE_SELFTEST_H
#define RCAP_DIAGNOSE_SELFTEST_H

#include "diagnose/survey.h"

enum check_verdict { CHECK_NOT_MADE, CHECK_PASSED, CHECK_FAILED };

/* The texts hold no address, and nothing from a frame. */
struct check {
	const char *name, *claim;
	enum check_verdict verdict;
	bool is_spoiled; /* it failed, or rests on one that did */
	char detail[256];
};

enum { CHECKS_MAX = 96 };

struct selftest {
	struct check checks[CHECKS_MAX];
	unsigned count;
	uint64_t received, sent; /* packets of the host's, within the window */
	uint64_t offloaded;	 /* those of them that were never on the wire in that form */
};

void selftest_judge(struct selftest *selftest, const struct survey *survey);

/* The rest is for the checks. */

void check_conclude(struct check *check, enum check_verdict verdict, const char *fmt, ...)
	PRINTF_LIKE(3, 4);

/* Adds a check, and returns it if it can be made: `rests_on` is NULL, or has not failed. */
struct check *selftest_begin(struct selftest *selftest, const char *name, const char *claim,
			     const char *rests_on);

/* A check that reads the survey as a whole. */
struct whole_check {
	const char *name, *claim, *rests_on;
	void (*make)(struct check *check, const struct survey *survey);
};

void selftest_make_checks(struct selftest *selftest, const struct survey *survey,
			  const struct whole_check *checks, size_t count);

/* Each adds some checks, which may rest on those that the ones above it add. */
void selftest_judge_queues(struct selftest *selftest, const struct survey *survey);
void selftest_judge_frames(struct selftest *selftest, const struct survey *survey);
void selftest_judge_totals(struct selftest *selftest, const struct survey *survey);
void selftest_judge_trials(struct selftest *selftest, const struct survey *survey);
void selftest_judge_spread(struct selftest *selftest, const struct survey *survey);
void selftest_judge_tunnels(struct selftest *selftest, const struct survey *survey);
void selftest_judge_clock(struct selftest *selftest, const struct survey *survey);

#endif
