#include "tests/nicsim/card/eswitch.h"

enum { VFS_ENABLED = 2 };

unsigned eswitch_wire_port(const int64_t switches[SWITCHES])
{
	return switches[SW_SWITCHDEV] ? switches[SW_VFS] + 2 : 1 + switches[SW_SECOND_PORT];
}

unsigned eswitch_count_ports(const int64_t switches[SWITCHES])
{
	unsigned own = eswitch_wire_port(switches);

	return switches[SW_SWITCHDEV] && switches[SW_LAG] ? 2 * own - 1 : own;
}

/* Only a BlueField represents the PF (eswitch_offloads.c:mlx5_eswitch_vport_has_rep). */
int eswitch_vport(const int64_t switches[SWITCHES], unsigned port)
{
	unsigned uplink = eswitch_wire_port(switches), vport = (port - 1) % uplink;

	if (port == uplink)
		return VPORT_UPLINK;
	return (vport ? vport <= VFS_ENABLED : switches[SW_BLUEFIELD]) ? (int)vport : VPORT_UNUSED;
}
