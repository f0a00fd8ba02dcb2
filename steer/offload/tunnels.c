#include "steer/offload/tunnels.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

#include "base/macros.h"

bool traps_suit_decap(const struct match *traps, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (match_contains(&traps[i], &(struct match){ 0 }))
			return true;
	return false;
}

int refuse_trap_under_decap(const char *subject, struct error *err)
{
	return fail(err, 0,
		    "only copy packets, or keep them all from the host: `--tap take` with no "
		    "filter, or `drop: any` as the last rule",
		    "%s with decap: the filter is for the packet inside a tunnel, which flow rules "
		    "cannot test",
		    subject);
}

/* `port` is 0 for a protocol that has none. */
static struct match *list_classes(struct match *end, uint8_t protocol, uint16_t port)
{
	static const uint16_t ethertypes[] = { ETH_P_IP, ETH_P_IPV6 };

	for (size_t i = 0; i < ARRAY_SIZE(ethertypes); i++)
		for (enum rss_class inner = 0; inner < RSS_CLASSES; inner++)
			*end++ = (struct match){
				.value = { .ethertype = ethertypes[i],
					   .protocol = protocol,
					   .inner = 1 + inner,
					   .dst_port = port },
				.mask = { .ethertype = UINT16_MAX,
					  .protocol = UINT8_MAX,
					  .inner = UINT8_MAX,
					  .dst_port = port ? UINT16_MAX : 0 },
			};
	return end;
}

size_t inner_rules_list(struct match rules[INNER_RULES_MAX], const struct tunnel_set *set)
{
	struct match *end = rules;

	if (tunnel_set_has(set, TUNNEL_GRE))
		end = list_classes(end, IPPROTO_GRE, 0);
	for (const struct tunnel_port *it = set->ports; it < set->ports + set->port_count; it++)
		if (it->kind == TUNNEL_VXLAN || it->kind == TUNNEL_GENEVE)
			end = list_classes(end, IPPROTO_UDP, it->number);
	return end - rules;
}
