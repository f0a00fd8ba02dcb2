/*
 * Takes programs apart into their paths, and merges the paths that start alike. A path is a list of
 * conditions, each of the form "this expression lies in this range". trie.h makes the result quick
 * to search. It is used while rules are compiled, by one thread.
 */
#ifndef RCAP_STEER_TRIE_PATHS_H
#define RCAP_STEER_TRIE_PATHS_H

#include "steer/trie/machine.h"

/* What follows a condition that holds. Any smaller number is the id of a program that accepts. */
#define THEN_MORE UINT32_MAX	      /* the conditions whose parent it is */
#define THEN_NOTHING (UINT32_MAX - 1) /* it is there because its expression may abort */

struct condition {
	uint32_t parent; /* the number of the condition before it, or 0 */
	uint32_t expression, low, high;
	uint32_t then;
};

/* All zeroes is empty. */
struct paths {
	struct records expressions, conditions;
};

/*
 * Returns 0, -ENOMEM, or -E2BIG if the program loops or has too many paths. Some of them may then
 * have been added, which does no harm if the caller runs the program as well.
 */
int paths_add(struct paths *paths, const struct bpf_program *program, uint32_t id);
void paths_free(struct paths *paths);

#endif
