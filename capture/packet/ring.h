/*
 * One packet socket and its TPACKET_V3 ring, as a queue. It owns the socket and the mapping. The
 * control thread opens, filters and closes it, and one worker reads it.
 *
 * The kernel closes a block when it is full or after a timeout. A short timeout would spend the
 * ring on nearly empty blocks whenever the worker is held up. So the timeout is long, and on a slow
 * link the worker reads frames from the block that is still open. The descriptor announces only
 * closed blocks: the worker has to look now and then of its own accord.
 */
#ifndef RCAP_CAPTURE_PACKET_RING_H
#define RCAP_CAPTURE_PACKET_RING_H

#include <stdatomic.h>

#include "base/counter.h"
#include "capture/source.h"

struct packet_ring {
	_Alignas(CACHE_LINE) struct queue queue;
	int fd;

	/* Shared between the worker and the control thread. */
	atomic_bool stopping;		 /* nothing more will arrive */
	_Atomic uint32_t oversize_bytes; /* a frame longer than the link carries, or 0 */
	struct counter oversize_frames;

	/* The worker's. */
	uint8_t *memory;
	unsigned block_count, block;
	uint8_t *frame;	      /* the next one in the block */
	const uint8_t *lent;  /* the first frame of the last batch */
	bool has_card_stamps; /* frames may be stamped by another clock than their block */
	bool block_is_closed;
	uint32_t frames_read;	 /* of this block */
	uint32_t frames_left;	 /* the next ones, which may be lent */
	uint32_t frames_seen;	 /* those after them that looked whole at the last look */
	uint64_t looked_ns;	 /* 0 before the first look at this block */
	uint32_t frames_doubted; /* those that the block held at doubted_ns */
	uint32_t frames_trusted; /* those that have waited since the time before */
	uint64_t doubted_ns;
	uint64_t look_period_ns, watermark_ns;
	int interface_index;
	uint32_t linktype, wire_max_bytes;
	uint16_t link;
};

/* Bound to the interface, with a filter that passes nothing. Close it even after a failure. */
int packet_ring_open(struct packet_ring *ring, const struct live_config *config, size_t bytes,
		     struct error *err);
void packet_ring_close(struct packet_ring *ring);

/* NULL passes nothing. Returns 0, or -1 with errno. */
int packet_ring_filter(struct packet_ring *ring, const struct sock_fprog *program);

#endif
