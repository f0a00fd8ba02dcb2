#include "capture/mlx5/mlx5.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "capture/kernel.h"
#include "capture/mlx5/shape.h"
#include "capture/mlx5/steerer.h"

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

	/* These three are unused if only sent frames are wanted. */
	struct mlx5_rings *rings;
	struct mlx5_rss rss;
	struct mlx5_flows *flows;
	uint64_t lost;

	struct source *sockets; /* under a sniffer they pass nothing, and only watch the link */
	struct steerer steerer;
	struct arbiter arbiter;
	bool told_of_fragments;
};

static struct mlx5_source *mlx5_of(struct source *source)
{
	return CONTAINER_OF(source, struct mlx5_source, source);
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

static void tell_of_fragments(struct mlx5_source *mlx5, const struct steering *steering)
{
	if (mlx5->config.promiscuous || mlx5->told_of_fragments ||
	    !any_has_ports(steering->rules, steering->rule_count))
		return;
	mlx5->told_of_fragments = true;
	notify(mlx5->config.notifier,
	       "%s: without promiscuous mode, a port filter cannot see the IP fragments of other "
	       "hosts",
	       mlx5->config.interface.name);
}

static int sniff(struct mlx5_source *mlx5, const struct steering *steering, struct error *err)
{
	static const struct match anything;

	if (match_any_traps(steering->rules, steering->rule_count))
		return fail(err, 0, "start again with the mirror tap",
			    "%s: the sniff tap only copies, so it cannot take or drop packets",
			    mlx5->config.interface.name);
	return mlx5_flows_sniff(mlx5->flows, steering->rule_count ? steering->rules : &anything,
				err);
}

static int mlx5_steer(struct source *source, const struct steering *steering, struct error *err)
{
	struct mlx5_source *mlx5 = mlx5_of(source);
	enum tap tap = mlx5->config.tap;

	if (tap == TAP_SNIFF)
		return sniff(mlx5, steering, err);
	if (!mlx5->rings)
		return mlx5->sockets->ops->steer(mlx5->sockets, steering, err);
	if (mlx5_flows_prepare(mlx5->flows, tap == TAP_TAKE ? MATCH_TAKE : MATCH_COPY, err) ||
	    steerer_steer(&mlx5->steerer, steering, err))
		return -1;
	tell_of_fragments(mlx5, steering);
	return 0;
}

/* Link changes are left to the kernel source, which reports them. */
static int mlx5_service(struct source *source, struct error *err)
{
	struct mlx5_source *mlx5 = mlx5_of(source);
	struct clock_pair pair;

	if (mlx5_device_check(&mlx5->device, err) ||
	    (mlx5->flows && mlx5_flows_check(mlx5->flows, err)))
		return -1;
	arbiter_collect(&mlx5->arbiter);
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
		clock_sleep(SETTLE_NS);
		mlx5_rings_stop(mlx5->rings);
	}
}

/* The card leaves no trace of a drop in the rings, so loss is what matched and never came. */
static uint64_t count_lost(struct mlx5_source *mlx5)
{
	uint64_t matched, received;

	if (!mlx5->flows)
		return 0;
	matched = mlx5_flows_count_steered(mlx5->flows);
	if (matched == LOSS_UNKNOWN)
		return LOSS_UNKNOWN;
	received = mlx5_rings_count_received(mlx5->rings);
	/* What looks newly lost may only be on its way. */
	if (matched > received + mlx5->lost) {
		clock_sleep(SETTLE_NS);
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
	losses->discarded = mlx5->flows ? mlx5_flows_count_discarded(mlx5->flows) : 0;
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
	steerer_destroy(&mlx5->steerer);
	arbiter_destroy(&mlx5->arbiter);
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
	if (config.tap == TAP_SNIFF) {
		config.workers = 1;
		config.buffer_bytes = 1;
	}
	mlx5->sockets = kernel_source_open(&config, err);
	return mlx5->sockets ? 0 : -1;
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
		/* No field of a CQE is known to tell a sniffer's two directions apart. */
		.direction = config->tap == TAP_SNIFF ? DIRECTION_ANY : DIRECTION_IN,
	};

	start_clock(mlx5);
	rings.clock = mlx5->has_clock ? &mlx5->clock : NULL;
	mlx5->rings = mlx5_rings_open(&mlx5->device, &rings, err);
	if (!mlx5->rings && err->code == ENOMEM && !config->buffer_bytes)
		open_rings_within_limit(mlx5, &rings, err);
	if (!mlx5->rings || mlx5_rss_open(&mlx5->rss, &mlx5->device, mlx5->rings,
					  config->worker_groups, config->workers, err))
		return -1;
	mlx5->flows = mlx5_flows_new(&mlx5->device, &mlx5->rss, err);
	return mlx5->flows ? 0 : -1;
}

static void connect_queues(struct mlx5_source *mlx5)
{
	for (unsigned i = 0; i < mlx5->config.workers; i++) {
		enum way way = mlx5->config.worker_groups[i] ? WAY_GROUP_RING : WAY_COMMON_RING;
		struct queue **queues = mlx5->source.queues[i];

		if (mlx5->config.tap == TAP_SNIFF) {
			queues[0] = mlx5_rings_queue(mlx5->rings, i);
			continue;
		}
		queues[0] = arbiter_wrap(&mlx5->arbiter, mlx5->sockets->queues[i][0], WAY_SOCKET);
		if (mlx5->rings)
			queues[1] =
				arbiter_wrap(&mlx5->arbiter, mlx5_rings_queue(mlx5->rings, i), way);
	}
	mlx5->steerer = (struct steerer){ .flows = mlx5->flows,
					  .rss = &mlx5->rss,
					  .arbiter = &mlx5->arbiter,
					  .sockets = mlx5->sockets };
}

static int configure(struct mlx5_source *mlx5, const struct live_config *config, struct error *err)
{
	mlx5->config = *config;
	/* The adapter's rules come before its address filter, so only the sockets ever need it. */
	mlx5->config.promiscuous &= config->tap == TAP_MIRROR;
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

	return rdma_port_find(&port, interface, &ignored) == 0;
}

struct source *mlx5_source_open(const struct live_config *config, struct error *err)
{
	static const struct source_ops ops = {
		mlx5_steer, mlx5_service, mlx5_stop, mlx5_losses, mlx5_close,
	};
	struct mlx5_source *mlx5 = aligned_alloc(CACHE_LINE, sizeof(*mlx5));

	if (!mlx5) {
		fail(err, errno, NULL, "cannot allocate the mlx5 source");
		return NULL;
	}
	memset(mlx5, 0, sizeof(*mlx5));
	mlx5->source.ops = &ops;
	mlx5->source.backend = "mlx5";
	/* Sockets before rings, so that a lack of CAP_NET_RAW is named before one of memory. */
	if (configure(mlx5, config, err) || arbiter_init(&mlx5->arbiter, err) ||
	    mlx5_device_open(&mlx5->device, &config->interface, err) || open_sockets(mlx5, err) ||
	    (config->direction != DIRECTION_OUT && open_rings(mlx5, err))) {
		mlx5_close(&mlx5->source);
		return NULL;
	}
	connect_queues(mlx5);
	return &mlx5->source;
}
