/* The adapter's state: its link, its firmware, and whether it is plugged in. */
#ifndef NICSIM_CARD_DEVICE_H
#define NICSIM_CARD_DEVICE_H

#include <linux/net_tstamp.h>
#include <stdbool.h>

struct nic;

struct device {
	const char *netdev_name;
	bool has_tso;
	bool has_rdma; /* the RDMA device is registered */
	bool has_failed, is_cable_out;
	bool is_active; /* the port carries frames */
	struct hwtstamp_config stamping;
};

/* Makes the view, and plugs the adapter in. The sibling may be NULL. */
void device_start(struct nic *nic, const char *sibling);

/* Follows the interface's settings, and tells every context when the port's state changes. */
void device_refresh(struct nic *nic);

void device_set_link(struct nic *nic, bool is_up);

/* The port falls silent, and only destroying still works. */
void device_fail_firmware(struct nic *nic);

/* Open contexts lose their objects, and stay dead for good. */
void device_unplug_rdma(struct nic *nic);
void device_unplug(struct nic *nic);

/* Brings back whatever is missing, with working firmware. */
void device_plug(struct nic *nic);

/* The number of the port that the wire is on. */
unsigned device_port(const struct nic *nic);

#endif
