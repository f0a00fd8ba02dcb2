/*
 * Finds a network interface by any name that a user may give it. The result is a snapshot, as plain
 * data. Nothing here needs a privilege, and any thread may call.
 */
#ifndef RCAP_CAPTURE_NETDEV_INTERFACE_H
#define RCAP_CAPTURE_NETDEV_INTERFACE_H

#include <net/if.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct interface {
	char name[IF_NAMESIZE];
	unsigned index; /* 0 for "any" */
	unsigned mtu;
	unsigned flags;	   /* IFF_UP and the like */
	uint32_t linktype; /* how its packets are framed in a capture */
	int numa_node;	   /* of its device, or NODE_ANY */
};

/*
 * Takes an interface's name or alternative name, an alias such as "ens1:1", an RDMA port such as
 * "mlx5_0" or "mlx5_0:1", or "any". What it finds has the interface's own name.
 */
int interface_find(struct interface *interface, const char *name, struct error *err);
/* The index of what interface_find() would find, or 0. */
unsigned interface_index_of(const char *name);
/* Whether the names are equal, or lead to one interface. */
bool interface_names_match(const char *a, const char *b);
int interface_check_up(const struct interface *interface, struct error *err);

#endif
