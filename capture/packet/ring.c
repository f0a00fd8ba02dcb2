/*
 * The ring is a row of blocks that the kernel shares with us (Linux
 * Documentation/networking/packet_mmap.rst, net/packet/af_packet.c). The kernel appends frames to
 * one block, each with a header that gives the distance to the next. It closes the block by setting
 * TP_STATUS_USER, and we give it back with TP_STATUS_KERNEL. If the next block is still ours, it
 * drops frames. For each batch:
 *
 *	find_frames()		1. How many frames of this block may be lent? All, if it is
 *				   closed; otherwise those that look() has seen to be whole.
 *	read_frames()		2. Describe up to a batch of them, where they lie.
 *	complete_frame()	3. For the few that need it, undo what the kernel did to them.
 *	ring_release()		4. After the last frame of a closed block, give the block back.
 *
 * The file starts with the helpers of step 3, and ends with setting the socket up.
 */
#include "capture/packet/ring.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/net/layout.h"
#include "base/net/protocols.h"
#include "base/vector/prefetch.h"

enum {
	BLOCK_BYTES = 512 * 1024, /* the least that holds a frame of SNAPLEN_MAX */
	BLOCKS_MIN = 4,
	BLOCKS_MAX = 65536, /* Linux takes more, but its index has 16 bits (kactive_blk_num) */
	/* A block that times out takes its whole size from the ring, however little it holds. */
	BLOCK_TIMEOUT_MS = 60000,
	LOOK_NS = 8000000,
	IMMEDIATE_LOOK_NS = 250000,
	STAMP_TRAILS_NS = 1000000, /* how far a frame's stamp may be before its block's opening */
	OLD_STAMP_WAIT_NS = 100000000,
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

static uint8_t *block_start(const struct packet_ring *ring)
{
	return ring->memory + (size_t)ring->block * BLOCK_BYTES;
}

static struct tpacket_hdr_v1 *current_block(const struct packet_ring *ring)
{
	return &((struct tpacket_block_desc *)block_start(ring))->hdr.bh1;
}

static bool block_is_ours(const struct tpacket_hdr_v1 *block)
{
	return __atomic_load_n(&block->block_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER;
}

static struct sockaddr_ll *address_of(const struct tpacket3_hdr *frame)
{
	return (struct sockaddr_ll *)((uint8_t *)frame + TPACKET_ALIGN(sizeof(*frame)));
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

/*
 * The kernel takes the outer VLAN tag out of a frame, and reports it in the header. We own the
 * buffer, so the two addresses can move back to make room for it.
 */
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

/*
 * A cooked socket (SOCK_DGRAM) gives no link header, so one is made from the sender's address. The
 * layouts are tcpdump.org's LINKTYPE_LINUX_SLL and LINKTYPE_LINUX_SLL2.
 */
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

/* CSUMNOTREADY marks a checksum that is left for the adapter to finish (packet_mmap.rst). */
static enum checksum checksum_state(uint32_t status, bool oversize)
{
	if (status & TP_STATUS_CSUMNOTREADY)
		return oversize ? CHECKSUM_SEGMENTED : CHECKSUM_UNFINISHED;
	return oversize && status & TP_STATUS_CSUM_VALID ? CHECKSUM_STALE : CHECKSUM_AS_ON_WIRE;
}

/* The slow path, for any frame but an untagged Ethernet one of normal size with its checksum. */
static void complete_frame(struct packet_ring *ring, struct packet *packet,
			   const struct tpacket3_hdr *frame, const struct sockaddr_ll *from)
{
	/* "any" has no MTU to tell by. */
	uint32_t usual_bytes =
		ring->wire_max_bytes == UINT32_MAX ? ETH_FRAME_LEN : ring->wire_max_bytes;

	packet->checksum = checksum_state(frame->tp_status, packet->wirelen > usual_bytes);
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

/* Describes the next frames that find_frames() has allowed. With none, the batch is empty. */
static void read_frames(struct packet_ring *ring, struct batch *batch)
{
	/* With 0, every frame of another link type takes the slow path. */
	uint32_t plain_below = ring->linktype == LINK_ETHERNET ? ring->wire_max_bytes : 0;
	unsigned count = MIN(ring->frames_left, BATCH_MAX);
	/* The fields from `link` on, so that one store sets them all. */
	const struct packet received = { .link = ring->link, .direction = DIRECTION_IN };
	const struct packet sent = { .link = ring->link, .direction = DIRECTION_OUT };
	const uint64_t received_word = load64(&received.link), sent_word = load64(&sent.link);
	uint8_t *at = ring->frame;
	/* In a flood, writing to each header would cost a tenth more CPU. See has_old_stamp(). */
	bool marks = !ring->block_is_closed || ring->has_card_stamps ||
		     current_block(ring)->blk_len < BLOCK_BYTES / 2;

	for (struct packet *packet = batch->packets; packet < batch->packets + count; packet++) {
		const struct tpacket3_hdr *frame = (const struct tpacket3_hdr *)at;
		struct sockaddr_ll *from = address_of(frame);
		uint64_t word = from->sll_pkttype == PACKET_OUTGOING ? sent_word : received_word;
		size_t step = frame->tp_next_offset;

		/*
		 * Only a header says where the next one is, so each would be a wait for memory.
		 * Neighbouring frames tend to be of one size, which makes a good guess.
		 */
		__builtin_prefetch(at + PREFETCH_FRAMES * step);
		__builtin_prefetch(at + PREFETCH_FRAMES * step + CACHE_LINE);
		packet->data = at + frame->tp_mac;
		packet->time_ns = frame->tp_sec * NS_PER_S + frame->tp_nsec;
		packet->caplen = frame->tp_snaplen;
		packet->wirelen = frame->tp_len;
		memcpy(&packet->link, &word, sizeof(word));
		if (UNLIKELY(packet->wirelen >= plain_below ||
			     frame->tp_status & (TP_STATUS_VLAN_VALID | TP_STATUS_CSUMNOTREADY)))
			complete_frame(ring, packet, frame, from);
		if (marks)
			from->sll_ifindex = 0; /* for looks_whole(), a lap later */
		at += step;
		/* So that the next batch's headers are among what copying this one prefetches. */
		if (UNLIKELY(at - ring->frame > PREFETCH_GROUP_BYTES)) {
			count = (unsigned)(packet + 1 - batch->packets);
			break;
		}
	}
	batch->has_backlog = ring->block_is_closed;
	batch->has_gaps = true;
	ring->lent = ring->frame;
	ring->frame = at;
	ring->frames_left -= count;
	ring->frames_read += count;
	batch->count = count;
	if (count)
		ring->watermark_ns = batch->packets[count - 1].time_ns;
	batch->watermark_ns = ring->watermark_ns;
}

/*
 * Whether the kernel seems to have finished a frame in the open block. Linux counts a frame into
 * its block and clears its status, copies the data, sets the status, fills in the header, and
 * stores the interface's index last (af_packet.c:tpacket_rcv). read_frames() zeroes that index, so
 * that a header from the last lap does not pass; after a flood, has_old_stamp() sees to that.
 */
static bool looks_whole(const struct packet_ring *ring, const struct tpacket3_hdr *frame,
			size_t room)
{
	const struct sockaddr_ll *from = address_of(frame);
	int index;

	if (room < TPACKET3_HDRLEN)
		return false;
	index = __atomic_load_n(&from->sll_ifindex, __ATOMIC_ACQUIRE);
	return (ring->interface_index ? index == ring->interface_index : index > 0) &&
	       from->sll_family == AF_PACKET && frame->tp_status & TP_STATUS_USER &&
	       frame->tp_mac >= TPACKET3_HDRLEN && frame->tp_next_offset <= room &&
	       (uint64_t)frame->tp_mac + frame->tp_snaplen <= frame->tp_next_offset;
}

static uint64_t opened_ns(const struct packet_ring *ring)
{
	const struct tpacket_bd_ts *opened = &current_block(ring)->ts_first_pkt;

	return opened->ts_sec * NS_PER_S + opened->ts_nsec;
}

/*
 * A flood leaves its headers unmarked, and the stamp, which is stored after the lengths, gives them
 * away. A clock that was set back makes real frames look as old, so those only wait longer.
 */
static bool has_old_stamp(struct packet_ring *ring, const struct tpacket3_hdr *frame,
			  uint32_t number, uint32_t count)
{
	uint64_t now_ns;

	if (ring->has_card_stamps ||
	    frame->tp_sec * NS_PER_S + frame->tp_nsec + STAMP_TRAILS_NS >= opened_ns(ring))
		return false;
	now_ns = clock_steady_ns();
	if (now_ns - ring->doubted_ns >= OLD_STAMP_WAIT_NS) {
		ring->frames_trusted = ring->frames_doubted;
		ring->frames_doubted = count;
		ring->doubted_ns = now_ns;
	}
	return number >= ring->frames_trusted;
}

/*
 * Returns how many of the open block's next frames may be lent: those that look whole now, and did
 * at the last look. One look is not enough. An earlier lap's bytes may pass for a header until the
 * kernel has cleared the status, and not every processor shows stores in their order.
 */
static uint32_t look(struct packet_ring *ring, uint32_t unread)
{
	const uint8_t *at = ring->frame, *end = block_start(ring) + BLOCK_BYTES;
	uint32_t whole = 0, sure;

	for (; whole < unread && looks_whole(ring, (const void *)at, (size_t)(end - at)); whole++) {
		const struct tpacket3_hdr *frame = (const struct tpacket3_hdr *)at;
		size_t step = frame->tp_next_offset;

		if (has_old_stamp(ring, frame, ring->frames_read + whole,
				  ring->frames_read + unread))
			break;
		__builtin_prefetch(at + PREFETCH_FRAMES * step);
		at += step;
	}
	sure = MIN(whole, ring->frames_seen);
	ring->frames_seen = whole - sure;
	return sure;
}

static uint32_t count_unread(const struct packet_ring *ring, const struct tpacket_hdr_v1 *block)
{
	return __atomic_load_n(&block->num_pkts, __ATOMIC_ACQUIRE) - ring->frames_read;
}

/*
 * How long until the next look at the open block is due. The first waits twice as long: in a flood
 * the block fills before then, and we never contend with the kernel for its cache lines.
 */
static uint64_t time_to_look_ns(const struct packet_ring *ring, uint64_t now_ns)
{
	uint64_t since_ns = ring->looked_ns ?: opened_ns(ring);
	uint64_t period_ns = ring->looked_ns ? ring->look_period_ns : 2 * ring->look_period_ns;

	return period_ns - MIN(now_ns - since_ns, period_ns);
}

/* Finds frames to lend in the current block, whether or not the kernel has closed it. */
static enum receive_result find_frames(struct packet_ring *ring)
{
	const struct tpacket_hdr_v1 *block = current_block(ring);
	/*
	 * Read both before the block. Otherwise a frame could arrive in between, and be older than
	 * the watermark or be left behind at the end.
	 */
	bool stopping = atomic_load(&ring->stopping);
	uint64_t now_ns = clock_utc_ns();
	uint32_t unread;

	ring->block_is_closed = block_is_ours(block);
	unread = count_unread(ring, block);
	if (!ring->frames_read)
		ring->frame = block_start(ring) + block->offset_to_first_pkt;
	if (ring->block_is_closed) {
		ring->frames_left = unread;
		return RECEIVE_MORE;
	}
	if (!unread) {
		ring->watermark_ns = now_ns;
		return stopping ? RECEIVE_ENDED : RECEIVE_IDLE;
	}
	if (!time_to_look_ns(ring, now_ns)) {
		ring->frames_left = look(ring, unread);
		ring->looked_ns = clock_utc_ns();
	}
	return ring->frames_left ? RECEIVE_MORE : RECEIVE_IDLE;
}

static enum receive_result ring_receive(struct queue *queue, struct batch *batch, struct error *err)
{
	struct packet_ring *ring = ring_of(queue);
	enum receive_result result = ring->frames_left ? RECEIVE_MORE : find_frames(ring);

	(void)err;
	batch->linktype = ring->linktype;
	read_frames(ring, batch);
	return result;
}

static void ring_release(struct queue *queue)
{
	struct packet_ring *ring = ring_of(queue);
	struct tpacket_hdr_v1 *block = current_block(ring);

	if (ring->frames_left || !ring->block_is_closed)
		return;
	block->num_pkts = 0; /* the kernel does so only when it opens the block again */
	__atomic_store_n(&block->block_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
	ring->block = (ring->block + 1) % ring->block_count;
	ring->frames_read = ring->frames_seen = ring->frames_doubted = ring->frames_trusted = 0;
	ring->looked_ns = 0;
}

static int ring_arm(struct queue *queue)
{
	struct packet_ring *ring = ring_of(queue);
	const struct tpacket_hdr_v1 *block = current_block(ring);
	int pending;

	/* A link that goes down leaves an error on the socket, which would end every poll(). */
	getsockopt(ring->fd, SOL_SOCKET, SO_ERROR, &pending, &(socklen_t){ sizeof(pending) });
	queue->sleep_max_ns =
		count_unread(ring, block) ? time_to_look_ns(ring, clock_utc_ns()) + 1 : 0;
	return block_is_ours(block) ? -1 : ring->fd;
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

/*
 * In TPACKET_V3 frames vary in size, and the request's frame size only has to divide a block. The
 * ring is mapped over the start of a larger, readable mapping, whose end is the guard.
 */
static int map_ring(struct packet_ring *ring)
{
	size_t bytes = (size_t)ring->block_count * BLOCK_BYTES;
	struct tpacket_req3 request = {
		.tp_block_size = BLOCK_BYTES,
		.tp_block_nr = ring->block_count,
		.tp_frame_size = BLOCK_BYTES,
		.tp_frame_nr = ring->block_count,
		.tp_retire_blk_tov = BLOCK_TIMEOUT_MS,
	};
	void *memory;

	if (setsockopt(ring->fd, SOL_PACKET, PACKET_RX_RING, &request, sizeof(request)))
		return -1;
	memory = mmap(NULL, bytes + GUARD_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return -1;
	ring->memory = memory;
	memory = mmap(memory, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, ring->fd, 0);
	if (memory == MAP_FAILED)
		return -1;
	madvise(memory, bytes, MADV_DONTFORK); /* a child's mapping would keep the socket open */
	return 0;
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
		.interface_index = (int)interface->index,
		.look_period_ns = config->immediate ? IMMEDIATE_LOOK_NS : LOOK_NS,
		.watermark_ns = clock_utc_ns(),
	};
	if (bytes / BLOCK_BYTES > BLOCKS_MAX)
		return fail(err, 0, "use a smaller buffer (-B), or more queues",
			    "%s: a packet socket's ring holds at most %zu MiB, not %zu",
			    interface->name, (size_t)BLOCKS_MAX * BLOCK_BYTES / MIB, bytes / MIB);
	/*
	 * A socket with protocol 0 gets nothing until it is bound (packet(7)), so all is set up by
	 * then. PACKET_RESERVE leaves room before each frame for a tag and a cooked header.
	 */
	if (ring->fd < 0 || packet_ring_filter(ring, NULL) ||
	    set_option(ring, PACKET_VERSION, TPACKET_V3) ||
	    set_option(ring, PACKET_RESERVE, type == SOCK_RAW ? TAG_BYTES : SLL2_BYTES + TAG_BYTES))
		return fail(err, errno,
			    errno == EPERM ? "capturing needs CAP_NET_RAW over this interface"
					   : NULL,
			    "%s: cannot open a packet socket", interface->name);
	if (map_ring(ring))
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
