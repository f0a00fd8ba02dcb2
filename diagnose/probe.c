#include "diagnose/probe.h"

#include <endian.h>
#include <net/ethernet.h>
#include <netinet/in.h>
#include <poll.h>

#include "base/clock.h"
#include "capture/mlx5/receiver.h"
#include "steer/offload/tunnels.h"

enum { RULES_MAX = 16 };

static const struct drain *drain_of(const struct probe_ring *ring)
{
	return &CONTAINER_OF(ring->queue, struct mlx5_receiver, queue)->drain;
}

int probe_open(struct probe *probe, struct mlx5_device *device,
	       const struct mlx5_rings_config *config, struct error *err)
{
	static const uint8_t groups[PROBE_RINGS];

	probe->rings = mlx5_rings_open(device, config, err);
	if (!probe->rings ||
	    mlx5_rss_open(&probe->rss, device, probe->rings, groups, config->count, err))
		return -1;
	probe->ring_count = config->count;
	for (unsigned i = 0; i < probe->ring_count; i++)
		probe->each[i] = (struct probe_ring){ .queue = mlx5_rings_queue(probe->rings, i),
						      .armed_fd = -1 };
	probe->flow_rules = flow_rules_new(device, &probe->rss, err);
	return probe->flow_rules ? 0 : -1;
}

void probe_close(struct probe *probe)
{
	flow_rules_close(probe->flow_rules);
	mlx5_rss_close(&probe->rss);
	mlx5_rings_close(probe->rings);
	*probe = (struct probe){ 0 };
}

/*
 * TCP and UDP over both IP versions, each bit of a rule's number making one choice. Port rules
 * match only a port's lowest bit, either way, so that every frame with ports matches two of them.
 */
static size_t list_rules(struct match rules[RULES_MAX], enum observer observer)
{
	enum { IPV6 = 1, UDP = 2, ODD = 4, SOURCE = 8 };
	size_t count = observer == BY_PORT_RULES ? RULES_MAX : ODD;

	for (size_t i = 0; i < count; i++) {
		struct match *rule = &rules[i];

		rule->value.ethertype = i & IPV6 ? ETHERTYPE_IPV6 : ETHERTYPE_IP;
		rule->mask.ethertype = UINT16_MAX;
		rule->value.protocol = i & UDP ? IPPROTO_UDP : IPPROTO_TCP;
		rule->mask.protocol = UINT8_MAX;
		if (observer != BY_PORT_RULES)
			continue;
		*(i & SOURCE ? &rule->value.src_port : &rule->value.dst_port) = !!(i & ODD);
		*(i & SOURCE ? &rule->mask.src_port : &rule->mask.dst_port) = 1;
	}
	return count;
}

void probe_start(struct probe *probe, enum observer observer)
{
	struct match rules[1 + INNER_RULES_MAX] = { 0 };
	uint64_t began_ns;
	struct rule_set *set;

	if (!probe->rings)
		return;
	if (observer == BY_SNIFFER) {
		probe->is_live =
			!flow_rules_sniff(probe->flow_rules, RSS_TCP_IPV4, &probe->refusal);
		return;
	}
	probe->rule_count = observer == BY_PROTOCOL_RULES || observer == BY_PORT_RULES
				    ? list_rules(rules, observer)
				    : 1;
	if (observer == BY_INNER_RULES)
		probe->rule_count += inner_rules_list(rules + 1, &sighted_tunnels);
	if (flow_rules_prepare(probe->flow_rules, MATCH_COPY, &probe->refusal))
		return;
	set = rule_set_new(rules, probe->rule_count, &probe->refusal);
	began_ns = clock_steady_ns();
	probe->is_live = set && !flow_rules_add(probe->flow_rules, set, &probe->refusal);
	probe->insertion_ns = clock_steady_ns() - began_ns;
	rule_set_free(set);
}

void probe_stop(struct probe *probe)
{
	if (probe->rings)
		flow_rules_stop(probe->flow_rules);
}

/*
 * No frame comes from a group address. Each rule has a mask of its own, and so needs a group
 * of its own, as does the rule that keeps the counter in use.
 */
int probe_try_flow_groups(struct probe *probe, unsigned groups, struct error *err)
{
	struct match rules[UINT8_MAX];
	struct rule_set *set;
	int result;

	for (unsigned i = 0; i < groups - 1; i++)
		rules[i] = (struct match){
			.value = { .src_mac = { 1 }, .ethertype = UINT16_MAX },
			.mask = { .src_mac = { 1, (uint8_t)i }, .ethertype = UINT16_MAX },
		};
	set = rule_set_new(rules, groups - 1, err);
	result = set ? flow_rules_add(probe->flow_rules, set, err) : -1;
	if (!result)
		flow_rules_keep(probe->flow_rules, NULL);
	rule_set_free(set);
	return result;
}

