/*
 * pktblast: sends an exact number of frames that pcapcheck can verify, or fails.
 *
 *	-m xsk		AF_XDP in copy mode: the fastest. One queue (-q), frames up to 2,048 bytes.
 *	-m packet	sendmmsg past the qdisc. The sending CPU picks the queue.
 *	-m spread	sendmmsg through the qdisc, so each flow's hash picks the queue.
 *
 * The default is xsk where the frames fit and the kernel has it, and otherwise packet.
 * -r paces the frames by spinning, so a paced run's sender_ns means nothing.
 * -d sends on demand: for each count on standard input that many more, and then prints the total.
 */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/if_packet.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "tests/tools/support/stream.h"

enum { BATCH = 32, XSK_CHUNK_BYTES = 2048, XSK_RING_ENTRIES = 1024, XSK_BIND_TRIES = 500 };
enum { SECOND_NS = 1000000000, STALL_LIMIT_S = 10 };

struct xsk_ring {
	_Atomic uint32_t *producer, *consumer;
	void *entries;
};

struct sender {
	struct stream stream;
	uint64_t rate_pps; /* 0: flat out */
	unsigned ifindex, queue;
	int fd;
	/* Sends up to count frames, from frame first on, and returns how many went. */
	unsigned (*send)(struct sender *sender, uint64_t first, unsigned count);
	uint8_t *frames; /* page-aligned room for a batch */
	struct xsk_ring transmit, completion;
};

static uint64_t clock_read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * SECOND_NS + now.tv_nsec;
}

static void *memory_map(size_t bytes, int flags, int fd, off_t offset)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, fd, offset);

	if (memory == MAP_FAILED)
		err(1, "cannot map %zu bytes", bytes);
	return memory;
}

static unsigned packet_send(struct sender *sender, uint64_t first, unsigned count)
{
	struct iovec vectors[BATCH];
	struct mmsghdr messages[BATCH];
	int sent;

	for (size_t i = 0; i < count; i++) {
		uint8_t *frame = sender->frames + i * STREAM_FRAME_MAX;

		vectors[i].iov_base = frame;
		vectors[i].iov_len = stream_build_frame(&sender->stream, first + i, frame);
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &vectors[i], .msg_iovlen = 1 };
	}
	sent = sendmmsg(sender->fd, messages, count, 0);
	if (sent < 0 && errno != ENOBUFS)
		err(1, "cannot send");
	return sent < 0 ? 0 : sent;
}

static void packet_open(struct sender *sender, int bypass_qdisc)
{
	struct sockaddr_ll link = { .sll_family = AF_PACKET, .sll_ifindex = (int)sender->ifindex };

	sender->send = packet_send;
	sender->fd = socket(AF_PACKET, SOCK_RAW, 0);
	if (sender->fd < 0 || bind(sender->fd, (struct sockaddr *)&link, sizeof(link)) ||
	    setsockopt(sender->fd, SOL_PACKET, PACKET_QDISC_BYPASS, &bypass_qdisc,
		       sizeof(bypass_qdisc)))
		err(1, "cannot open a packet socket");
}

static unsigned xsk_send(struct sender *sender, uint64_t first, unsigned count)
{
	struct xdp_desc *descriptors = sender->transmit.entries;
	uint32_t consumed = *sender->transmit.consumer;

	/* The chunks are free again once the whole of the last batch is out. */
	if (*sender->transmit.producer == consumed) {
		for (size_t i = 0; i < count; i++)
			descriptors[(first + i) % XSK_RING_ENTRIES] = (struct xdp_desc){
				.addr = i * XSK_CHUNK_BYTES,
				.len = stream_build_frame(&sender->stream, first + i,
							  sender->frames + i * XSK_CHUNK_BYTES),
			};
		*sender->transmit.producer = first + count;
	}
	if (send(sender->fd, NULL, 0, MSG_DONTWAIT) < 0 && errno != EAGAIN)
		err(1, "%s", errno == EBUSY ? "the link dropped a frame" : "cannot send");
	*sender->completion.consumer = *sender->completion.producer;
	return *sender->transmit.consumer - consumed;
}

static struct xsk_ring xsk_map_ring(int fd, const struct xdp_ring_offset *layout,
				    size_t entry_bytes, off_t which)
{
	char *map =
		memory_map(layout->desc + XSK_RING_ENTRIES * entry_bytes, MAP_SHARED, fd, which);

	return (struct xsk_ring){ .producer = (void *)(map + layout->producer),
				  .consumer = (void *)(map + layout->consumer),
				  .entries = map + layout->desc };
}

static void xsk_bind(const struct sender *sender)
{
	struct sockaddr_xdp link = { .sxdp_family = AF_XDP,
				     .sxdp_flags = XDP_COPY,
				     .sxdp_ifindex = sender->ifindex,
				     .sxdp_queue_id = sender->queue };

	/* The kernel frees an earlier sender's queue a little after it exits. */
	for (int tries = 0; bind(sender->fd, (struct sockaddr *)&link, sizeof(link)); tries++) {
		if (errno != EBUSY || tries == XSK_BIND_TRIES)
			err(1, "cannot bind to queue %u", sender->queue);
		usleep(10000);
	}
}

