/*
 * Finds the RDMA device and port that belong to a network interface, and the other way round,
 * through bonds and VLAN devices. It only reads sysfs and netlink: it opens no device, needs no
 * privilege and keeps no state, so any thread may call it.
 */
#ifndef RCAP_CAPTURE_MLX5_DISCOVER_H
#define RCAP_CAPTURE_MLX5_DISCOVER_H

#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdbool.h>

#include "base/error.h"

#define MLX5_USE_KERNEL "use --backend kernel"

struct rdma_port {
	char device[IBV_SYSFS_NAME_MAX];
	char netdev[IF_NAMESIZE]; /* the interface on the device's own PCI function */
	uint8_t number;	   /* from 1. In switchdev mode only mlx5_device_open() can tell it */
	bool is_switchdev; /* the interface is the uplink of the card's switch */
	bool is_virtual;   /* a virtual function or a sub-function: it sees only its own vport */
	bool is_sub_function;
	uint16_t vlan_id; /* if the interface is a VLAN device on the port; or 0 */
};

/*
 * Finds the adapter's port that carries just this interface's frames. If there is none, `device`
 * still names any RDMA device that has to do with the interface, and is empty otherwise.
 */
int rdma_port_find(struct rdma_port *port, const char *name, struct error *err);

/* The same for an interface that is not a VLAN device, with sysfs at `root`. */
int rdma_port_find_under(const char *root, struct rdma_port *port, const char *name,
			 struct error *err);

/*
 * Finds the interface of a port that is named as "mlx5_0" or "mlx5_0:1". Returns 1; 0 if no RDMA
 * device has that name; or -1.
 */
int rdma_port_find_interface(const char *name, char found[IF_NAMESIZE], struct error *err);
int rdma_port_find_interface_under(const char *root, const char *name, char found[IF_NAMESIZE],
				   struct error *err);

/* Whether it is a virtual function or a sub-function, with or without an RDMA device. */
bool netdev_is_virtual_function(const char *interface_name);

/* Whether it stands for another function's port on the card's switch. */
bool netdev_is_representor(const char *interface_name);

/* Verbs counts ports in 8 bits, and a device may have more. */
bool rdma_device_has_port(const char *device, unsigned number);

/* Frames that found a full queue of any verbs program on the device. The count wraps. */
bool rdma_port_read_out_of_buffer(const struct rdma_port *port, uint32_t *count);

#endif
