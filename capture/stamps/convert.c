#include "capture/stamps/convert.h"

#include <linux/if_packet.h>

#include "base/clock.h"

/* How far a true stamp may lie after the present, or before the ring's watermark. */
enum { AHEAD_MAX_NS = 1000000, BEHIND_MAX_NS = 100000000 };

static uint64_t from_utc(const struct stamp_relay *stamps, uint64_t utc_ns)
{
	return stamps->to_own ? tick_scale_apply(&stamps->own, utc_ns) : utc_ns;
}

static bool was_sent(const struct tpacket3_hdr *frame)
{
	const struct sockaddr_ll *from =
		(const void *)((const uint8_t *)frame + TPACKET_ALIGN(sizeof(*frame)));

	return from->sll_pkttype == PACKET_OUTGOING;
}

/*
 * Returns the last frame's time in UTC. Each frame's status says whose stamp it has (Linux
 * af_packet.c:tpacket_get_timestamp). When the card's clock has just been set, the scale is wrong
 * for some frames. Those get the time of the frame before, so that the order holds.
 */
static uint64_t convert(struct stamp_relay *stamps, struct batch *batch, uint64_t watermark_ns)
{
	uint64_t now_ns = clock_utc_ns(), last_ns = MIN(watermark_ns, now_ns);
	const uint8_t *at = stamps->ring->lent;

	for (unsigned i = 0; i < batch->count; i++) {
		const struct tpacket3_hdr *frame = (const struct tpacket3_hdr *)at;
		uint64_t *time_ns = &batch->packets[i].time_ns;
		uint64_t utc_ns = tick_scale_apply(&stamps->utc, *time_ns);

		if (!(frame->tp_status & TP_STATUS_TS_RAW_HARDWARE)) {
			if (!was_sent(frame))
				atomic_store_explicit(&stamps->met_unstamped, true,
						      memory_order_relaxed);
			last_ns = *time_ns;
			*time_ns = from_utc(stamps, last_ns);
		} else if (utc_ns > now_ns + AHEAD_MAX_NS || utc_ns + BEHIND_MAX_NS < last_ns) {
			*time_ns = from_utc(stamps, last_ns);
		} else {
			last_ns = utc_ns;
			*time_ns = stamps->to_own ? *time_ns : utc_ns;
		}
		at += frame->tp_next_offset;
	}
	return last_ns;
}

static void refresh(struct stamp_relay *stamps)
{
	card_clock_refresh(stamps->to_utc, &stamps->utc, &stamps->utc_version);
	if (stamps->to_own)
		card_clock_refresh(stamps->to_own, &stamps->own, &stamps->own_version);
}

/* The ring's own watermark is kept in UTC, since the ring moves it on by that when it is idle. */
static enum receive_result stamp_receive(struct queue *queue, struct batch *batch,
					 struct error *err)
{
	struct stamp_relay *stamps = CONTAINER_OF(queue, struct stamp_relay, relay.queue);
	struct packet_ring *ring = stamps->ring;
	uint64_t watermark_ns = ring->watermark_ns;
	enum receive_result result = ring->queue.ops->receive(&ring->queue, batch, err);

	refresh(stamps);
	if (batch->count)
		ring->watermark_ns = convert(stamps, batch, watermark_ns);
	batch->watermark_ns = from_utc(stamps, ring->watermark_ns);
	return result;
}

struct queue *stamp_relay_init(struct stamp_relay *stamps, struct packet_ring *ring,
			       const struct card_clock *to_utc, const struct card_clock *to_own)
{
	static const struct queue_ops ops = { stamp_receive, relay_release, relay_arm };

	*stamps = (struct stamp_relay){
		.relay = { { .ops = &ops, .nap_ns = ring->queue.nap_ns }, &ring->queue },
		.ring = ring,
		.to_utc = to_utc,
		.to_own = to_own,
	};
	ring->has_card_stamps = true;
	refresh(stamps);
	return &stamps->relay.queue;
}
