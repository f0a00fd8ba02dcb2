/*
 * The RDMA device's ports. In switchdev mode there is one for each vport of the card's switch: the
 * PF, every possible VF, and then the uplink. Under LAG the other function's follow, without an
 * uplink of their own (Linux eswitch.c:mlx5_esw_vports_init, ib_rep.c:mlx5_ib_vport_rep_load).
 */
#ifndef NICSIM_CARD_ESWITCH_H
#define NICSIM_CARD_ESWITCH_H

#include "tests/nicsim/card/switches.h"

enum { VPORT_UNUSED = -1, VPORT_UPLINK = 0xffff };

unsigned eswitch_count_ports(const int64_t switches[SWITCHES]);

/* The number of the port that the wire is on. */
unsigned eswitch_wire_port(const int64_t switches[SWITCHES]);

/* For switchdev mode: the vport that a port represents, or VPORT_UNUSED. */
int eswitch_vport(const int64_t switches[SWITCHES], unsigned port);

#endif
