/*
 * Puts the parts of the ConnectX source together. A received frame meets them in this order:
 *
 *	steering/flow_rules	a rule matches it, and names a queue pair (QP)
 *	rss			the QP hashes it to one of the rings
 *	ring			the card writes it into that ring's buffer, and then writes a
 *				completion queue entry (CQE) that says where
 *	drain, cqe		the worker turns CQEs into a batch of packets
 *	clock, timebase		the card's ticks become UTC
 *	receiver		lends the batch as a struct queue, and sleeps when there is none
 *	steering/overlap	discards it if another copy of it is the one to keep
 *
 * Ordinary flow rules never see what the host sends (Linux hw/mlx5/fs.c:mlx5_ib_create_flow). So
 * under the mirror and take taps each worker also has a packet socket, for sent frames and for
 * whatever else the rules cannot pick.
 *
 * Sources named as "Linux FILE" in this folder are in drivers/infiniband/ or in
 * drivers/net/ethernet/mellanox/mlx5/core/. "libmlx5" is rdma-core's providers/mlx5/, and "DPDK" is
 * its mlx5 driver.
 */
#include "capture/mlx5/mlx5.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "capture/mlx5/bus/settings.h"
#include "capture/mlx5/losses.h"
#include "capture/mlx5/sizing.h"
#include "capture/mlx5/steering/notices.h"
#include "capture/mlx5/steering/steerer.h"
#include "capture/packet/kernel.h"

enum { NOTABLE_OFFSET_NS = 100000000 };

struct mlx5_source {
	struct source source;
	struct live_config config;
	struct mlx5_device device;
	struct timebase timebase;

	/* These three are unused if only sent frames are wanted. */
	struct mlx5_rings *rings;
	struct mlx5_rss rss;
	struct flow_rules *flow_rules;
	struct ring_shape fitted; /* zero if they have the shape that was wanted */

	struct mlx5_losses losses;

	/* Under a sniffer they pass nothing, and only notice if the interface goes. */
	struct source *sockets;

	/* These change the steering under traffic, and keep one copy of each frame meanwhile. */
	struct steerer steerer;
	struct overlap overlap;
	struct shift_relay shifts[WORKERS_MAX];
	struct vlan_relay vlans[WORKERS_MAX];
	struct steering_notices notices;
	bool has_started, told_of_misnumbered;
};

static struct mlx5_source *mlx5_of(struct source *source)
{
	return CONTAINER_OF(source, struct mlx5_source, source);
}

static void tell_of_no_clock(const struct mlx5_source *mlx5)
{
	char text[ERROR_TEXT_MAX];
	struct error why = { 0 };
	bool lacks_phc = mlx5->timebase.reads_phc && phc_check(&mlx5->device.phc, &why);

	notify(mlx5->config.notifier,
	       "%s: the clock of %s cannot be read, so packets are stamped as rcap gets "
	       "them%s%s%s%s",
	       mlx5->config.interface.name, mlx5->device.port.device, lacks_phc ? ": " : "",
	       lacks_phc ? error_text(&why, text) : "", why.remedy ? "; " : "", why.remedy ?: "");
}

/* Not before a tap has been accepted, or a fallback would say it all twice. */
static void tell_of_start(const struct mlx5_source *mlx5)
{
	const struct notifier *notifier = mlx5->config.notifier;
	const char *name = mlx5->config.interface.name, *device = mlx5->device.port.device;
	const struct timebase *timebase = &mlx5->timebase;

	if (mlx5->device.port.is_sub_function)
		notify(notifier,
		       "%s is a sub-function: like a virtual function, it sees its own traffic and "
		       "multicast, and more only if the adapter's switch sends it there",
		       name);
	else if (mlx5->device.port.is_virtual)
		notify(notifier,
		       "%s is a virtual function: it sees its own traffic and multicast, and more "
		       "only if it is trusted and promiscuous (ip link set PF vf N trust on)",
		       name);
	if (mlx5->fitted.log_strides)
		notify(notifier,
		       "%s: memory is short (ulimit -l), so each ring has only %g MiB in %u "
		       "strides; bursts may be lost",
		       name, (double)ring_shape_bytes(&mlx5->fitted) / MIB,
		       ring_shape_strides(&mlx5->fitted));
	bus_settings_tell(&mlx5->device, &mlx5->config);
	if (timebase->stamps == STAMPS_NONE)
		tell_of_no_clock(mlx5);
	else if (mlx5->config.adapter_time && !timebase->keeps_own)
		notify(notifier, "%s: %s does not give its time of day, so stamps are on UTC", name,
		       device);
	else if (llabs(timebase->offset_ns) >= NOTABLE_OFFSET_NS)
		notify(notifier, "%s: the clock of %s is %.3f s %s UTC; stamps are %s", name,
		       device, (double)llabs(timebase->offset_ns) / NS_PER_S,
		       timebase->offset_ns > 0 ? "ahead of" : "behind",
		       timebase->keeps_own ? "on its time" : "converted to UTC");
}

