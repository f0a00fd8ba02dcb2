#include "capture/mlx5/steering/relay.h"

#include <linux/if_ether.h>

#include "base/bytes.h"
#include "base/net/layout.h"
#include "base/net/protocols.h"

static struct queue *inner_of(struct queue *queue)
{
	return CONTAINER_OF(queue, struct relay, queue)->inner;
}

void relay_release(struct queue *queue)
{
	inner_of(queue)->ops->release(inner_of(queue));
}

int relay_arm(struct queue *queue)
{
	int fd = inner_of(queue)->ops->arm(inner_of(queue));

	queue->sleep_max_ns = inner_of(queue)->sleep_max_ns;
	return fd;
}

static enum receive_result shift_receive(struct queue *queue, struct batch *batch,
					 struct error *err)
{
	struct shift_relay *shift = CONTAINER_OF(queue, struct shift_relay, relay.queue);
	enum receive_result result = inner_of(queue)->ops->receive(inner_of(queue), batch, err);

	card_clock_refresh(shift->clock, &shift->scale, &shift->version);
	for (unsigned i = 0; i < batch->count; i++)
		batch->packets[i].time_ns =
			tick_scale_apply(&shift->scale, batch->packets[i].time_ns);
	if (batch->watermark_ns)
		batch->watermark_ns = tick_scale_apply(&shift->scale, batch->watermark_ns);
	return result;
}

struct queue *shift_relay_init(struct shift_relay *shift, struct queue *inner,
			       const struct card_clock *clock)
{
	static const struct queue_ops ops = { shift_receive, relay_release, relay_arm };

	*shift = (struct shift_relay){ .relay = { { .ops = &ops, .nap_ns = inner->nap_ns }, inner },
				       .clock = clock };
	card_clock_refresh(clock, &shift->scale, &shift->version);
	return &shift->relay.queue;
}

/* The buffer is ours until the batch is released, so the addresses can move over the tag. */
static enum receive_result vlan_receive(struct queue *queue, struct batch *batch, struct error *err)
{
	const struct vlan_relay *vlan = CONTAINER_OF(queue, struct vlan_relay, relay.queue);
	enum receive_result result = inner_of(queue)->ops->receive(inner_of(queue), batch, err);
	unsigned kept = 0;

	for (unsigned i = 0; i < batch->count; i++) {
		struct packet packet = batch->packets[i];
		const uint8_t *tag = packet.data + MAC_PAIR_BYTES;

		if (packet.caplen < ETH_HLEN + TAG_BYTES || load_be16(tag) != ETH_P_8021Q ||
		    (load_be16(tag + 2) & VLAN_ID_MASK) != vlan->id)
			continue;
		packet.data =
			memmove((uint8_t *)packet.data + TAG_BYTES, packet.data, MAC_PAIR_BYTES);
		packet.caplen -= TAG_BYTES;
		packet.wirelen -= TAG_BYTES;
		batch->packets[kept++] = packet;
	}
	batch->count = kept;
	return result;
}

struct queue *vlan_relay_init(struct vlan_relay *vlan, struct queue *inner, uint16_t id)
{
	static const struct queue_ops ops = { vlan_receive, relay_release, relay_arm };

	*vlan = (struct vlan_relay){ { { .ops = &ops, .nap_ns = inner->nap_ns }, inner }, id };
	return &vlan->relay.queue;
}
