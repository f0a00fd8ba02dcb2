/* The flow tables, which all processes share. */
#ifndef NICSIM_STEERING_H
#define NICSIM_STEERING_H

#include "qp.h"

/* Priority p has table 2p for DONT_TRAP rules and 2p + 1 for the rest. */
enum { PRIORITY_MAX = 15, MULTICAST_TABLE = 32, TABLES, STEERING_BUCKETS = 1 << 16 };

enum { COUNTER_POINTS_MAX = 64 };

struct counters {
	struct object object;
	uint64_t values[2]; /* packets and bytes */
	struct mlx5_ib_flow_counters_desc points[COUNTER_POINTS_MAX];
	unsigned point_count;
};

struct rule {
	struct fields value, mask;
	bool is_sniffer, dont_trap, drops;
	unsigned priority, table;
	uint32_t tag;
	struct qp *qp;
	struct counters *counters; /* or NULL */
};

struct flow {
	struct object object;
	TAILQ_ENTRY(flow) link;
	struct rule rule;
	struct entry *entry;
	struct flow *sibling; /* the next in the same entry */
	uint64_t hits;
};

/* The flows with one mask and value in one table. */
struct entry {
	LIST_ENTRY(entry) link;
	struct group *group; /* NULL for the sniffers' */
	struct flow *flows;
	bool is_alone; /* in a hardware group of one entry */
};

/* All entries with one mask in one table. */
struct group {
	TAILQ_ENTRY(group) link;
	struct fields mask;
	unsigned entries, large_groups, large_entries;
};

struct steering {
	struct table {
		TAILQ_HEAD(, group) groups;
		unsigned large_groups, lone_entries;
	} tables[TABLES];
	LIST_HEAD(bucket, entry) buckets[STEERING_BUCKETS];
	struct entry sniffers;
	TAILQ_HEAD(, flow) flows;
};

enum fate { FATE_PASSED, FATE_TRAPPED, FATE_DROPPED };

/* The entries that a frame met, and whether it goes on to the host or the wire. */
struct verdict {
	const struct entry *entries[TABLES + 1];
	unsigned count;
	enum fate fate;
};

void steering_init(struct steering *steering);

/* Returns 0, -EEXIST or -ENOSPC. */
int steering_add(struct steering *steering, struct flow *flow);
void steering_remove(struct steering *steering, struct flow *flow);

void steering_judge(const struct steering *steering, const struct fields *fields, bool is_sent,
		    struct verdict *verdict);

/* A flow that delivers into the queue, or NULL. */
struct flow *steering_find_feeder(const struct steering *steering, const struct rq *rq);

#endif
