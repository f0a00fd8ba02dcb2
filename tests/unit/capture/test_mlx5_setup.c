/* The parts of the mlx5 source that need no device: ring shapes, rules, priorities. */
#include <net/ethernet.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/bytes.h"
#include "capture/mlx5/shape.h"
#include "capture/mlx5/steering/priority.h"
#include "capture/mlx5/steering/relay.h"
#include "capture/mlx5/steering/spec.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

enum { MAX_CQE = (1 << 22) - 1 };

static struct match udp_to_5201 = {
	.value = { .ethertype = ETHERTYPE_IP, .protocol = IPPROTO_UDP, .dst_port = 5201 },
	.mask = { .ethertype = 0xffff, .protocol = 0xff, .dst_port = 0xffff },
};

static void build_whole(struct flow_rule_spec *request, const struct match *rule,
			const struct rdma_port *port, uint16_t priority,
			struct ibv_counters *counters)
{
	flow_rule_spec_build(request, &(struct flow_entry){ .rule = *rule, .part = *rule }, port,
			     priority, counters);
}

static void test_every_size_gets_a_shape_that_the_card_allows(void **state)
{
	static const struct mlx5dv_striding_rq_caps cards[] = { { 6, 13, 9, 16, 0 },
								{ 6, 13, 3, 16, 0 } };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cards); i++) {
		for (size_t bytes = 1; bytes < 4096 * MIB; bytes += bytes / 3 + 1) {
			struct ring_shape shape = ring_shape_choose(bytes, &cards[i], MAX_CQE);

			assert_in_range(shape.log_stride_bytes, 6, 13);
			/* A filler's strides must fit their 14 bits. */
			assert_in_range(shape.log_strides,
					cards[i].min_single_wqe_log_num_of_strides, 13);
			assert_true(shape.log_strides + shape.log_stride_bytes >= 14);
			assert_in_range(shape.log_wqes, 2, 15);
			assert_true(ring_shape_strides(&shape) - 1 <= MAX_CQE);
			assert_in_range(ring_shape_bytes(&shape), bytes / 2 + 1,
					MAX(bytes, 128 * KIB));
		}
	}
}

static void test_port_rule_copies_and_is_laid_out_unpadded(void **state)
{
	struct flow_rule_spec request;
	struct ibv_counters counters;
	const uint8_t *ip = request.specs + 40, *udp = ip + 32, *count = udp + 16;

	(void)state;
	build_whole(&request, &udp_to_5201, &(struct rdma_port){ .number = 2 }, 5, &counters);
	assert_int_equal(request.specs - (uint8_t *)&request, 20);
	assert_int_equal(request.attr.flags, IBV_FLOW_ATTR_FLAGS_DONT_TRAP);
	assert_int_equal(request.attr.port, 2);
	assert_int_equal(request.attr.priority, 5);
	assert_int_equal(request.attr.num_of_specs, 4);
	assert_int_equal(load32(ip), IBV_FLOW_SPEC_IPV4_EXT);
	assert_int_equal(load32(udp), IBV_FLOW_SPEC_UDP);
	assert_int_equal(load_be16(udp + offsetof(struct ibv_flow_spec_tcp_udp, val.dst_port)),
			 5201);
	assert_int_equal(load32(count), IBV_FLOW_SPEC_ACTION_COUNT);
	assert_int_equal(load64(count + 8), (uintptr_t)&counters);
}

static void test_rule_without_ports_has_no_transport_spec(void **state)
{
	struct match any_udp = udp_to_5201;
	struct flow_rule_spec request;

	(void)state;
	any_udp.value.dst_port = any_udp.mask.dst_port = 0;
	build_whole(&request, &any_udp, &(struct rdma_port){ .number = 1 }, 0, NULL);
	assert_int_equal(request.attr.num_of_specs, 2);
	assert_int_equal(request.specs[40 + offsetof(struct ibv_flow_spec_ipv4_ext, val.proto)],
			 IPPROTO_UDP);
}

