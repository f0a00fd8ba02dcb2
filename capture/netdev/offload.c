#include "capture/netdev/offload.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"

const char *offloads_to_turn_off(const char *interface_name, char text[OFFLOAD_TEXT_MAX])
{
	static const struct {
		const char *name;
		uint32_t command, bits;
	} offloads[] = {
		{ "gro", ETHTOOL_GGRO, 1 },
		{ "lro", ETHTOOL_GFLAGS, ETH_FLAG_LRO },
		{ "tso", ETHTOOL_GTSO, 1 },
		{ "gso", ETHTOOL_GGSO, 1 },
	};
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), used = 0;

	text[0] = '\0';
	if (fd < 0)
		return text;
	for (size_t i = 0; i < ARRAY_SIZE(offloads); i++) {
		struct ethtool_value value = { .cmd = offloads[i].command };
		struct ifreq request = { .ifr_data = (void *)&value };

		snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface_name);
		if (!ioctl(fd, SIOCETHTOOL, &request) && value.data & offloads[i].bits)
			used += snprintf(text + used, (size_t)(OFFLOAD_TEXT_MAX - used), "%s%s off",
					 used ? " " : "", offloads[i].name);
	}
	close(fd);
	return text;
}
