/* Which tunnels to look into: what `decap vxlan:8472,erspan` says. Plain data. */
#ifndef RCAP_BASE_NET_TUNNEL_SET_H
#define RCAP_BASE_NET_TUNNEL_SET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum tunnel_kind {
	TUNNEL_VXLAN,
	TUNNEL_GENEVE,
	TUNNEL_TZSP,
	TUNNEL_GRE,    /* IP protocol 47, other than ERSPAN */
	TUNNEL_ERSPAN, /* IP protocol 47 too */
	TUNNEL_IPIP,   /* IP protocols 4 and 41 */
	TUNNEL_KINDS,
};

enum {
	TUNNEL_UDP_KINDS = 1 << TUNNEL_VXLAN | 1 << TUNNEL_GENEVE | 1 << TUNNEL_TZSP,
	TUNNEL_GRE_KINDS = 1 << TUNNEL_GRE | 1 << TUNNEL_ERSPAN,
	TUNNEL_PORTS_MAX = 16,
	TUNNEL_SET_TEXT_MAX = 256,
};

/* All zero is the empty set. */
struct tunnel_set {
	uint16_t kinds; /* a bit for each */
	uint16_t port_count;
	struct tunnel_port {
		uint16_t number, kind;
	} ports[TUNNEL_PORTS_MAX]; /* every UDP destination port, the usual ones too */
};

/* Every kind at its usual port, and VXLAN at 8472 too, which is Linux's default. */
extern const struct tunnel_set tunnel_set_all;

/* Adds a list such as "vxlan:8472,gre" or "all". */
int tunnel_set_parse(struct tunnel_set *set, const char *list, struct error *err);
/* A list that gives the same set. Returns text. */
const char *tunnel_set_text(const struct tunnel_set *set, char text[TUNNEL_SET_TEXT_MAX]);
/* Adds another set. A port that both have keeps its kind, and one with no room is left out. */
void tunnel_set_merge(struct tunnel_set *set, const struct tunnel_set *more);

static inline bool tunnel_set_has(const struct tunnel_set *set, enum tunnel_kind kind)
{
	return set->kinds >> kind & 1;
}

/* The kind that goes to this UDP port, or TUNNEL_KINDS. */
static inline enum tunnel_kind tunnel_set_kind_at(const struct tunnel_set *set, uint16_t port)
{
	for (unsigned i = 0; i < set->port_count; i++)
		if (set->ports[i].number == port)
			return set->ports[i].kind;
	return TUNNEL_KINDS;
}

/* Whether an IP packet of this protocol can be one of the set's tunnels. */
bool tunnel_set_uses_protocol(const struct tunnel_set *set, uint8_t protocol);

#endif
