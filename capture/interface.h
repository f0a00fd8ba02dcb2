/* What the kernel says about a network interface. None of it needs a privilege. */
#ifndef RCAP_CAPTURE_INTERFACE_H
#define RCAP_CAPTURE_INTERFACE_H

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

int interface_find(struct interface *interface, const char *name, struct error *err);
int interface_check_up(const struct interface *interface, struct error *err);

#endif
