#include "capture/mlx5/device.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define LOAD_VERBS "load the ib_uverbs module and install the libibverbs providers"
#define ALLOW_NODE "let the capturing user open /dev/infiniband/uverbs*"
#define GRANT_NET_RAW "run as root or grant CAP_NET_RAW, outside any user namespace"

/* For a failure whose only remedy is the kernel path. */
#define FAIL_UNFIT(err, code, ...) \
	({ \
		error_set(err, code, MLX5_USE_KERNEL, __VA_ARGS__); \
		(err)->kind = ERROR_ADAPTER_UNFIT; \
		-1; \
	})

/* MLX5DV_CONTEXT_FLAGS_REAL_TIME_TS, which the headers of older rdma-core lack. */
enum { CONTEXT_REAL_TIME_TS = 1 << 7 };

int mlx5_device_fail(const struct mlx5_device *device, int code, const char *action,
		     struct error *err)
{
	if (code == EPERM)
		return fail(err, code, GRANT_NET_RAW, "cannot %s on %s without CAP_NET_RAW", action,
			    device->port.device);
	return FAIL_UNFIT(err, code, "cannot %s on %s", action, device->port.device);
}

int mlx5_device_unblock(const struct mlx5_device *device, int fd, struct error *err)
{
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0)
		return mlx5_device_fail(device, errno, "set up events", err);
	return 0;
}

static int open_context(struct mlx5_device *device, struct error *err)
{
	const char *name = device->port.device;
	struct ibv_device **list, **entry;

	/*
	 * Without this, libibverbs refuses to free the objects of a device that has been removed
	 * (ibv_open_device(3)).
	 */
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
	entry = list = ibv_get_device_list(NULL);
	if (!list)
		return fail(err, errno, LOAD_VERBS, "cannot list the RDMA devices");
	while (*entry && strcmp(ibv_get_device_name(*entry), name) != 0)
		entry++;
	if (!*entry) {
		fail(err, 0, LOAD_VERBS, "libibverbs does not list %s", name);
	} else if (!mlx5dv_is_supported(*entry)) {
		FAIL_UNFIT(err, 0, "%s is not an mlx5 device", name);
	} else {
		device->context = ibv_open_device(*entry);
		if (!device->context)
			fail(err, errno, ALLOW_NODE, "cannot open %s", name);
	}
	ibv_free_device_list(list);
	return device->context ? 0 : -1;
}

enum vport { VPORT_UNKNOWN, VPORT_NONE, VPORT_OTHER, VPORT_UPLINK };

/* An unused port gives an error, and so does Linux before 5.14 (hw/mlx5/std_types.c). */
static enum vport ask_vport(struct ibv_context *context, unsigned port)
{
#ifdef MLX5DV_QUERY_PORT_VPORT /* since rdma-core 35 */
	struct mlx5dv_port info = { 0 };

	if (mlx5dv_query_port(context, port, &info))
		return VPORT_UNKNOWN;
	if (!(info.flags & MLX5DV_QUERY_PORT_VPORT))
		return VPORT_NONE;
	return info.vport == UINT16_MAX ? VPORT_UPLINK : VPORT_OTHER;
#else
	(void)context;
	(void)port;
	return VPORT_UNKNOWN;
#endif
}

/*
 * In switchdev mode a flow rule sees only its port's vport. The uplink is its function's last port,
 * but under LAG the other function's follow (Linux hw/mlx5/ib_rep.c), so it has to be asked for.
 */
static int find_uplink(struct mlx5_device *device, struct error *err)
{
	struct rdma_port *port = &device->port;

	if (!rdma_device_has_port(port->device, 2))
		return 0;
	for (unsigned number = 1; rdma_device_has_port(port->device, number); number++) {
		enum vport vport = ask_vport(device->context, number);

		port->is_switchdev =
			vport == VPORT_UNKNOWN ? port->is_switchdev : vport != VPORT_NONE;
		if (vport == VPORT_NONE)
			return 0;
		if (vport != VPORT_UPLINK)
			continue;
		if (number > UINT8_MAX)
			return fail(
				err, 0,
				"give the card fewer VFs and SFs (mlxconfig), or " MLX5_USE_KERNEL,
				"the uplink is port %u of %s, and flow rules reach only port 255",
				number, port->device);
		port->number = (uint8_t)number;
		return 0;
	}
	if (port->is_switchdev)
		return fail(err, 0, "that needs Linux 5.14 and rdma-core 35; or " MLX5_USE_KERNEL,
			    "%s is in switchdev mode, and does not say which port is its uplink",
			    port->device);
	return 0;
}

