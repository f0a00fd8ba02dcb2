/* Finishing checksums, against the sum as RFC 1071 spells it out. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/net/checksum.h"
#include "base/net/protocols.h"
#include "tests/unit/support/random.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

enum { FRAME_MAX = 2048, VXLAN_PORT = 8472, GENEVE_PORT = 6081 };

enum tunnel { NO_TUNNEL, IP_IN_IP, GRE, VXLAN, VXLAN_UNSUMMED, GENEVE, TUNNELS };

/* Built from its end to its start. `left` is the same frame as an offload leaves it. */
struct frame {
	uint8_t wire[FRAME_MAX], left[FRAME_MAX];
	size_t at;
	uint16_t type;
};

static uint16_t slow_sum(uint32_t sum, const uint8_t *data, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		sum += (uint32_t)data[i] << (i % 2 ? 0 : 8);
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)sum;
}

static void prepend(struct frame *frame, const void *bytes, size_t count)
{
	frame->at -= count;
	memcpy(frame->wire + frame->at, bytes, count);
	memcpy(frame->left + frame->at, bytes, count);
}

/* `field` is the checksum's offset in what is there so far, or 0 for none. */
static void prepend_ip(struct frame *frame, struct random *random, uint8_t protocol, size_t field,
		       bool finished)
{
	uint16_t bytes = (uint16_t)(FRAME_MAX - frame->at), pseudo, checksum;
	bool six = random_one_in(random, 2), options = random_one_in(random, 3);
	uint8_t ip[IPV6_BYTES + 8] = { 0 };
	size_t size = (six ? IPV6_BYTES : IPV4_BYTES) + 8 * options;

	random_fill(random, ip + (six ? 8 : 12), six ? 32 : 8);
	ip[0] = six ? 0x60 : (uint8_t)(0x40 + size / 4);
	store_be16(ip + (six ? 4 : 2), (uint16_t)(bytes + size - (six ? IPV6_BYTES : 0)));
	ip[six ? 6 : 9] = IPPROTO_DSTOPTS;
	ip[six ? (options ? IPV6_BYTES : 6) : 9] = protocol;
	pseudo = slow_sum(protocol + bytes, ip + (six ? 8 : 12), six ? 32 : 8);
	checksum = (uint16_t)~slow_sum(pseudo, frame->wire + frame->at, bytes);
	if (field) {
		checksum = checksum || protocol == IPPROTO_TCP ? checksum : 0xffff;
		store_be16(frame->wire + frame->at + field, checksum);
		store_be16(frame->left + frame->at + field, finished ? checksum : pseudo);
	}
	prepend(frame, ip, size);
	frame->type = six ? ETH_P_IPV6 : ETH_P_IP;
}

static void prepend_ethernet(struct frame *frame, struct random *random)
{
	uint8_t head[ETH_HLEN] = { 0 };

	store_be16(head + MAC_PAIR_BYTES, frame->type);
	for (uint32_t tags = random_below(random, 3); tags--;) {
		prepend(frame, head + MAC_PAIR_BYTES - 2, 4);
		store_be16(head + MAC_PAIR_BYTES, ETH_P_8021Q);
	}
	prepend(frame, head, sizeof(head));
}

static void prepend_tunnel(struct frame *frame, struct random *random, enum tunnel tunnel,
			   bool finished)
{
	uint8_t head[20] = { 0 };

	if (tunnel == IP_IN_IP) {
		prepend_ip(frame, random, frame->type == ETH_P_IP ? IPPROTO_IPIP : IPPROTO_IPV6, 0,
			   true);
	} else if (tunnel == GRE) {
		head[0] = 0x20;
		store_be16(head + 2, frame->type);
		prepend(frame, head, 8);
		prepend_ip(frame, random, IPPROTO_GRE, 0, true);
	} else {
		prepend_ethernet(frame, random);
		store_be16(head + 2, tunnel == GENEVE ? GENEVE_PORT : VXLAN_PORT);
		head[8] = tunnel == GENEVE ? 1 : 8;
		store_be16(head + 10, tunnel == GENEVE ? ETH_P_TEB : 0);
		prepend(frame, head, tunnel == GENEVE ? 20 : 16);
		prepend_ip(frame, random, IPPROTO_UDP, tunnel == VXLAN_UNSUMMED ? 0 : 6, finished);
	}
}

static struct packet make_frame(struct frame *frame, struct random *random, enum checksum state)
{
	enum tunnel tunnel = random_below(random, TUNNELS);
	bool tcp = random_one_in(random, 2);
	size_t bytes = TCP_BYTES + random_below(random, 1400), field = tcp ? 16 : 6, inner;
	uint8_t segment[FRAME_MAX];