/* Returns false, with errno set, where AF_XDP is not to be had. */
static bool xsk_open(struct sender *sender)
{
	int fd = socket(AF_XDP, SOCK_RAW, 0), entries = XSK_RING_ENTRIES;
	struct xdp_mmap_offsets offsets;
	socklen_t offsets_bytes = sizeof(offsets);
	struct xdp_umem_reg umem;

	if (fd < 0)
		return false;
	/* Newer kernels read what older headers leave as padding. */
	memset(&umem, 0, sizeof(umem));
	umem.addr = (uintptr_t)sender->frames;
	umem.len = (uint64_t)BATCH * XSK_CHUNK_BYTES;
	umem.chunk_size = XSK_CHUNK_BYTES;
	if (setsockopt(fd, SOL_XDP, XDP_UMEM_REG, &umem, sizeof(umem)) ||
	    setsockopt(fd, SOL_XDP, XDP_UMEM_FILL_RING, &entries, sizeof(entries)) ||
	    setsockopt(fd, SOL_XDP, XDP_UMEM_COMPLETION_RING, &entries, sizeof(entries)) ||
	    setsockopt(fd, SOL_XDP, XDP_TX_RING, &entries, sizeof(entries)) ||
	    getsockopt(fd, SOL_XDP, XDP_MMAP_OFFSETS, &offsets, &offsets_bytes))
		err(1, "cannot set up AF_XDP (try -m packet)");
	sender->fd = fd;
	sender->send = xsk_send;
	sender->transmit =
		xsk_map_ring(fd, &offsets.tx, sizeof(struct xdp_desc), XDP_PGOFF_TX_RING);
	sender->completion =
		xsk_map_ring(fd, &offsets.cr, sizeof(uint64_t), XDP_UMEM_PGOFF_COMPLETION_RING);
	xsk_bind(sender);
	return true;
}

static _Noreturn void usage(void)
{
	errx(2, "usage: pktblast -i INTERFACE " STREAM_USAGE
		" [-r PPS | -d] [-m xsk|packet|spread] [-q QUEUE]");
}

static void sender_open(struct sender *sender, const char *interface, const char *method)
{
	bool fits_xsk = sender->stream.frame_bytes <= XSK_CHUNK_BYTES;

	sender->ifindex = if_nametoindex(interface);
	if (!sender->ifindex)
		err(1, "%s", interface);
	sender->frames =
		memory_map((size_t)BATCH * STREAM_FRAME_MAX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (!method) {
		if (!fits_xsk || !xsk_open(sender))
			packet_open(sender, true);
	} else if (strcmp(method, "xsk") == 0) {
		if (!fits_xsk)
			errx(2, "-m xsk sends at most %d bytes a frame", XSK_CHUNK_BYTES);
		if (!xsk_open(sender))
			err(1, "cannot open an AF_XDP socket (try -m packet)");
	} else if (strcmp(method, "packet") == 0) {
		packet_open(sender, true);
	} else if (strcmp(method, "spread") == 0) {
		packet_open(sender, false);
	} else {
		usage();
	}
}

/* How many frames, from frame first on, may go in the next batch. */
static unsigned sender_count_due(const struct sender *sender, uint64_t first, uint64_t elapsed_ns)
{
	uint64_t left = sender->stream.count - first;
	unsigned count = left < BATCH ? left : BATCH;

	while (sender->rate_pps && count &&
	       elapsed_ns < (first + count - 1) * SECOND_NS / sender->rate_pps)
		count--;
	return count;
}

/* From frame next to the end of the stream. */
static void sender_send_rest(struct sender *sender, uint64_t next, uint64_t start_ns)
{
	uint64_t progress_ns = start_ns;

	while (next < sender->stream.count) {
		uint64_t now_ns = clock_read_ns(CLOCK_MONOTONIC);
		unsigned due = sender_count_due(sender, next, now_ns - start_ns);
		unsigned sent = due ? sender->send(sender, next, due) : 0;

		next += sent;
		if (sent || !due)
			progress_ns = now_ns;
		else if ((now_ns - progress_ns) / SECOND_NS >= STALL_LIMIT_S)
			errx(1, "the link has taken no frame for %d s", STALL_LIMIT_S);
	}
}

static void sender_serve(struct sender *sender)
{
	char line[32];

	sender->stream.count = sender->rate_pps = 0;
	while (fgets(line, sizeof(line), stdin)) {
		uint64_t next = sender->stream.count;

		line[strcspn(line, "\n")] = '\0';
		sender->stream.count += option_number('d', line, 0, UINT32_MAX - next);
		sender_send_rest(sender, next, clock_read_ns(CLOCK_MONOTONIC));
		printf("%" PRIu64 "\n", sender->stream.count);
		fflush(stdout);
	}
}

static void sender_run(struct sender *sender)
{
	uint64_t cpu_start_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
	uint64_t start_ns = clock_read_ns(CLOCK_MONOTONIC);
	double count = (double)sender->stream.count, seconds;

	sender_send_rest(sender, 0, start_ns);
	seconds = (double)(clock_read_ns(CLOCK_MONOTONIC) - start_ns) / SECOND_NS;
	printf("sent=%" PRIu64 " seconds=%.4f pps=%.0f sender_ns=%.0f\n", sender->stream.count,
	       seconds, count / seconds,
	       (double)(clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_start_ns) / count);
}

int main(int argc, char **argv)
{
	const char *interface = NULL, *method = NULL;
	struct sender sender = { .fd = -1 };
	bool on_demand = false;
	int option;

	stream_init(&sender.stream);
	while ((option = getopt(argc, argv, STREAM_OPTIONS "i:r:m:q:d")) != -1) {
		if (option == 'i')
			interface = optarg;
		else if (option == 'm')
			method = optarg;
		else if (option == 'r')
			sender.rate_pps = option_number(option, optarg, 0, SECOND_NS);
		else if (option == 'd')
			on_demand = true;
		else if (option == 'q')
			sender.queue = option_number(option, optarg, 0, 4095);
		else if (!stream_set_option(&sender.stream, option, optarg))
			usage();
	}
	if (!interface || optind != argc)
		usage();
	sender_open(&sender, interface, method);
	if (on_demand)
		sender_serve(&sender);
	else
		sender_run(&sender);
	return 0;
}
