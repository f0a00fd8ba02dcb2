/*
 * Flow rules under `decap`: which may keep packets from the host, and which spread a tunnel over
 * the queues. There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_OFFLOAD_TUNNELS_H
#define RCAP_STEER_OFFLOAD_TUNNELS_H

#include "base/net/rss_class.h"
#include "base/net/tunnel_set.h"

/*
 * Whether these takes and drops are exact under `decap`. Any that tells packets apart would leave
 * those in tunnels to the host, or keep tunnels from it whatever they carry.
 */
bool traps_suit_decap(const struct match *traps, size_t count);
/* Fails with the reason why they are not. `subject` is what cannot be done. */
int refuse_trap_under_decap(const char *subject, struct error *err);

enum { INNER_RULES_MAX = 2 * (TUNNEL_PORTS_MAX + 1) * RSS_CLASSES };

/* Lists the inner rules (base/net/match.h) for those of the set that an adapter may parse. */
size_t inner_rules_list(struct match rules[INNER_RULES_MAX], const struct tunnel_set *set);

#endif
