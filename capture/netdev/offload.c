#include "capture/netdev/offload.h"

#include <linux/ethtool.h>
#include <stdio.h>

#include "base/macros.h"
#include "capture/netdev/ethtool.h"

enum { FIRST_SEND_OFFLOAD = 2 };

static const char *list_from(size_t first, const char *interface_name, char text[OFFLOAD_TEXT_MAX])
{
	static const struct {
		const char *name;
		uint32_t command, bits;
	} offloads[] = {
		{ "gro", ETHTOOL_GGRO, 1 },
		{ "lro", ETHTOOL_GFLAGS, ETH_FLAG_LRO },
		[FIRST_SEND_OFFLOAD] = { "tso", ETHTOOL_GTSO, 1 },
		{ "gso", ETHTOOL_GGSO, 1 },
	};
	int used = 0;

	text[0] = '\0';
	for (size_t i = first; i < ARRAY_SIZE(offloads); i++) {
		struct ethtool_value value = { .cmd = offloads[i].command };

		if (!ethtool_ask(interface_name, &value) && value.data & offloads[i].bits)
			used += snprintf(text + used, (size_t)(OFFLOAD_TEXT_MAX - used), "%s%s off",
					 used ? " " : "", offloads[i].name);
	}
	return text;
}

const char *offloads_to_turn_off(const char *interface_name, char text[OFFLOAD_TEXT_MAX])
{
	return list_from(0, interface_name, text);
}

const char *send_offloads_to_turn_off(const char *interface_name, char text[OFFLOAD_TEXT_MAX])
{
	return list_from(FIRST_SEND_OFFLOAD, interface_name, text);
}
