#include "steer/analysis/tunnel_cover.h"

#include <errno.h>
#include <netinet/in.h>

#include "base/net/protocols.h"

static int add_protocol(struct cover *cover, const struct tunnel_set *set, enum family family,
			uint8_t protocol)
{
	struct cube cube = cube_whole(family, false);

	cube.ranges[FIELD_PROTOCOL] = (struct range){ protocol, protocol };
	if (family == FAMILY_IPV4)
		cube.ranges[FIELD_FRAGMENT] = (struct range){ 0, 0 };
	if (protocol != IPPROTO_UDP)
		return cover_append(cover, &cube);
	for (const struct tunnel_port *it = set->ports; it < set->ports + set->port_count; it++) {
		cube.ranges[FIELD_DST_PORT] = (struct range){ it->number, it->number };
		if (cover_append(cover, &cube))
			return -ENOMEM;
	}
	return 0;
}

int tunnel_cover_add(struct cover *cover, const struct tunnel_set *set)
{
	for (unsigned protocol = 0; set->kinds && protocol <= UINT8_MAX; protocol++) {
		bool is_used = tunnel_set_uses_protocol(set, protocol);

		if (is_used && add_protocol(cover, set, FAMILY_IPV4, protocol))
			return -ENOMEM;
		/* A cube cannot see what follows an extension header. */
		if ((is_used || ipv6_extensions[protocol] & EXTENSION_PARSED) &&
		    add_protocol(cover, set, FAMILY_IPV6, protocol))
			return -ENOMEM;
	}
	return 0;
}
