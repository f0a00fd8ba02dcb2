/* The mirror tap: the adapter copies received frames, and a packet socket brings the remainder. */
#include "capture/mlx5/mlx5.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "capture/kernel.h"
#include "capture/mlx5/flows.h"
#include "capture/mlx5/remainder.h"
#include "capture/mlx5/shape.h"

/* A third of the buffer goes to the sockets, the rest to the rings. CQs add a quarter to those. */
#define DEFAULT_BYTES_PER_WORKER (48 * MIB)
#define DEFAULT_BYTES_MAX (4 * DEFAULT_BYTES_PER_WORKER)
/* To fit a locked-memory limit, a default ring shrinks as far as this. */
#define FITTED_RING_BYTES_MIN MIB

enum {
	/* Far longer than a packet takes from its rule to its CQE. */
	SETTLE_NS = 1000000,
	/* How long a pairing may wait for a good reading of the card's clock. */
	FIRST_PAIRING_NS = 100000000,
	PAIRING_NS = 250000,
};

struct mlx5_source {
	struct source source;
	struct live_config config;
	struct mlx5_device device;
	struct card_clock clock;
	bool has_clock;

	struct mlx5_rings *rings; /* NULL if only sent frames are wanted */
	struct mlx5_rss rss;
	struct mlx5_flows *flows; /* NULL until there are rules */
	uint64_t lost;

	struct source *sockets;
	struct installed_rules installed;
	struct remainder_queue remainders[WORKERS_MAX];
};

static struct mlx5_source *mlx5_of(struct source *source)
{
	return CONTAINER_OF(source, struct mlx5_source, source);
}

static void settle(void)
{
	struct timespec left = timespec_from_ns(SETTLE_NS);

	while (nanosleep(&left, &left) && errno == EINTR)
		;
}

static bool read_ticks(void *device, uint64_t *ticks)
{
	return mlx5_device_read_ticks(device, ticks);
}

static bool any_has_ports(const struct match *rules, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (rules[i].mask.src_port || rules[i].mask.dst_port)
			return true;
	return false;
}

static int install_rules(struct mlx5_source *mlx5, const struct match *rules, size_t count,
			 struct error *err)
{
	mlx5->installed.rules = calloc(count, sizeof(*rules));
	if (!mlx5->installed.rules)
		return fail(err, errno, NULL, "cannot allocate %zu flow rules", count);
	memcpy(mlx5->installed.rules, rules, count * sizeof(*rules));
	atomic_store(&mlx5->installed.count, count);
	mlx5->flows = mlx5_flows_install(&mlx5->device, &mlx5->rss, rules, count, err);
	return mlx5->flows ? 0 : -1;
}

static int mlx5_steer(struct source *source, const struct steering *steering, struct error *err)
{
	struct mlx5_source *mlx5 = mlx5_of(source);
	size_t count = mlx5->rings ? steering->rule_count : 0;

	if (count && install_rules(mlx5, steering->rules, count, err))
		return -1;
	if (mlx5->sockets->ops->steer(mlx5->sockets, steering, err)) {
		mlx5_flows_close(mlx5->flows);
		mlx5->flows = NULL;
		return -1;
	}
	if (!mlx5->config.promiscuous && any_has_ports(steering->rules, count))
		notify(mlx5->config.notifier,
		       "%s: without promiscuous mode, a port filter cannot see the IP fragments of "
		       "other hosts",
		       mlx5->config.interface.name);
	return 0;
}

/* Link changes are left to the kernel source, which reports them. */
static int mlx5_service(struct source *source, struct error *err)
{
	struct mlx5_source *mlx5 = mlx5_of(source);
	struct clock_pair pair;

	if (mlx5_device_check(&mlx5->device, err))
		return -1;
	if (mlx5->has_clock && clock_pair_measure(&pair, read_ticks, &mlx5->device, PAIRING_NS))
		card_clock_update(&mlx5->clock, &pair);
	return mlx5->sockets->ops->service(mlx5->sockets, err);
}

static void mlx5_stop(struct source *source)
{
	struct mlx5_source *mlx5 = mlx5_of(source);

	if (mlx5->flows)
		mlx5_flows_stop(mlx5->flows);
	mlx5->sockets->ops->stop(mlx5->sockets);
	if (mlx5->rings) {
		settle();
		mlx5_rings_stop(mlx5->rings);
	}
}

/* The card leaves no trace of a drop in the rings, so loss is what matched and never came. */
static uint64_t count_lost(struct mlx5_source *mlx5)
{
	uint64_t matched, received;

	if (!mlx5->flows)
		return 0;
	if (!mlx5_flows_count_matched(mlx5->flows, &matched))
		return LOSS_UNKNOWN;
	received = mlx5_rings_count_received(mlx5->rings);
	/* What looks newly lost may only be on its way. */
	if (matched > received + mlx5->lost) {
		settle();
		received = mlx5_rings_count_received(mlx5->rings);
	}
	if (matched > received + mlx5->lost)
		mlx5->lost = matched - received;
	return mlx5->lost;
}

static void mlx5_losses(struct source *source, struct losses *losses)
{
	struct mlx5_source *mlx5 = mlx5_of(source);

	mlx5->sockets->ops->losses(mlx5->sockets, losses);
	losses->adapter = count_lost(mlx5);
}

