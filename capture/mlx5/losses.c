/*
 * Three things count such drops, and none is always there:
 *
 * - The flow rules' counter. What it matched, less what the rings received, is exact. But a
 *   sniffer has no counter, nor has every card.
 * - The drop count in each CQE. It is ours alone, but has only 8 bits, and tells of a drop only
 *   when a later frame arrives.
 * - The port's out_of_buffer. It is shared with every verbs program on the device, and has 32
 *   bits (Linux hw/mlx5/counters.c:mlx5_ib_query_q_counters).
 *
 * The first is used if it can be, and otherwise the other two bound the loss.
 */
#include "capture/mlx5/losses.h"

#include "base/clock.h"

/* Linux answers from a copy of the port's counters for this long, or a jiffy more. */
enum { COUNTER_CACHE_NS = 20000000 };

void mlx5_losses_start(struct mlx5_losses *counts, struct mlx5_device *device,
		       struct mlx5_rings *rings, struct flow_rules *flow_rules)
{
	*counts =
		(struct mlx5_losses){ .device = device, .rings = rings, .flow_rules = flow_rules };
	counts->steered = counts->discarded = LOSS_UNKNOWN;
	if (!rdma_port_read_out_of_buffer(&device->port, &counts->out_of_buffer_reading))
		counts->out_of_buffer = LOSS_UNKNOWN;
}

/* A device that has failed answers no more, and what it had counted until then stands. */
static uint64_t keep_reading(struct mlx5_losses *counts, uint64_t *last, uint64_t reading)
{
	if (reading != LOSS_UNKNOWN)
		return *last = reading;
	mlx5_rings_take_events(counts->rings, counts->device);
	return counts->device->is_gone ? *last : LOSS_UNKNOWN;
}

static uint64_t count_steered(struct mlx5_losses *counts)
{
	return keep_reading(counts, &counts->steered, flow_rules_count_steered(counts->flow_rules));
}

static uint64_t count_discarded(struct mlx5_losses *counts)
{
	return keep_reading(counts, &counts->discarded,
			    flow_rules_count_discarded(counts->flow_rules));
}

void mlx5_losses_refresh(struct mlx5_losses *counts)
{
	count_steered(counts);
	count_discarded(counts);
}

void mlx5_losses_stop(struct mlx5_losses *counts)
{
	counts->stopped_ns = clock_steady_ns();
}

/*
 * Updates `lost`: what matched and never came. False if the rules are not counted, or if at the end
 * they have counted fewer frames than the rings know of.
 */
static bool count_by_rules(struct mlx5_losses *counts, const struct ring_losses *own)
{
	uint64_t matched = count_steered(counts), received;

	if (matched == LOSS_UNKNOWN)
		return false;
	received = mlx5_rings_count_received(counts->rings);
	/* What looks newly lost may only be on its way. */
	if (matched > received + counts->lost) {
		clock_sleep(RING_SETTLE_NS);
		received = mlx5_rings_count_received(counts->rings);
	}
	if (matched > received + counts->lost)
		counts->lost = matched - received;
	return !own->have_ended || matched >= received + own->dropped + own->spoiled;
}

static uint64_t count_out_of_buffer(struct mlx5_losses *counts)
{
	uint64_t stopped_for_ns = clock_steady_ns() - counts->stopped_ns;
	uint32_t reading;

	if (counts->out_of_buffer == LOSS_UNKNOWN)
		return LOSS_UNKNOWN;
	if (counts->stopped_ns && stopped_for_ns < COUNTER_CACHE_NS)
		clock_sleep(COUNTER_CACHE_NS - stopped_for_ns);
	if (!rdma_port_read_out_of_buffer(&counts->device->port, &reading))
		return counts->out_of_buffer;
	/* A device that has come back counts from 0, which would look like a wrap. */
	mlx5_rings_take_events(counts->rings, counts->device);
	if (!counts->device->is_gone)
		counts->out_of_buffer += (uint32_t)(reading - counts->out_of_buffer_reading);
	counts->out_of_buffer_reading = reading;
	return counts->out_of_buffer;
}

/*
 * The CQEs' drop counts may fall short, and out_of_buffer may include other programs' drops. Where
 * the two agree, the count is exact, unless there was a gap: a time when frames may have been
 * dropped and neither counted them.
 */
static void estimate(const struct ring_losses *own, struct losses *losses)
{
	bool has_shared = losses->out_of_buffer != LOSS_UNKNOWN;
	uint64_t shared = has_shared ? losses->out_of_buffer : 0;

	losses->adapter_gaps = own->stops;
	if (!has_shared)
		losses->adapter_gaps += own->fills;
	else if (shared <= own->dropped)
		losses->adapter_gaps += own->untold_fills;
	losses->adapter =
		(struct loss_count){ .packets = MAX(own->dropped, shared) + own->spoiled };
	losses->adapter.at_least = losses->adapter_gaps || shared < own->dropped;
	losses->adapter.shared = shared > own->dropped;
}

void mlx5_losses_read(struct mlx5_losses *counts, struct losses *losses)
{
	struct ring_losses own;
	bool has_counted_rules;

	if (!counts->rings)
		return;
	/* First, so that the adapter's counters already hold all that the CQEs told of. */
	own = mlx5_rings_count_losses(counts->rings, counts->ring_drops);
	has_counted_rules = count_by_rules(counts, &own);
	losses->misnumbered = own.misnumbered;
	losses->compressed = own.compressed;
	losses->discarded = count_discarded(counts);
	losses->out_of_buffer = count_out_of_buffer(counts);
	if (has_counted_rules)
		losses->adapter = (struct loss_count){ .packets = own.dropped + own.spoiled };
	else
		estimate(&own, losses);
	losses->adapter.packets = MAX(losses->adapter.packets, counts->lost);
}
