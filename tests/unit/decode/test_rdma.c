#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "decode/rdma/rdma.h"
#include "decode/summary/summary.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { FRAME_MAX = 256 };

static void test_rnr_waits_are_those_of_the_standard(void **state)
{
	static const uint32_t cases[][2] = { { 0, 655360 }, { 1, 10 },	 { 2, 20 },	{ 3, 30 },
					     { 5, 60 },	    { 12, 640 }, { 31, 491520 } };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(roce_rnr_wait_us(&(struct roce){ .answer_code = cases[i][0] }),
				 cases[i][1]);
}

/* Few hosts, QPs, PSNs and IDs, so that packets meet each other's state. */
static void make_transport(struct random *random, uint8_t *bth)
{
	bth[0] = random_one_in(random, 4) ? 100 : (uint8_t)random_below(random, 24);
	store_be32(bth + 4, bth[0] == 100 ? 1 : random_below(random, 4));
	store_be32(bth + 8, random_below(random, 64) - 32);
	bth[12] = (uint8_t)random_below(random, 128);
	bth[15] = (uint8_t)random_below(random, 6); /* an MSN that falls is a restart */
	store_be32(bth + 24, random_below(random, 9000));
	if (bth[0] != 100)
		return;
	bth[21] = 7;
	store_be16(bth + 36, CM_REQ + random_below(random, 7));
	for (size_t at = 44; at < 80; at += 4)
		store_be32(bth + at, random_below(random, 4) << 8);
}

static void make_segment(struct random *random, uint8_t *tcp)
{
	store_be32(tcp + 4, random_below(random, 16) * (FRAME_MAX - 54));
	store_be32(tcp + 8, random_below(random, 4000));
	tcp[12] = 0x50;
	tcp[13] = random_one_in(random, 20) ? (uint8_t)random_next(random) : 0x10;
	if (random_one_in(random, 4)) {
		stpcpy((char *)tcp + 20,
		       random_one_in(random, 2) ? "MPA ID Req Frame" : "MPA ID Rep Frame");
		tcp[36] = random_one_in(random, 4) ? 0x80 : 0;
		return;
	}
	for (size_t at = 20; at < 200; at += 28)
		store_be32(tcp + at, 22 << 16 | 0x4140 | random_below(random, 8));
}

static void make_frame(struct random *random, uint8_t *frame)
{
	unsigned kind = random_below(random, 8), host = random_below(random, 2);

	memset(frame, 0, FRAME_MAX);
	if (kind == 0) {
		store_be32(frame + 12, 0x88080101);
	} else if (kind == 1) {
		store_be16(frame + 12, ROCE_V1_TYPE);
		store_be16(frame + 18, FRAME_MAX - 54);
		make_transport(random, frame + 54);
	} else {
		store_be32(frame + 12, 0x08004500);
		frame[23] = kind < 4 ? 6 : 17;
		frame[29] = (uint8_t)host;
		frame[33] = !host;
		store_be32(frame + 34, ROCE_V2_UDP_PORT << 16 | ROCE_V2_UDP_PORT);
		store_be16(frame + 38, FRAME_MAX - 34);
		if (kind < 4)
			make_segment(random, frame + 34);
		else
			make_transport(random, frame + 42);
	}
	while (random_one_in(random, 2))
		frame[random_below(random, 100)] = (uint8_t)random_next(random);
}

static void check_sums(const struct rdma *rdma, uint64_t packets, uint32_t connections_max)
{
	const struct rdma_totals *totals = rdma_totals(rdma);
	struct rdma_connection connection;
	uint64_t listed = 0;

	assert_int_equal(totals->roce + totals->iwarp + totals->pfc_frames + totals->pause_frames +
				 totals->truncated + totals->malformed + totals->other +
				 totals->duplicates,
			 packets);
	assert_true(totals->roce && totals->iwarp && totals->truncated && totals->malformed);
	assert_in_range(totals->connections, 1, connections_max);
	for (size_t rank = 0; rank < totals->connections; rank++) {
		rdma_connection(rdma, rank, &connection);
		listed += connection.counts.packets;
		assert_in_range(connection.counts.gaps, 0, connection.counts.packets);
		assert_in_range(connection.counts.capture_gaps, 0, 4 * packets);
	}
	assert_int_equal(listed + totals->left_out, totals->roce + totals->iwarp);
}

/* Each frame ends at a page that cannot be read. */
static void test_mutated_frames_are_counted_and_never_overread(void **state)
{
	static const uint32_t limits[] = { 1, 50, 100000, 100000 };
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	uint8_t *memory =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct random random = random_seeded(2);
	enum { PACKETS = 50000 };

	(void)state;
	assert_int_equal(mprotect(memory + page, page, PROT_NONE), 0);
	for (size_t round = 0; round < ARRAY_SIZE(limits); round++) {
		struct rdma *rdma = rdma_new(limits[round], round, &(struct error){ 0 });

		for (uint64_t i = 0; i < PACKETS; i++) {
			struct packet packet = { .time_ns = i * random_below(&random, 100000) };
			char line[SUMMARY_MAX];
			uint8_t frame[FRAME_MAX];
			struct headers headers;

			make_frame(&random, frame);
			packet.caplen = random_one_in(&random, 2) ? random_below(&random, FRAME_MAX)
								  : FRAME_MAX;
			packet.wirelen = random_one_in(&random, 8) ? packet.caplen : FRAME_MAX;
			packet.data = memcpy(memory + page - packet.caplen, frame, packet.caplen);
			rdma_add(rdma, LINK_ETHERNET, &packet);
			headers_parse(&headers, LINK_ETHERNET, &packet);
			summary_write(line, &(struct summary_style){ 0 }, LINK_ETHERNET, &packet,
				      &headers);
		}
		rdma_finish(rdma, 0, round % 2);
		check_sums(rdma, PACKETS, limits[round]);
		rdma_free(rdma);
	}
	munmap(memory, 2 * page);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_rnr_waits_are_those_of_the_standard),
		cmocka_unit_test(test_mutated_frames_are_counted_and_never_overread),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