static void test_take_is_tagged_and_keeps_its_priority_for_multicast(void **state)
{
	struct match take = { .value.dst_mac = { 1 }, .mask.dst_mac = { 1 }, .action = MATCH_TAKE };
	struct rdma_port vlan = { .number = 1, .vlan_id = 7 };
	struct ibv_flow_spec_eth first, second;
	struct flow_rule_spec request;

	(void)state;
	build_whole(&request, &take, &vlan, 14, NULL);
	memcpy(&first, request.specs, sizeof(first));
	memcpy(&second, request.specs + sizeof(first), sizeof(second));
	assert_int_equal(request.attr.flags, 0);
	assert_int_equal(request.attr.num_of_specs, 3);
	assert_int_equal(first.mask.dst_mac[0], 0);
	assert_int_equal(second.val.dst_mac[0], 1);
	assert_int_equal(be16toh(second.val.vlan_tag), 7);
	assert_int_equal(be16toh(second.mask.vlan_tag), 0xfff);
	assert_int_equal(load32(request.specs + 2 * sizeof(first)), IBV_FLOW_SPEC_ACTION_TAG);
}

/* Untagged, in VLAN 8, and in VLAN 7 with a priority. */
static enum receive_result receive_three(struct queue *queue, struct batch *batch,
					 struct error *err)
{
	static uint8_t frames[3][64 + PACKET_SLACK] = {
		{ [12] = 0x08 },
		{ [12] = 0x81, [15] = 8, [16] = 0x08 },
		{ 0xaa, [11] = 0xbb, 0x81, 0x00, 0xa0, 7, 0x08, 0x06 },
	};

	(void)queue;
	(void)err;
	for (batch->count = 0; batch->count < ARRAY_SIZE(frames); batch->count++)
		batch->packets[batch->count] = (struct packet){ .data = frames[batch->count],
								.caplen = 64,
								.wirelen = 64 };
	return RECEIVE_MORE;
}

static void test_vlan_device_gets_its_frames_without_the_tag(void **state)
{
	static const uint8_t untagged[14] = { 0xaa, [11] = 0xbb, 0x08, 0x06 };
	struct queue port = { .ops = &(struct queue_ops){ .receive = receive_three } };
	struct vlan_relay relay;
	struct queue *queue = vlan_relay_init(&relay, &port, 7);
	struct batch batch;
	struct error err;

	(void)state;
	assert_int_equal(queue->ops->receive(queue, &batch, &err), RECEIVE_MORE);
	assert_int_equal(batch.count, 1);
	assert_int_equal(batch.packets[0].caplen, 60);
	assert_int_equal(batch.packets[0].wirelen, 60);
	assert_memory_equal(batch.packets[0].data, untagged, sizeof(untagged));
}

static void test_priorities_are_exclusive_until_closed(void **state)
{
	int claims[FLOW_PRIORITIES];
	uint16_t priority;
	struct error err;
	char device[32];

	(void)state;
	snprintf(device, sizeof(device), "test_%d", getpid());
	for (int i = 0; i < FLOW_PRIORITIES; i++) {
		claims[i] = priority_claim(device, &priority, &err);
		assert_true(claims[i] >= 0);
		assert_int_equal(priority, i);
	}
	assert_int_equal(priority_claim(device, &priority, &err), -1);
	assert_non_null(strstr(err.what, "all 16 flow priorities"));
	close(claims[3]);
	claims[3] = priority_claim(device, &priority, &err);
	assert_int_equal(priority, 3);
	for (int i = 0; i < FLOW_PRIORITIES; i++)
		close(claims[i]);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_every_size_gets_a_shape_that_the_card_allows),
		cmocka_unit_test(test_port_rule_copies_and_is_laid_out_unpadded),
		cmocka_unit_test(test_rule_without_ports_has_no_transport_spec),
		cmocka_unit_test(test_take_is_tagged_and_keeps_its_priority_for_multicast),
		cmocka_unit_test(test_vlan_device_gets_its_frames_without_the_tag),
		cmocka_unit_test(test_priorities_are_exclusive_until_closed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