	random_fill(random, segment, bytes);
	store16(segment + field, 0);
	store16(segment + 2, 0); /* no tunnel's port, */
	segment[8] = 0;		 /* and no VXLAN header */
	frame->at = FRAME_MAX;
	prepend(frame, segment, bytes);
	inner = frame->at + field;
	prepend_ip(frame, random, tcp ? IPPROTO_TCP : IPPROTO_UDP, field, false);
	if (state == CHECKSUM_STALE)
		store16(frame->left + inner, (uint16_t)(1 + random_below(random, UINT16_MAX)));
	if (tunnel != NO_TUNNEL)
		prepend_tunnel(frame, random, tunnel, state == CHECKSUM_UNFINISHED);
	prepend_ethernet(frame, random);
	bytes = FRAME_MAX - frame->at;
	return (struct packet){ .data = frame->left + frame->at,
				.caplen = (uint32_t)bytes,
				.wirelen = (uint32_t)bytes,
				.checksum = (uint8_t)state };
}

static void test_sum_equals_the_slow_one(void **state)
{
	struct random random = random_seeded(1);
	uint8_t data[300];

	(void)state;
	for (unsigned i = 0; i < 5000; i++) {
		uint32_t from = random_below(&random, 8), bytes = random_below(&random, 290);
		uint32_t start = random_below(&random, 1 << 20);

		random_fill(&random, data, sizeof(data));
		if (i % 2)
			memset(data, 0xff, sizeof(data) / 2);
		assert_int_equal(checksum_add(start, data + from, bytes),
				 slow_sum(start, data + from, bytes));
	}
}

static void test_a_frame_becomes_the_wires_and_then_itself_again(void **state)
{
	struct random random = random_seeded(2);

	(void)state;
	for (unsigned i = 0; i < 4000; i++) {
		struct frame frame;
		struct packet packet = make_frame(&frame, &random, i % 4);
		struct checksum_undo undo;
		uint8_t before[FRAME_MAX];

		memcpy(before, packet.data, packet.caplen);
		checksum_finish(&packet, LINK_ETHERNET, &undo);
		assert_memory_equal(packet.data,
				    packet.checksum == CHECKSUM_AS_ON_WIRE ? before
									   : frame.wire + frame.at,
				    packet.caplen);
		checksum_restore(&undo);
		assert_memory_equal(packet.data, before, packet.caplen);
	}
}

/* Each copy has just its own size, for the sanitizers. */
static void test_damaged_frames_are_not_overrun(void **state)
{
	struct random random = random_seeded(3);

	(void)state;
	for (unsigned i = 0; i < 10000; i++) {
		struct frame frame;
		struct packet packet = make_frame(&frame, &random, 1 + i % 3);
		struct checksum_undo undo;
		uint8_t *copy;

		for (unsigned changes = 0; changes < 8; changes++)
			frame.left[frame.at + random_below(&random, MIN(packet.caplen, 140))] =
				i % 2 ? 0 : (uint8_t)random_next(&random);
		if (random_one_in(&random, 2))
			packet.caplen = packet.wirelen =
				1 + random_below(&random, MIN(packet.caplen, 160));
		packet.data = copy = memcpy(malloc(packet.caplen), packet.data, packet.caplen);
		checksum_finish(&packet, LINK_ETHERNET, &undo);
		checksum_restore(&undo);
		assert_memory_equal(copy, frame.left + frame.at, packet.caplen);
		free(copy);
	}
}

/* The first example of RFC 3720, B.4: 32 bytes of zeros. */
static void test_sctp_gets_its_crc(void **state)
{
	uint8_t ip[IPV4_BYTES + 32] = { 0x45, 0, 0, sizeof(ip), [9] = IPPROTO_SCTP };
	struct packet packet = { .data = ip,
				 .caplen = sizeof(ip),
				 .wirelen = sizeof(ip),
				 .checksum = CHECKSUM_UNFINISHED };
	struct checksum_undo undo;

	(void)state;
	checksum_finish(&packet, LINK_RAW, &undo);
	assert_memory_equal(ip + IPV4_BYTES + 8, "\xaa\x36\x91\x8a", 4);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_sum_equals_the_slow_one),
		cmocka_unit_test(test_a_frame_becomes_the_wires_and_then_itself_again),
		cmocka_unit_test(test_damaged_frames_are_not_overrun),
		cmocka_unit_test(test_sctp_gets_its_crc),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
