#include "tests/nicsim/card/device.h"

#include <infiniband/verbs.h>

#include "tests/nicsim/card/eswitch.h"
#include "tests/nicsim/card/nic.h"
#include "tests/nicsim/host/view.h"
#include "tests/nicsim/verbs/events.h"

unsigned device_port(const struct nic *nic)
{
	return eswitch_wire_port(nic->switches);
}

void device_refresh(struct nic *nic)
{
	struct device *device = &nic->device;
	bool was_active = device->is_active;
	mode_t mask = umask(0);
	struct context *context;

	netdev_refresh(&nic->netdev);
	sysfs_follow_uppers(&nic->sysfs);
	umask(mask);
	device->is_active = nic->netdev.is_up && !device->is_cable_out && !device->has_failed;
	if (device->is_active == was_active || device->has_failed)
		return;
	TAILQ_FOREACH(context, &nic->contexts, link)
		if (!context->is_idle)
			events_send_async(context->async_fd, device_port(nic),
					  device->is_active ? IBV_EVENT_PORT_ACTIVE
							    : IBV_EVENT_PORT_ERR);
}

static void carrier_show(struct nic *nic)
{
	netdev_set_carrier(&nic->netdev, !nic->device.is_cable_out && !nic->device.has_failed);
	device_refresh(nic);
}

void device_set_link(struct nic *nic, bool is_up)
{
	nic->device.is_cable_out = !is_up;
	carrier_show(nic);
}

static void fatal_announce(struct nic *nic)
{
	struct context *context;

	TAILQ_FOREACH(context, &nic->contexts, link)
		events_send_async(context->async_fd, 0, IBV_EVENT_DEVICE_FATAL);
}

void device_fail_firmware(struct nic *nic)
{
	if (nic->device.has_failed)
		return;
	nic->device.has_failed = true;
	carrier_show(nic);
	fatal_announce(nic);
}

void device_unplug_rdma(struct nic *nic)
{
	struct context *context;

	if (!nic->device.has_rdma)
		return;
	nic->device.has_rdma = false;
	sysfs_remove_rdma(&nic->sysfs);
	fatal_announce(nic);
	TAILQ_FOREACH(context, &nic->contexts, link)
		context_disassociate(context);
}

void device_unplug(struct nic *nic)
{
	device_unplug_rdma(nic);
	sysfs_remove_netdev(&nic->sysfs);
	netdev_destroy(&nic->netdev);
	device_refresh(nic);
}

void device_plug(struct nic *nic)
{
	struct device *device = &nic->device;
	mode_t mask = umask(0);

	if (nic->netdev.fd < 0)
		device_unplug(nic); /* what is left, if someone deleted the interface */
	else if (device->has_failed)
		device_unplug_rdma(nic);
	device->has_failed = false;
	if (nic->netdev.fd < 0) {
		device->stamping = (struct hwtstamp_config){ 0 };
		netdev_create(&nic->netdev, device->netdev_name, device->has_tso);
		sysfs_add_netdev(&nic->sysfs, device->netdev_name);
	}
	if (!device->has_rdma) {
		nic->out_of_buffer = nic->shown_out_of_buffer = 0;
		sysfs_add_rdma(&nic->sysfs);
	}
	device->has_rdma = true;
	umask(mask);
	carrier_show(nic);
}

void device_start(struct nic *nic, const char *sibling)
{
	mode_t mask = umask(0);

	view_build();
	view_add_clock();
	netdev_init(&nic->netdev);
	if (sibling)
		netdev_create_idle(sibling);
	sysfs_init(&nic->sysfs, nic->switches, sibling);
	umask(mask);
	device_plug(nic);
}
