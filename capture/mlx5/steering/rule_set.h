/*
 * The flow rules of one steering, sorted for comparing two sets and indexed for matching a frame in
 * software. A set never changes, so threads may share one.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_RULE_SET_H
#define RCAP_CAPTURE_MLX5_STEERING_RULE_SET_H

#include "base/error.h"
#include "base/net/match_index.h"

/*
 * In one of the adapter's flow tables a single rule wins, and nothing says which. So each kind of
 * rule has its own table. This is the order in which rules go in: the copies before any trap (a
 * take or a drop), and the takes before the drops to which they are exceptions.
 */
enum table { COPY_COMMON, COPY_GROUP, TAKE_GROUP, TAKE_COMMON, DROP_ALL, TABLE_COUNT };

/* Sets of tables. */
enum {
	TABLES_COPY = 1 << COPY_COMMON | 1 << COPY_GROUP,
	TABLES_TRAP = 1 << TAKE_GROUP | 1 << TAKE_COMMON | 1 << DROP_ALL,
};

enum table table_of(const struct match *rule);

/* Orders rules by table, mask and value. Equal ones are one entry to the adapter. */
int rule_compare(const struct match *a, const struct match *b);

struct rule_set {
	unsigned tables; /* those that have a rule */
	size_t count;
	struct match *rules; /* in order, and no two equal */

	struct match_index *indexes[TABLE_COUNT]; /* NULL for an empty table */
};

/* Copies the rules. Of equal ones, that of the lowest group stays. */
struct rule_set *rule_set_new(const struct match *rules, size_t count, struct error *err);
void rule_set_free(struct rule_set *set);

/* The rule that compares equal, or NULL. */
const struct match *rule_set_find(const struct rule_set *set, const struct match *rule);

/* Those of the `packets` that a rule of these tables matches. */
uint64_t rule_set_match(const struct rule_set *set, unsigned tables, const struct match_key *keys,
			uint64_t packets);

#endif