/* Tests arming. A request is answered by one event, and only then is the next one made. */
static void follow_events(struct probe *probe, struct probe_ring *ring)
{
	if (ring->event_due_ns && poll(&(struct pollfd){ ring->armed_fd, POLLIN, 0 }, 1, 0) > 0) {
		probe->events++;
		ring->event_due_ns = 0;
		ring->armed_fd = -1;
	}
	if (ring->armed_fd < 0)
		ring->armed_fd = ring->queue->ops->arm(ring->queue);
}

/* Whether the CQE that could not be read opens the next WQE, with the last one's tail unused. */
static bool skips_filler(const struct drain *drain)
{
	const struct ring_shape *shape = &drain->shape;
	const struct mlx5_cqe64 *cqe = &drain->cqes[drain->cqes_read % ring_shape_strides(shape)];
	uint64_t next_wqe = (drain->strides_read >> shape->log_strides) + 1;

	return drain->strides_read % (1U << shape->log_strides) && !cqe->wqe_counter &&
	       (be16toh(cqe->wqe_id) - next_wqe) % (1U << shape->log_wqes) == 0;
}

/*
 * Reads only what had come when it began, so that a busy ring does not starve the others. A visit
 * that reads over a third of the ring counts as an overrun. Below that the ring cannot have been
 * full: at most two visits' worth was ever waiting, and the WQE that is partly read keeps at most
 * another quarter from the card.
 */
static enum probe_result read_ring(struct probe *probe, unsigned index, enum observer observer,
				   struct sightings *sightings)
{
	struct probe_ring *ring = &probe->each[index];
	const struct drain *drain = drain_of(ring);
	uint64_t began_ns = clock_steady_ns(), delivered = drain_count_delivered(drain);
	uint64_t strides_max = drain->strides_read + ring_shape_strides(&drain->shape) / 3;
	struct batch batch;

	do {
		enum receive_result result =
			ring->queue->ops->receive(ring->queue, &batch, &probe->fault);
		uint64_t now_ns = clock_steady_ns();
		bool had_room = true;

		if (result == RECEIVE_FAILED || drain->needs_reset) {
			probe->is_broken = true;
			probe->skipped_filler = skips_filler(drain);
			return PROBE_BROKEN;
		}
		if (result != RECEIVE_MORE)
			break;
		if (ring->armed_fd >= 0 && !ring->event_due_ns)
			ring->event_due_ns = now_ns;
		for (unsigned i = 0; i < batch.count; i++)
			had_room &= sightings_add(sightings, observer, index, &batch.packets[i],
						  now_ns);
		ring->queue->ops->release(ring->queue);
		if (!had_room || drain->strides_read > strides_max)
			return PROBE_OVERRUN;
	} while (drain_count_released(drain) < delivered);
	ring->complete_ns = began_ns;
	follow_events(probe, ring);
	return PROBE_SOUND;
}

enum probe_result probe_read(struct probe *probe, enum observer observer,
			     struct sightings *sightings, uint64_t *complete_ns)
{
	for (unsigned i = 0; i < probe->ring_count; i++) {
		enum probe_result result = read_ring(probe, i, observer, sightings);

		if (result != PROBE_SOUND) {
			*complete_ns = MIN(*complete_ns, probe->each[i].complete_ns);
			return result;
		}
	}
	return PROBE_SOUND;
}

/* For a ring that nobody has read: only reading tells its packets from its fillers. */
static void discard_rest(struct probe_ring *ring)
{
	struct error ignored;
	struct batch batch;

	while (ring->queue->ops->receive(ring->queue, &batch, &ignored) == RECEIVE_MORE)
		ring->queue->ops->release(ring->queue);
}

void probe_count(struct probe *probe)
{
	uint64_t drops[PROBE_RINGS];
	struct ring_losses losses;

	if (!probe->rings)
		return;
	probe->matched = flow_rules_count_steered(probe->flow_rules);
	for (struct probe_ring *ring = probe->each; ring < probe->each + probe->ring_count;
	     ring++) {
		const struct drain *drain = drain_of(ring);

		discard_rest(ring);
		probe->received += drain_count_released(drain);
		probe->wqes += drain->strides_read >> drain->shape.log_strides;
		if (!drain->after_error) /* which would be among them */
			probe->fillers += drain->fillers_read;
	}
	losses = mlx5_rings_count_losses(probe->rings, drops);
	probe->misnumbered = losses.misnumbered;
	probe->compressed = losses.compressed;
}