static int check_abilities(struct mlx5_device *device, struct error *err)
{
	struct mlx5dv_context direct = { .comp_mask = MLX5DV_CONTEXT_MASK_STRIDING_RQ |
						      MLX5DV_CONTEXT_MASK_TUNNEL_OFFLOADS };
	const char *name = device->port.device;
	struct ibv_port_attr port;
	int code = ibv_query_port(device->context, device->port.number, &port);

	if (!code)
		code = ibv_query_device_ex(device->context, NULL, &device->attr);
	if (!code)
		code = mlx5dv_query_device(device->context, &direct);
	if (code)
		return mlx5_device_fail(device, code, "query the port", err);
	device->striding = direct.striding_rq_caps;
	device->parses_tunnels = direct.tunnel_offloads_caps;
	device->other_stamps =
		direct.flags & CONTEXT_REAL_TIME_TS ? STAMPS_TIME_OF_DAY : STAMPS_NONE;

	if (port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return FAIL_UNFIT(
			err, 0,
			"port %u of %s has an InfiniBand link, and flow rules need Ethernet",
			device->port.number, name);
	/*
	 * comp_mask is echoed even by a card with no striding RQ (libmlx5
	 * mlx5.c:_mlx5dv_query_device), so only the capabilities tell.
	 */
	if (!ibv_is_qpt_supported(device->striding.supported_qpts, IBV_QPT_RAW_PACKET))
		return FAIL_UNFIT(err, 0, "%s has no striding RQ for raw packets", name);
	if (!device->attr.rss_caps.max_rwq_indirection_table_size)
		return FAIL_UNFIT(err, 0, "%s has no RSS for raw packets", name);
	return 0;
}

int mlx5_device_open(struct mlx5_device *device, const char *interface_name, struct error *err)
{
	if (rdma_port_find(&device->port, interface_name, err) || open_context(device, err) ||
	    find_uplink(device, err) || check_abilities(device, err) ||
	    mlx5_device_unblock(device, device->context->async_fd, err))
		return -1;
	device->pd = ibv_alloc_pd(device->context);
	if (!device->pd)
		return mlx5_device_fail(device, errno, "allocate a protection domain", err);
	return 0;
}

void mlx5_device_close(struct mlx5_device *device)
{
	if (device->pd)
		ibv_dealloc_pd(device->pd);
	if (device->context)
		ibv_close_device(device->context);
}

/* Link changes are not among these: queues and rules survive them. */
static bool event_is_fatal(enum ibv_event_type type)
{
	return type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
	       type == IBV_EVENT_QP_FATAL;
}

const struct ibv_wq *mlx5_device_take_events(struct mlx5_device *device)
{
	struct ibv_async_event event;

	while (ibv_get_async_event(device->context, &event) == 0) {
		ibv_ack_async_event(&event);
		if (event.event_type == IBV_EVENT_WQ_FATAL)
			return event.element.wq;
		device->is_gone |= event.event_type == IBV_EVENT_DEVICE_FATAL;
		if (!event_is_fatal(event.event_type) || device->has_failed)
			continue;
		device->has_failed = true;
		error_set(&device->failure, 0, MLX5_SEE_DMESG, "%s has stopped delivering: %s",
			  device->port.device,
			  device->is_gone ? "its firmware failed, or it was removed"
					  : ibv_event_type_str(event.event_type));
	}
	/* Any other failure means that the kernel has closed the device under us. */
	if (errno == EAGAIN || errno == EINTR)
		return NULL;
	if (!device->has_failed)
		error_set(&device->failure, errno, MLX5_SEE_DMESG, "%s is gone",
			  device->port.device);
	device->has_failed = device->is_gone = true;
	return NULL;
}

bool mlx5_device_read_ticks(const struct mlx5_device *device, uint64_t *ticks)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	if (ibv_query_rt_values_ex(device->context, &values))
		return false;
	/* libmlx5 leaves the whole count here, unconverted (verbs.c:mlx5_query_rt_values). */
	*ticks = (uint64_t)values.raw_clock.tv_nsec;
	return true;
}
