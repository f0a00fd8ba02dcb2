/*
 * A plan is what to ask of an adapter and of the kernel, so that every packet that the rules want
 * arrives: a list of flow rules, and a socket filter.
 *
 * On the kernel path the socket filter does all the work. On an adapter, flow rules deliver most
 * frames, and the socket filter passes only what they cannot see: sent frames, fragments and
 * malformed headers. Either may deliver too much, since each packet is checked exactly later on.
 *
 * Planning touches no device. The caller owns the plan, and any thread may call.
 */
#ifndef RCAP_STEER_OFFLOAD_PLAN_H
#define RCAP_STEER_OFFLOAD_PLAN_H

#include <linux/filter.h>

#include "base/net/rss_class.h"
#include "base/net/tunnel_set.h"
#include "steer/filter/filter.h"
#include "steer/offload/flow_rules.h"
#include "steer/offload/needs.h"

/* net.core.optmem_max is 20 KiB before Linux 6.9. The filter being replaced counts too. */
enum { PLAN_SOCKET_MEMORY_BYTES = 19 * 1024 };

struct plan_options {
	/* True: flow rules, and a socket filter for just what they cannot see. False: no rules. */
	bool mirror;
	/* With `mirror`: the rules keep what is recorded from the host, and must be exact. */
	bool take;
	enum direction direction; /* the socket filter passes only this one, exactly */
	bool loopback_once;	  /* drop the sent copy of what crosses a loopback device */
	uint32_t snaplen;	  /* the kernel may cut packets to this or the filter's reach */
	struct tunnel_set decap;  /* these are removed before the rules see a packet */
	bool dedup;		  /* so are duplicates */
	/* What the plan is widened to fit; 0 for the PLAN_ default. */
	size_t rules_max, masks_max, socket_memory_bytes;
};

struct plan {
	struct match *rules;
	size_t rule_count;
	struct sock_fprog socket_filter;
	enum rss_class main_class; /* the one that it asks for most, for a sniffer to spread */
	bool may_match_roce;	   /* which an adapter that offloads it shows only to a sniffer */
	bool needs_direction;	   /* which a sniffer cannot tell */
	bool widened;		   /* the copying rules did not fit the budget as they were */
};

/*
 * The socket filter is for a SOCK_RAW packet socket if the link type is Ethernet, and for a
 * SOCK_DGRAM one if not. With `mirror`, the received frames that it passes are whole, and
 * base/net/match_index.h tells which of them the rules deliver too.
 * The caller frees the plan, which keeps no pointer to the filter.
 */
int plan_build(struct plan *plan, const struct filter *filter, const struct plan_options *options,
	       struct error *err);
void plan_free(struct plan *plan);

/* The flow groups that its rules take with several queues. */
struct plan_groups {
	int copies, own_copies, traps;
};

/* `take` is as in the options. Returns 0 or -ENOMEM. */
int plan_count_groups(struct plan_groups *groups, const struct plan *plan, bool take);

/*
 * As plan_build(), from covers. The rules come in this order: takes, drops, the copies of groups 1
 * and up, the common copies, and inner rules.
 */
int plan_compose(struct plan *plan, const struct plan_needs *needs,
		 const struct plan_options *options, struct error *err);

#endif