/* Rules, then queues, then memory: the card must never have a way to memory that is gone. */
static void mlx5_close(struct source *source)
{
	struct mlx5_source *mlx5 = mlx5_of(source);

	mlx5_flows_close(mlx5->flows);
	mlx5_rss_close(&mlx5->rss);
	mlx5_rings_close(mlx5->rings);
	mlx5_device_close(&mlx5->device);
	if (mlx5->sockets)
		mlx5->sockets->ops->close(mlx5->sockets);
	free(mlx5->installed.rules);
	free(mlx5);
}

static size_t bytes_per_worker(const struct live_config *config)
{
	if (config->buffer_bytes)
		return config->buffer_bytes / config->workers;
	return MIN(DEFAULT_BYTES_PER_WORKER, DEFAULT_BYTES_MAX / config->workers);
}

static int open_sockets(struct mlx5_source *mlx5, struct error *err)
{
	struct live_config config = mlx5->config;

	config.buffer_bytes = config.workers * bytes_per_worker(&config);
	if (config.direction != DIRECTION_OUT)
		config.buffer_bytes = MAX(config.buffer_bytes / 3, 1);
	mlx5->sockets = kernel_source_open(&config, err);
	if (!mlx5->sockets)
		return -1;
	for (unsigned i = 0; i < config.workers; i++) {
		remainder_queue_init(&mlx5->remainders[i], mlx5->sockets->queues[i][0],
				     &mlx5->installed);
		mlx5->source.queues[i][0] = &mlx5->remainders[i].queue;
	}
	return 0;
}

static void start_clock(struct mlx5_source *mlx5)
{
	const struct ibv_device_attr_ex *attr = &mlx5->device.attr;
	struct clock_pair pair;

	mlx5->has_clock = attr->hca_core_clock && attr->completion_timestamp_mask &&
			  clock_pair_measure(&pair, read_ticks, &mlx5->device, FIRST_PAIRING_NS);
	if (mlx5->has_clock)
		card_clock_init(&mlx5->clock, attr->hca_core_clock, attr->completion_timestamp_mask,
				&pair);
	else
		notify(mlx5->config.notifier,
		       "%s: the clock of %s cannot be read, so packets are stamped as rcap gets "
		       "them",
		       mlx5->config.interface.name, mlx5->device.port.device);
}

static struct ring_shape choose_shape(const struct mlx5_device *device, size_t bytes)
{
	return ring_shape_choose(bytes, &device->striding,
				 (uint32_t)device->attr.orig_attr.max_cqe);
}

/* A user who asked for no size is better served by smaller rings than by an error. */
static void open_rings_within_limit(struct mlx5_source *mlx5, struct mlx5_rings_config *rings,
				    struct error *err)
{
	size_t allowed = locked_memory_allowed(), bytes = ring_shape_bytes(&rings->shape);

	do {
		bytes /= 2;
		if (bytes < FITTED_RING_BYTES_MIN)
			return;
		rings->shape = choose_shape(&mlx5->device, bytes);
	} while (rings->count * ring_shape_locked_bytes(&rings->shape) > allowed);

	mlx5->rings = mlx5_rings_open(&mlx5->device, rings, err);
	if (mlx5->rings)
		notify(mlx5->config.notifier,
		       "%s: memory is short (ulimit -l), so each ring has only %zu MiB; bursts may "
		       "be lost",
		       mlx5->config.interface.name, bytes / MIB);
}

static int open_rings(struct mlx5_source *mlx5, struct error *err)
{
	const struct live_config *config = &mlx5->config;
	size_t share = bytes_per_worker(config);
	struct mlx5_rings_config rings = {
		.count = config->workers,
		.shape = choose_shape(&mlx5->device, share - share / 3),
		.numa_node = config->interface.numa_node,
		.link = config->link,
	};

	start_clock(mlx5);
	rings.clock = mlx5->has_clock ? &mlx5->clock : NULL;
	mlx5->rings = mlx5_rings_open(&mlx5->device, &rings, err);
	if (!mlx5->rings && err->code == ENOMEM && !config->buffer_bytes)
		open_rings_within_limit(mlx5, &rings, err);
	if (!mlx5->rings)
		return -1;
	for (unsigned i = 0; i < config->workers; i++)
		mlx5->source.queues[i][1] = mlx5_rings_queue(mlx5->rings, i);
	return mlx5_rss_open(&mlx5->rss, &mlx5->device, mlx5->rings, config->workers, err);
}

bool mlx5_source_possible(const struct interface *interface)
{
	struct rdma_port port;
	struct error ignored;

	return rdma_port_find(&port, interface, &ignored) == 0;
}

struct source *mlx5_source_open(const struct live_config *config, struct error *err)
{
	static const struct source_ops ops = {
		mlx5_steer, mlx5_service, mlx5_stop, mlx5_losses, mlx5_close,
	};
	struct mlx5_source *mlx5 = calloc(1, sizeof(*mlx5));

	if (!mlx5) {
		fail(err, errno, NULL, "cannot allocate the mlx5 source");
		return NULL;
	}
	mlx5->source.ops = &ops;
	mlx5->source.backend = "mlx5";
	mlx5->config = *config;
	/* Sockets before rings, so that a lack of CAP_NET_RAW is named before one of memory. */
	if (mlx5_device_open(&mlx5->device, &config->interface, err) || open_sockets(mlx5, err) ||
	    (config->direction != DIRECTION_OUT && open_rings(mlx5, err))) {
		mlx5_close(&mlx5->source);
		return NULL;
	}
	return &mlx5->source;
}
