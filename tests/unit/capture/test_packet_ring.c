/* A packet socket's ring, as far as it needs no interface and no privilege. */
#include <linux/if_packet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "capture/packet/ring.h"
#include "tests/unit/support/random.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

static void test_more_blocks_than_the_kernel_can_number_are_refused(void **state)
{
	static const struct live_config config = { .interface.name = "if0" };
	struct packet_ring ring;
	struct error err;

	(void)state;
	assert_int_equal(packet_ring_open(&ring, &config, (size_t)32769 * MIB, &err), -1);
	packet_ring_close(&ring);
	assert_non_null(strstr(err.what, "at most 32768 MiB, not 32769"));
}

enum { BLOCK_BYTES = 512 * KIB, BLOCKS = 4, FIRST_FRAME = 48, FRAME_BYTES = 152, INDEX = 7 };

/* A ring whose kernel is played by the test. Opening sets it up, and then fails for its size. */
static int make_ring(void **state)
{
	static const struct live_config config = { .interface = { .index = INDEX,
								  .linktype = LINK_ETHERNET } };
	static struct packet_ring ring;
	struct error err;

	packet_ring_open(&ring, &config, (size_t)32769 * MIB, &err);
	packet_ring_close(&ring);
	ring.memory = calloc(BLOCKS + 1, BLOCK_BYTES);
	ring.block_count = BLOCKS;
	ring.look_period_ns = 0;
	*state = &ring;
	return !ring.memory;
}

static int free_ring(void **state)
{
	free(((struct packet_ring *)*state)->memory);
	return 0;
}

/* A kernel that fills a ring in the order of af_packet.c:tpacket_rcv. */
struct filler {
	uint8_t *memory;
	unsigned block, step;
	bool is_open;
	bool floods;		 /* its blocks close full, and so their headers get no mark */
	uint32_t number, offset; /* of the frame in hand */
};

static bool open_block(struct filler *filler, struct tpacket_hdr_v1 *block)
{
	if (!filler->is_open && block->block_status == TP_STATUS_KERNEL) {
		*block = (struct tpacket_hdr_v1){ .offset_to_first_pkt = FIRST_FRAME,
						  .blk_len = filler->floods ? BLOCK_BYTES : 0,
						  .ts_first_pkt.ts_sec =
							  filler->floods ? filler->number : 0 };
		filler->offset = FIRST_FRAME;
		filler->is_open = true;
	}
	return filler->is_open;
}

static void fill_a_little(struct filler *filler, bool may_close)
{
	uint8_t *start = filler->memory + (size_t)filler->block * BLOCK_BYTES;
	struct tpacket_hdr_v1 *block = &((struct tpacket_block_desc *)start)->hdr.bh1;
	struct tpacket3_hdr *frame;
	struct sockaddr_ll *from;

	if (!open_block(filler, block))
		return;
	frame = (struct tpacket3_hdr *)(start + filler->offset);
	from = (struct sockaddr_ll *)(frame + 1);
	switch (filler->step++) {
	case 0:
		if (may_close && block->num_pkts) {
			block->block_status = TP_STATUS_USER;
			filler->block = (filler->block + 1) % BLOCKS;
			filler->is_open = false;
			filler->step = 0;
			break;
		}
		frame->tp_next_offset = FRAME_BYTES;
		block->num_pkts++;
		break;
	case 1:
		frame->tp_status = 0;
		break;
	case 2:
		store32((uint8_t *)frame + 82, filler->number);
		frame->tp_status = TP_STATUS_USER;
		break;
	case 3:
		frame->tp_mac = 82;
		frame->tp_len = frame->tp_snaplen = 64;
		frame->tp_sec = filler->number;
		from->sll_family = AF_PACKET;
		if (!filler->floods)
			break;
		filler->step++; /* a stamp does not vouch for the direction, so no stall comes
				   between */
				/* fall through */
	case 4:
		from->sll_pkttype = filler->number % 2 ? PACKET_OUTGOING : PACKET_HOST;
		break;
	default:
		from->sll_ifindex = INDEX;
		filler->offset += FRAME_BYTES;
		filler->number++;
		filler->step = 0;
	}
}

static enum receive_result check_batch(struct queue *queue, uint32_t *next)
{
	struct batch batch;
	struct error err;
	enum receive_result result = queue->ops->receive(queue, &batch, &err);

	for (unsigned i = 0; i < batch.count; i++, ++*next) {
		assert_int_equal(load32(batch.packets[i].data), *next);
		assert_int_equal(batch.packets[i].time_ns, *next * NS_PER_S);
		assert_int_equal(batch.packets[i].direction,
				 *next % 2 ? DIRECTION_OUT : DIRECTION_IN);
	}
	if (result == RECEIVE_MORE)
		queue->ops->release(queue);
	return result;
}

/* Each lap leaves headers just where the next puts its own, and the kernel may stall anywhere. */
static void run_laps(struct packet_ring *ring, bool floods)
{
	struct filler filler = { .memory = ring->memory, .floods = floods };
	struct random random = random_seeded(1);
	uint32_t next = 0;

	for (unsigned turn = 0; turn < 2000; turn++) {
		for (uint32_t steps = random_below(&random, 1U << random_below(&random, 12));
		     steps--;)
			fill_a_little(&filler, random_one_in(&random, 50));
		for (uint32_t looks = random_below(&random, 8); looks--;)
			check_batch(&ring->queue, &next);
	}
	while (filler.step)
		fill_a_little(&filler, false);
	atomic_store(&ring->stopping, true);
	while (check_batch(&ring->queue, &next) != RECEIVE_ENDED)
		;
	assert_int_equal(next, filler.number);
	assert_true(next > 10000);
}

static void test_frames_are_lent_once_in_order_and_only_when_whole(void **state)
{
	run_laps(*state, false);
}

static void test_headers_that_a_flood_left_are_not_taken_for_frames(void **state)
{
	run_laps(*state, true);
}

static void test_frames_are_lent_after_the_clock_was_set_back(void **state)
{
	struct packet_ring *ring = *state;
	struct filler filler = { .memory = ring->memory };
	uint32_t next = 0;

	fill_a_little(&filler, false);
	((struct tpacket_block_desc *)ring->memory)->hdr.bh1.ts_first_pkt.ts_sec = 100000;
	/* They come although more keep arriving, long before the block is full. */
	while (!next) {
		assert_true(filler.number < 3000);
		fill_a_little(&filler, false);
		check_batch(&ring->queue, &next);
		clock_sleep(NS_PER_MS);
	}
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_more_blocks_than_the_kernel_can_number_are_refused),
		cmocka_unit_test_setup_teardown(
			test_frames_are_lent_once_in_order_and_only_when_whole, make_ring,
			free_ring),
		cmocka_unit_test_setup_teardown(
			test_headers_that_a_flood_left_are_not_taken_for_frames, make_ring,
			free_ring),
		cmocka_unit_test_setup_teardown(test_frames_are_lent_after_the_clock_was_set_back,
						make_ring, free_ring),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
