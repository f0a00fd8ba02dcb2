/*
 * The kinds of packet that an adapter spreads over its queues by their ports. One queue pair can
 * hash only one IP version and one kind of port (Linux hw/mlx5/qp.c:create_rss_raw_qp_tir), so each
 * class has its own, and a flow rule that holds several classes is split. Any thread may call.
 */
#ifndef RCAP_BASE_NET_RSS_CLASS_H
#define RCAP_BASE_NET_RSS_CLASS_H

#include "base/net/match.h"

enum rss_class { RSS_TCP_IPV4, RSS_UDP_IPV4, RSS_TCP_IPV6, RSS_UDP_IPV6, RSS_CLASSES };

struct rss_traffic {
	const char *name;
	uint16_t ethertype;
	uint8_t protocol;
};

extern const struct rss_traffic rss_classes[RSS_CLASSES];

/*
 * The first class that the rule can match, or else one that hashes its addresses. For an inner
 * rule, that of the packet inside.
 */
enum rss_class rss_class_of(const struct match *rule);

enum { RSS_PARTS_MAX = RSS_CLASSES + 1 };

/*
 * Splits a rule into parts that each hold one class at most, and together match what it does.
 * Returns their number. Unlike other rules, a part may mask just one bit of the protocol.
 *
 * The parts are disjoint, unless the rule names no EtherType. No rule can say "not IP", so the last
 * part is then the rule itself, and IP packets are spread only if the others win over it.
 */
unsigned rss_split(struct match parts[RSS_PARTS_MAX], const struct match *rule);

#endif