static int sniff(struct mlx5_source *mlx5, const struct steering *steering, struct error *err)
{
	if (match_any_traps(steering->rules, steering->rule_count))
		return fail(err, 0, "start again with the mirror tap",
			    "%s: the sniff tap only copies, so it cannot take or drop packets",
			    mlx5->config.interface.name);
	if (flow_rules_sniff(mlx5->flow_rules, steering->main_class, err))
		return -1;
	notices_tell_of_sniffer(&mlx5->notices, &mlx5->config, steering);
	return 0;
}

static int steer_by_rules(struct mlx5_source *mlx5, const struct steering *steering,
			  struct error *err)
{
	enum match_action action = mlx5->config.tap == TAP_TAKE ? MATCH_TAKE : MATCH_COPY;

	if (flow_rules_prepare(mlx5->flow_rules, action, err) ||
	    steerer_steer(&mlx5->steerer, steering, err))
		return -1;
	notices_tell_of_rules(&mlx5->notices, &mlx5->config, steering, mlx5->flow_rules);
	return 0;
}

static int mlx5_steer(struct source *source, const struct steering *steering, struct error *err)
{
	struct mlx5_source *mlx5 = mlx5_of(source);

	if (!mlx5->rings)
		return mlx5->sockets->ops->steer(mlx5->sockets, steering, err);
	if (mlx5->config.tap == TAP_SNIFF ? sniff(mlx5, steering, err)
					  : steer_by_rules(mlx5, steering, err))
		return -1;
	if (!mlx5->has_started)
		tell_of_start(mlx5);
	mlx5->has_started = true;
	mlx5_losses_refresh(&mlx5->losses);
	return 0;
}

static int mlx5_service(struct source *source, struct error *err)
{
	struct mlx5_source *mlx5 = mlx5_of(source);
	const struct live_config *config = &mlx5->config;

	mlx5_rings_take_events(mlx5->rings, &mlx5->device);
	if (mlx5->device.has_failed) {
		*err = mlx5->device.failure;
		return -1;
	}
	if (mlx5->rings &&
	    (flow_rules_check(mlx5->flow_rules, err) ||
	     mlx5_rings_mend(mlx5->rings, config->interface.name, config->notifier, err)))
		return -1;
	overlap_collect(&mlx5->overlap);
	timebase_update(&mlx5->timebase);
	return mlx5->sockets->ops->service(mlx5->sockets, err);
}

/*
 * The rules go first. The rings end only when the last frames that matched have had time to land.
 */
static void mlx5_stop(struct source *source)
{
	struct mlx5_source *mlx5 = mlx5_of(source);

	if (mlx5->flow_rules)
		flow_rules_stop(mlx5->flow_rules);
	mlx5->sockets->ops->stop(mlx5->sockets);
	if (mlx5->rings) {
		clock_sleep(RING_SETTLE_NS);
		mlx5_rings_stop(mlx5->rings);
	}
	mlx5_losses_stop(&mlx5->losses);
}

static void tell_of_misnumbered(struct mlx5_source *mlx5)
{
	if (mlx5->told_of_misnumbered)
		return;
	mlx5->told_of_misnumbered = true;
	notify(mlx5->config.notifier,
	       "%s: %s numbers its WQEs in a way that rcap does not expect; no packet is lost by "
	       "that, but please run rcap selftest and report it",
	       mlx5->config.interface.name, mlx5->device.port.device);
}

