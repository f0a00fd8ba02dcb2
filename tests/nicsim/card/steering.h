/* The flow tables, which all processes share. */
#ifndef NICSIM_CARD_STEERING_H
#define NICSIM_CARD_STEERING_H

#include "tests/nicsim/card/qp.h"
#include "tests/nicsim/card/switches.h"

/* Priority p has table 2p for DONT_TRAP rules and 2p + 1 for the rest. */
enum { PRIORITY_MAX = 15, MULTICAST_TABLE = 32, TABLES, STEERING_BUCKETS = 1 << 16 };

/*
 * How mlx5_create_auto_grouped_flow_table() divides a table: large groups, and then groups of one
 * entry. Groups are numbered here in the order of their slots.
 */
enum {
	TABLE_ENTRIES = 65536,
	LARGE_GROUPS = 6,
	LARGE_ENTRIES = TABLE_ENTRIES / (LARGE_GROUPS + 1),
	GROUPS = LARGE_GROUPS + TABLE_ENTRIES - LARGE_GROUPS * LARGE_ENTRIES,
};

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
	bool is_elsewhere; /* on a port with no cable */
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
	struct mask *mask; /* NULL outside the tables */
	struct flow *flows;
	unsigned group;
	bool counts; /* the entry's count action, which all its counters share */
};

/* All entries with one mask in one table. */
struct mask {
	TAILQ_ENTRY(mask) link;
	struct fields bits;
	unsigned variant;
	unsigned entries;
};

struct steering {
	const int64_t *switches;
	struct table {
		TAILQ_HEAD(, mask) masks;
		const struct mask *large[LARGE_GROUPS]; /* of those that have entries */
		uint16_t group_entries[GROUPS];
		unsigned entries, groups;
	} tables[TABLES];
	LIST_HEAD(bucket, entry) buckets[STEERING_BUCKETS];
	struct entry sniffers, elsewhere;
	TAILQ_HEAD(, flow) flows;
};

/* The RDMA tables come before the users', and take the RoCE frames that are for this host. */
enum way { WAY_RECEIVED, WAY_ROCE, WAY_SENT };

enum fate { FATE_PASSED, FATE_TRAPPED, FATE_DROPPED };

/* The entries that a frame met, and whether it goes on to the host or the wire. */
struct verdict {
	const struct entry *entries[2 * (TABLES + 1)];
	unsigned count;
	enum fate fate;
};

void steering_init(struct steering *steering, const int64_t switches[SWITCHES]);

/* Returns 0, -EEXIST or -ENOSPC. */
int steering_add(struct steering *steering, struct flow *flow);
void steering_remove(struct steering *steering, struct flow *flow);

void steering_judge(const struct steering *steering, const struct fields *fields, enum way way,
		    struct verdict *verdict);

/* A flow that delivers into the queue, or NULL. */
struct flow *steering_find_feeder(const struct steering *steering, const struct rq *rq);

#endif
