/*
 * The entries that a source has in the adapter's flow tables, and the flow group of each
 * (base/net/flow_group.h). The adapter does not say where it puts an entry, so this follows the
 * driver's arithmetic, which holds while no other program uses the table. It only keeps the books:
 * the handles are the caller's. For the control thread.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_ENTRIES_H
#define RCAP_CAPTURE_MLX5_STEERING_ENTRIES_H

#include "base/net/flow_group.h"
#include "capture/mlx5/steering/rule_set.h"

struct flow_entry {
	struct match rule;
	struct match part; /* of the rule, by rss_split(): what this entry matches */
	/* An IP spec implies the EtherType, so the same frames can be matched by two masks. */
	bool omits_ethertype;
	bool is_new;
	struct ibv_flow *handle;   /* NULL unless it is in the adapter */
	struct large_group *group; /* NULL if it has one to itself */
	size_t peers;		   /* how many in the list have its mask, itself included */
};

struct large_group {
	struct match like;
	bool omits_ethertype;
	size_t entries;
};

/* Starts zeroed. The owner frees `list`. */
struct flow_entries {
	/*
	 * By table, and then by mask. Inner rules come first, and then the masks with most entries.
	 */
	struct flow_entry *list;
	size_t count;
	struct large_group large[TABLE_COUNT][FLOW_GROUPS_LARGE];
	size_t groups[TABLE_COUNT];
};

/*
 * Lists the entries of those rules that have none yet, and marks only these as new. Inner rules get
 * none unless `inner` is set.
 */
int flow_entries_extend(struct flow_entries *entries, const struct rule_set *rules, bool split,
			bool inner, struct error *err);
/* Takes those with no handle off the list. */
void flow_entries_prune(struct flow_entries *entries);

/* Each notes what the adapter has just done. The entry need not be on the list. */
void flow_entries_enter(struct flow_entries *entries, struct flow_entry *entry);
void flow_entries_leave(struct flow_entries *entries, const struct flow_entry *entry);

/*
 * The first of the peers that should be made anew under their other mask, or NULL. Either they then
 * get a large group, or they give one up to a mask with more entries.
 */
struct flow_entry *flow_entries_find_misplaced(struct flow_entries *entries);

#endif
