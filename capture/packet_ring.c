#include "capture/packet_ring.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/layout.h"
#include "base/protocols.h"

enum {
	BLOCK_BYTES = 512 * 1024, /* the least that holds a frame of SNAPLEN_MAX */
	BLOCKS_MIN = 4,
	BLOCKS_MAX = 65536, /* Linux takes more, but its place has 16 bits (kactive_blk_num) */
	BLOCK_TIMEOUT_MS = 16,
	/* At 40 Gb/s into one socket, more than a kernel manages, a nap fills half of the ring. */
	NAP_BYTES_PER_NS = 10,
	NAP_MAX_MS = 32,
	PREFETCH_FRAMES = 16,
	GUARD_BYTES = 64 * 1024, /* keeps PACKET_SLACK readable, whatever the page size */
	SLL_ADDRESS_BYTES = 8,
};

static struct packet_ring *ring_of(struct queue *queue)
{
	return CONTAINER_OF(queue, struct packet_ring, queue);
}

static struct tpacket_hdr_v1 *current_block(const struct packet_ring *ring)
{
	return &((struct tpacket_block_desc *)(ring->memory + (size_t)ring->block * BLOCK_BYTES))
			->hdr.bh1;
}

static bool block_is_ours(const struct tpacket_hdr_v1 *block)
{
	return __atomic_load_n(&block->block_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER;
}

/* Moves the packet's start back into the space that PACKET_RESERVE left. */
static uint8_t *prepend(struct packet *packet, uint32_t bytes)
{
	packet->data -= bytes;
	packet->caplen += bytes;
	packet->wirelen += bytes;
	return (uint8_t *)packet->data;
}

static uint16_t tag_type(const struct tpacket3_hdr *frame)
{
	return frame->tp_status & TP_STATUS_VLAN_TPID_VALID ? frame->hv1.tp_vlan_tpid : ETH_P_8021Q;
}

static void restore_tag(struct packet *packet, const struct tpacket3_hdr *frame)
{
	uint8_t *start;

	if (packet->caplen < MAC_PAIR_BYTES)
		return;
	start = prepend(packet, TAG_BYTES);
	memmove(start, start + TAG_BYTES, MAC_PAIR_BYTES);
	store_be16(start + MAC_PAIR_BYTES, tag_type(frame));
	store_be16(start + MAC_PAIR_BYTES + 2, (uint16_t)frame->hv1.tp_vlan_tci);
}

static bool is_whole_ip_packet(const struct packet *packet, uint16_t type)
{
	const uint8_t *data = packet->data;

	if (type == ETH_P_IP)
		return data[0] >> 4 == 4 && load_be16(data + 2) == packet->wirelen;
	return type == ETH_P_IPV6 && data[0] >> 4 == 6 &&
	       load_be16(data + 4) + (uint32_t)IPV6_BYTES == packet->wirelen;
}

/*
 * Recent kernels give a cooked socket the innermost EtherType, yet leave a received frame's inner
 * tags in front of the payload. Only the bytes tell: they are tags that lead to that EtherType.
 */
static bool starts_with_inner_tags(const struct packet *packet, uint16_t type)
{
	if (is_standard_tag(type) || is_whole_ip_packet(packet, type))
		return false;
	for (uint32_t end = TAG_BYTES; end <= packet->caplen; end += TAG_BYTES)
		if (!is_standard_tag(load_be16(packet->data + end - 2)))
			return load_be16(packet->data + end - 2) == type;
	return false;
}

/* Puts the tag in front of the payload, and returns the EtherType for the cooked header. */
static uint16_t restore_cooked_tag(struct packet *packet, const struct tpacket3_hdr *frame,
				   uint16_t type)
{
	uint16_t next_type = starts_with_inner_tags(packet, type) ? ETH_P_8021Q : type;
	uint8_t *tag = prepend(packet, TAG_BYTES);

	store_be16(tag, (uint16_t)frame->hv1.tp_vlan_tci);
	store_be16(tag + 2, next_type);
	return tag_type(frame);
}

/* The layouts are LINKTYPE_LINUX_SLL and LINKTYPE_LINUX_SLL2. */
static void add_cooked_header(struct packet *packet, const struct tpacket3_hdr *frame,
			      const struct sockaddr_ll *from, uint32_t linktype)
{
	uint16_t type = be16toh(from->sll_protocol);
	uint8_t *head, *address;

	if (UNLIKELY(frame->tp_status & TP_STATUS_VLAN_VALID))
		type = restore_cooked_tag(packet, frame, type);
	head = prepend(packet, linktype == LINK_SLL ? SLL_BYTES : SLL2_BYTES);
	if (linktype == LINK_SLL) {
		store_be16(head, from->sll_pkttype);
		store_be16(head + 2, from->sll_hatype);
		store_be16(head + 4, from->sll_halen);
		store_be16(head + 14, type);
		address = head + 6;
	} else {
		store_be16(head, type);
		store16(head + 2, 0);
		store_be32(head + 4, (uint32_t)from->sll_ifindex);
		store_be16(head + 8, from->sll_hatype);
		head[10] = from->sll_pkttype;
		head[11] = from->sll_halen;
		address = head + 12;
	}
	memset(address, 0, SLL_ADDRESS_BYTES);
	memcpy(address, from->sll_addr, MIN(from->sll_halen, SLL_ADDRESS_BYTES));
}

/* For any frame but an untagged Ethernet one of a likely size. */
static void complete_frame(struct packet_ring *ring, struct packet *packet,
			   const struct tpacket3_hdr *frame, const struct sockaddr_ll *from)
{
	if (packet->wirelen > ring->wire_max_bytes) {
		atomic_store_explicit(&ring->oversize_bytes, packet->wirelen, memory_order_relaxed);
		counter_add(&ring->oversize_frames, 1);
	}
	if (ring->linktype == LINK_ETHERNET) {
		if (frame->tp_status & TP_STATUS_VLAN_VALID)
			restore_tag(packet, frame);
	} else if (ring->linktype != LINK_RAW) {
		add_cooked_header(packet, frame, from, ring->linktype);
	}
}

static void read_frames(struct packet_ring *ring, struct batch *batch)
{
	uint32_t plain_below = ring->linktype == LINK_ETHERNET ? ring->wire_max_bytes : 0;
	unsigned count = MIN(ring->frames_left, BATCH_MAX);
	uint16_t link = ring->link;
	uint8_t *at = ring->frame;

	for (struct packet *packet = batch->packets; packet < batch->packets + count; packet++) {
		const struct tpacket3_hdr *frame = (const struct tpacket3_hdr *)at;
		const struct sockaddr_ll *from =
			(const struct sockaddr_ll *)(at + TPACKET_ALIGN(sizeof(*frame)));
		size_t step = frame->tp_next_offset;

		/* Each header names the next, so without this every one is a wait for memory.
		 * Neighbours tend to be of one size. */
		__builtin_prefetch(at + PREFETCH_FRAMES * step);
		__builtin_prefetch(at + PREFETCH_FRAMES * step + CACHE_LINE);
		packet->data = at + frame->tp_mac;
		packet->time_ns = frame->tp_sec * NS_PER_S + frame->tp_nsec;
		packet->caplen = frame->tp_snaplen;
		packet->wirelen = frame->tp_len;
		packet->link = link;
		packet->direction =
			from->sll_pkttype == PACKET_OUTGOING ? DIRECTION_OUT : DIRECTION_IN;
		packet->trapped = false;
		packet->option_words = 0;
		if (UNLIKELY(packet->wirelen >= plain_below ||
			     frame->tp_status & TP_STATUS_VLAN_VALID))
			complete_frame(ring, packet, frame, from);
		at += step;
	}
	batch->ahead_bytes = (uint32_t)(at - ring->frame);
	ring->frame = at;
	ring->frames_left -= count;
	batch->count = count;
	batch->horizon_ns = count ? batch->packets[count - 1].time_ns : 0;
}

/* The kernel counts packets into a block as it fills it, which shows what is on its way. */
static enum receive_result report_idle(const struct tpacket_hdr_v1 *block, bool stopping,
				       struct batch *batch)
{
	batch->count = 0;
	batch->horizon_ns = clock_utc_ns();
	if (!__atomic_load_n(&block->num_pkts, __ATOMIC_ACQUIRE))
		return stopping ? RECEIVE_ENDED : RECEIVE_IDLE;
	batch->horizon_ns = block->ts_first_pkt.ts_sec * NS_PER_S + block->ts_first_pkt.ts_nsec;
	return RECEIVE_IDLE;
}

static enum receive_result ring_receive(struct queue *queue, struct batch *batch, struct error *err)
{
	struct packet_ring *ring = ring_of(queue);

	(void)err;
	batch->linktype = ring->linktype;
	if (!ring->frames_left) {
		const struct tpacket_hdr_v1 *block = current_block(ring);

		if (!block_is_ours(block))
			return report_idle(block, atomic_load(&ring->stopping), batch);
		ring->frames_left = block->num_pkts;
		ring->frame = ring->memory + (size_t)ring->block * BLOCK_BYTES +
			      block->offset_to_first_pkt;
	}
	read_frames(ring, batch);
	return RECEIVE_MORE;
}

static void ring_release(struct queue *queue)
{
	struct packet_ring *ring = ring_of(queue);
	struct tpacket_hdr_v1 *block = current_block(ring);

	if (ring->frames_left)
		return;
	block->num_pkts = 0; /* a full ring reopens it late, and report_idle() would believe this */
	__atomic_store_n(&block->block_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
	ring->block = (ring->block + 1) % ring->block_count;
}

static int ring_arm(struct queue *queue)
{
	struct packet_ring *ring = ring_of(queue);
	int pending;

	/* A link that goes down leaves an error on the socket, which would end every poll(). */
	getsockopt(ring->fd, SOL_SOCKET, SO_ERROR, &pending, &(socklen_t){ sizeof(pending) });
	return block_is_ours(current_block(ring)) ? -1 : ring->fd;
}

static const struct queue_ops ring_ops = { ring_receive, ring_release, ring_arm };

int packet_ring_filter(struct packet_ring *ring, const struct sock_fprog *program)
{
	struct sock_filter reject = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog nothing = { 1, &reject };

	return setsockopt(ring->fd, SOL_SOCKET, SO_ATTACH_FILTER, program ? program : &nothing,
			  sizeof(nothing));
}

static int set_option(const struct packet_ring *ring, int option, int value)
{
	return setsockopt(ring->fd, SOL_PACKET, option, &value, sizeof(value));
}

static int map_ring(struct packet_ring *ring, bool immediate)
{
	size_t bytes = (size_t)ring->block_count * BLOCK_BYTES;
	struct tpacket_req3 request = {
		.tp_block_size = BLOCK_BYTES,
		.tp_block_nr = ring->block_count,
		.tp_frame_size = BLOCK_BYTES,
		.tp_frame_nr = ring->block_count,
		.tp_retire_blk_tov = immediate ? 1 : BLOCK_TIMEOUT_MS,
	};
	void *memory;

	if (setsockopt(ring->fd, SOL_PACKET, PACKET_RX_RING, &request, sizeof(request)))
		return -1;
	memory = mmap(NULL, bytes + GUARD_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return -1;
	ring->memory = memory;
	memory = mmap(memory, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, ring->fd, 0);
	return memory == MAP_FAILED ? -1 : 0;
}

int packet_ring_open(struct packet_ring *ring, const struct live_config *config, size_t bytes,
		     struct error *err)
{
	const struct interface *interface = &config->interface;
	int type = interface->linktype == LINK_ETHERNET ? SOCK_RAW : SOCK_DGRAM;
	struct sockaddr_ll address = { .sll_family = AF_PACKET,
				       .sll_protocol = htobe16(ETH_P_ALL),
				       .sll_ifindex = (int)interface->index };

	*ring = (struct packet_ring){
		.queue = { .ops = &ring_ops,
			   .nap_ns = MIN(bytes / NAP_BYTES_PER_NS, NAP_MAX_MS * NS_PER_MS) },
		.fd = socket(AF_PACKET, type | SOCK_CLOEXEC, 0),
		.block_count = (unsigned)MAX(bytes / BLOCK_BYTES, BLOCKS_MIN),
		.linktype = interface->linktype,
		.wire_max_bytes =
			interface->mtu ? interface->mtu + ETH_HLEN + 2 * TAG_BYTES : UINT32_MAX,
		.link = config->link,
	};
	if (bytes / BLOCK_BYTES > BLOCKS_MAX)
		return fail(err, 0, "use a smaller buffer (-B), or more queues",
			    "%s: a packet socket's ring holds at most %zu MiB, not %zu",
			    interface->name, (size_t)BLOCKS_MAX * BLOCK_BYTES / MIB, bytes / MIB);
	if (ring->fd < 0 || packet_ring_filter(ring, NULL) ||
	    set_option(ring, PACKET_VERSION, TPACKET_V3) ||
	    set_option(ring, PACKET_RESERVE, type == SOCK_RAW ? TAG_BYTES : SLL2_BYTES + TAG_BYTES))
		return fail(err, errno,
			    errno == EPERM ? "capturing needs CAP_NET_RAW over this interface"
					   : NULL,
			    "%s: cannot open a packet socket", interface->name);
	if (map_ring(ring, config->immediate))
		return fail(err, errno, "use a smaller buffer (-B)",
			    "%s: cannot make a ring of %zu KiB", interface->name, bytes / KIB);
	if (bind(ring->fd, (struct sockaddr *)&address, sizeof(address)))
		return fail(err, errno, NULL, "%s: cannot bind a packet socket", interface->name);
	return 0;
}

void packet_ring_close(struct packet_ring *ring)
{
	if (ring->memory)
		munmap(ring->memory, (size_t)ring->block_count * BLOCK_BYTES + GUARD_BYTES);
	if (ring->fd >= 0)
		close(ring->fd);
}