static void mlx5_losses(struct source *source, struct losses *losses)
{
	struct mlx5_source *mlx5 = mlx5_of(source);

	mlx5->sockets->ops->losses(mlx5->sockets, losses);
	mlx5_losses_read(&mlx5->losses, losses);
	if (losses->misnumbered)
		tell_of_misnumbered(mlx5);
}

/* Rules, then queues, then memory: the card must never have a way to memory that is gone. */
static void mlx5_close(struct source *source)
{
	struct mlx5_source *mlx5 = mlx5_of(source);

	flow_rules_close(mlx5->flow_rules);
	mlx5_rss_close(&mlx5->rss);
	mlx5_rings_close(mlx5->rings);
	mlx5_device_close(&mlx5->device);
	if (mlx5->sockets)
		mlx5->sockets->ops->close(mlx5->sockets);
	steerer_destroy(&mlx5->steerer);
	overlap_destroy(&mlx5->overlap);
	free(mlx5);
}

static int open_sockets(struct mlx5_source *mlx5, struct error *err)
{
	struct live_config config = mlx5->config;
	struct sock_filter code[RSS_PROGRAM_MAX];
	struct sock_fprog fanout = { .filter = code };

	config.buffer_bytes = sizing_socket_bytes(&config);
	/* Flow rules come before a port's address filter, but not before its switch. */
	config.promiscuous &= config.tap == TAP_MIRROR || mlx5->device.port.is_virtual;
	mlx5->config.promiscuous = config.promiscuous;
	if (config.tap == TAP_SNIFF)
		config.workers = 1;
	if (config.direction != DIRECTION_OUT)
		fanout.len =
			mlx5_rss_fanout(code, &mlx5->device, config.worker_groups, config.workers);
	mlx5->sockets = kernel_source_open_with_fanout(&config, &fanout, err);
	return mlx5->sockets ? 0 : -1;
}

static int open_stamped_rings(struct mlx5_source *mlx5, enum stamps stamps, struct error *err)
{
	timebase_start(&mlx5->timebase, &mlx5->device, stamps, mlx5->config.adapter_time);
	mlx5->rings = sizing_open_rings(&mlx5->device, &mlx5->config, &mlx5->timebase,
					&mlx5->fitted, err);
	return mlx5->rings ? 0 : -1;
}

static int open_rings(struct mlx5_source *mlx5, struct error *err)
{
	const struct live_config *config = &mlx5->config;

	/* A card that cannot stamp with ticks says so only when a queue asks for them. */
	if (open_stamped_rings(mlx5, STAMPS_TICKS, err) &&
	    (err->code != EOPNOTSUPP || open_stamped_rings(mlx5, mlx5->device.other_stamps, err)))
		return -1;
	if (mlx5_rss_open(&mlx5->rss, &mlx5->device, mlx5->rings, config->worker_groups,
			  config->workers, err))
		return -1;
	mlx5->flow_rules = flow_rules_new(&mlx5->device, &mlx5->rss, err);
	if (!mlx5->flow_rules)
		return -1;
	mlx5_losses_start(&mlx5->losses, &mlx5->device, mlx5->rings, mlx5->flow_rules);
	return 0;
}

static struct queue *ring_queue(struct mlx5_source *mlx5, unsigned worker)
{
	struct queue *queue = mlx5_rings_queue(mlx5->rings, worker);
	uint16_t vlan_id = mlx5->device.port.vlan_id;

	return vlan_id ? vlan_relay_init(&mlx5->vlans[worker], queue, vlan_id) : queue;
}

/* The kernel stamps on UTC. If the rings are on the card's time of day, the sockets must be too. */
static struct queue *socket_queue(struct mlx5_source *mlx5, unsigned worker)
{
	struct queue *queue = mlx5->sockets->queues[worker][0];

	if (!mlx5->timebase.keeps_own)
		return queue;
	return shift_relay_init(&mlx5->shifts[worker], queue, &mlx5->timebase.utc_to_own);
}

/*
 * Gives each worker its queues. A sniffer delivers each frame once, so it needs no overlap check.
 */
