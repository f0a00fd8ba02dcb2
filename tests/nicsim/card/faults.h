/* Failures that a test has ordered: of verbs commands, and of the next frames. */
#ifndef NICSIM_CARD_FAULTS_H
#define NICSIM_CARD_FAULTS_H

#include "tests/nicsim/card/cq.h"

enum { FAILURES_MAX = 8 };

struct failure {
	const char *command; /* NULL for any */
	int code;
	uint64_t to_pass, to_fail;
};

/* Starts zeroed. */
struct faults {
	struct failure failures[FAILURES_MAX];
	size_t failure_count;
	uint8_t syndrome;		   /* of the next frame's CQE, or 0 */
	const struct nonsense *nonsense;   /* in the next frame's CQE, or NULL */
	uint64_t crc, discards, host_full; /* how many frames are still to be lost so */
};

/* Takes COMMAND:ERRNO[:NTH[:TIMES]], or "none". Returns an error text or NULL. */
const char *faults_order_failure(struct faults *faults, const char *order);

/* The errno that this command is to fail with, or 0. */
int faults_judge_command(struct faults *faults, const char *command, bool counts_as_any);

/* False if there is no such kind. */
bool faults_order_nonsense(struct faults *faults, const char *kind);

/* Puts the ordered error or nonsense into a frame's CQE. Returns whether there was any. */
bool faults_spoil(struct faults *faults, struct cqe *cqe);

#endif
