/* From a network interface to its RDMA device, through sysfs. Needs no privilege. */
#ifndef RCAP_CAPTURE_MLX5_DISCOVER_H
#define RCAP_CAPTURE_MLX5_DISCOVER_H

#include <infiniband/verbs.h>

#include "capture/interface.h"

struct rdma_port {
	char device[IBV_SYSFS_NAME_MAX];
	uint8_t number; /* from 1 */
};

int rdma_port_find(struct rdma_port *port, const struct interface *interface, struct error *err);

#endif