static void connect_queues(struct mlx5_source *mlx5)
{
	mlx5->source.socket_drops = mlx5->sockets->socket_drops;
	mlx5->source.ring_drops = mlx5->losses.ring_drops;
	for (unsigned i = 0; i < mlx5->config.workers; i++) {
		enum way way = mlx5->config.worker_groups[i] ? WAY_GROUP_RING : WAY_COMMON_RING;
		struct queue **queues = mlx5->source.queues[i];

		if (mlx5->config.tap == TAP_SNIFF) {
			queues[0] = ring_queue(mlx5, i);
			continue;
		}
		queues[0] = overlap_wrap(&mlx5->overlap, socket_queue(mlx5, i), WAY_SOCKET);
		if (mlx5->rings)
			queues[1] = overlap_wrap(&mlx5->overlap, ring_queue(mlx5, i), way);
	}
	mlx5->steerer = (struct steerer){ .flow_rules = mlx5->flow_rules,
					  .rss = &mlx5->rss,
					  .overlap = &mlx5->overlap,
					  .sockets = mlx5->sockets,
					  .clock = timebase_clock(&mlx5->timebase) };
}

static int configure(struct mlx5_source *mlx5, const struct live_config *config, struct error *err)
{
	mlx5->config = *config;
	mlx5->device.phc = config->phc;
	if (config->tap != TAP_SNIFF)
		return 0;
	memset(mlx5->config.worker_groups, 0, sizeof(mlx5->config.worker_groups));
	if (config->direction != DIRECTION_ANY)
		return fail(err, 0, "leave out -Q, or use --tap mirror",
			    "the sniff tap cannot tell sent frames from received ones");
	return 0;
}

bool mlx5_source_possible(const struct interface *interface)
{
	struct rdma_port port;
	struct error ignored;

	return rdma_port_find(&port, interface->name, &ignored) == 0;
}

/*
 * On older kernels a fork makes pinned pages copy-on-write, and the card may then go on writing to
 * the child's. libibverbs prevents that on request (ibv_fork_init(3)).
 */
int mlx5_allow_fork(struct error *err)
{
	int code;

	setenv("RDMAV_HUGEPAGES_SAFE", "1", 0);
	code = ibv_fork_init();
	return code ? fail(err, code, NULL, "cannot prepare libibverbs for a fork") : 0;
}

bool mlx5_source_expected(const struct interface *interface)
{
	struct rdma_port port;
	struct error ignored;

	rdma_port_find(&port, interface->name, &ignored);
	return *port.device;
}

static void mlx5_describe(struct source *source, struct adapter_facts *facts)
{
	const struct mlx5_source *mlx5 = mlx5_of(source);

	*facts = (struct adapter_facts){
		.port = mlx5->device.port.number,
		.bus = bus_settings_allowed(&mlx5->device, mlx5->config.bus),
		.stamps_packets = mlx5->timebase.stamps != STAMPS_NONE,
		.keeps_own_time = mlx5->timebase.keeps_own,
		.parses_tunnels = mlx5->device.parses_tunnels,
		.knows_clock_offset = mlx5->timebase.knows_offset,
		.clock_offset_ns = mlx5->timebase.offset_ns,
		.locked_bytes_wanted = sizing_default_locked_bytes(&mlx5->device, &mlx5->config),
	};
	snprintf(facts->device, sizeof(facts->device), "%s", mlx5->device.port.device);
}

struct source *mlx5_source_open(const struct live_config *config, struct error *err)
{
	static const struct source_ops ops = {
		mlx5_steer, mlx5_service, mlx5_stop, mlx5_losses, mlx5_close, mlx5_describe,
	};
	struct mlx5_source *mlx5 = aligned_alloc(CACHE_LINE, sizeof(*mlx5));

	if (!mlx5) {
		fail(err, errno, NULL, "cannot allocate the mlx5 source");
		return NULL;
	}
	memset(mlx5, 0, sizeof(*mlx5));
	mlx5->source.ops = &ops;
	/* Sockets before rings, so that a lack of CAP_NET_RAW is named before one of memory. */
	if (configure(mlx5, config, err) || overlap_init(&mlx5->overlap, err) ||
	    mlx5_device_open(&mlx5->device, config->interface.name, err) ||
	    open_sockets(mlx5, err) ||
	    (config->direction != DIRECTION_OUT && open_rings(mlx5, err))) {
		mlx5_close(&mlx5->source);
		return NULL;
	}
	if (!mlx5->rings && config->adapter_time)
		timebase_start(&mlx5->timebase, &mlx5->device, STAMPS_TICKS, true);
	connect_queues(mlx5);
	return &mlx5->source;
}
