/*
 * A source's flow rules in the adapter, and the counters of what they match. It owns the verbs
 * handles. The kernel removes the rules when the device is closed, so they do not outlive even a
 * killed process (Linux core/rdma_core.c:uverbs_destroy_ufile_hw). For the control thread.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_FLOW_RULES_H
#define RCAP_CAPTURE_MLX5_STEERING_FLOW_RULES_H

#include "capture/mlx5/rss.h"
#include "capture/mlx5/steering/rule_set.h"

struct flow_rules;

/* Borrows both, and installs nothing. */
struct flow_rules *flow_rules_new(struct mlx5_device *device, struct mlx5_rss *rss,
				  struct error *err);
/* Accepts NULL. */
void flow_rules_close(struct flow_rules *self);

/* Fails if the adapter refuses rules with this action. Delivers nothing. Needs CAP_NET_RAW. */
int flow_rules_prepare(struct flow_rules *self, enum match_action action, struct error *err);

/*
 * Installs those of the rules that are not there yet, or on failure none. None may equal an
 * installed rule of another group. With several rings, each is split by class of packets.
 * Inner rules go in only then, and only if the adapter takes them. Needs CAP_NET_RAW. Keeps no
 * pointer to `rules`.
 */
int flow_rules_add(struct flow_rules *self, const struct rule_set *rules, struct error *err);
/* Removes every rule but these. NULL removes those of the last flow_rules_add(). */
void flow_rules_keep(struct flow_rules *self, const struct rule_set *kept);

/*
 * Rules that went in beside an older set may have found no large flow group free. This moves them
 * to those that are free now, and no frame is lost or doubled. Needs CAP_NET_RAW.
 */
void flow_rules_regroup(struct flow_rules *self);

/* How many flow groups the rules take in these tables (TABLES_), if no other program uses them. */
size_t flow_rules_count_groups(const struct flow_rules *self, unsigned tables);

/* False once the adapter has refused to split a rule by class. Such rules then go in whole. */
bool flow_rules_can_split(const struct flow_rules *self);

enum inner_rss {
	INNER_RSS_AS_ASKED,
	INNER_RSS_REFUSED,
	INNER_RSS_LATE, /* its rules went in behind others, which may win over them */
};

/* How the inner rules of the last flow_rules_add() fared. */
enum inner_rss flow_rules_inner_rss(const struct flow_rules *self);

/* Copies all that the port receives and sends. Only the first call's class is spread by ports. */
int flow_rules_sniff(struct flow_rules *self, enum rss_class spread, struct error *err);

/* Ends delivery. The counts can still be read. */
void flow_rules_stop(struct flow_rules *self);

/* Fails if a rule that should have gone is still in the adapter. */
int flow_rules_check(const struct flow_rules *self, struct error *err);

/* Each asks the firmware, and gives LOSS_UNKNOWN if it cannot tell. */
uint64_t flow_rules_count_steered(const struct flow_rules *self);
uint64_t flow_rules_count_discarded(const struct flow_rules *self);

#endif
