/* Which copy of a frame is kept, over a card of a few lines that matches rule by rule. */
#include <net/ethernet.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "capture/mlx5/steering/overlap.h"
#include "tests/unit/support/trial.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

enum { FRAME_BYTES = 60, AT_NUMBER = 42, FRAMES_MAX = 4000, RULES = 6, WAYS = 3, FEW = 4 };
enum { FRAME_GAP_NS = OVERLAP_DOUBT_NS / 20, DOUBT_FRAMES = OVERLAP_DOUBT_NS / FRAME_GAP_NS };

struct ring {
	struct queue queue;
	struct queue *wrapped;
	unsigned written, read;
	struct packet packets[2 * FRAMES_MAX];
};

struct rig {
	struct overlap overlap;
	struct ring rings[WAYS];
	struct match installed[2 * RULES]; /* those in force, then the new ones */
	size_t installed_count;
	unsigned sent;
	uint64_t now_ns, socket_delay_ns;
	uint8_t frames[FRAMES_MAX][FRAME_BYTES + PACKET_SLACK];
	uint8_t kept[FRAMES_MAX];
	bool wanted[FRAMES_MAX];
	unsigned short seed[3];
};

static unsigned pick(unsigned short *seed, unsigned below)
{
	return (unsigned)nrand48(seed) % below;
}

static struct match pick_rule(unsigned short *seed)
{
	static const uint8_t actions[] = { MATCH_COPY, MATCH_COPY, MATCH_COPY, MATCH_TAKE,
					   MATCH_DROP };
	struct match rule = { .action = actions[pick(seed, ARRAY_SIZE(actions))] };

	rule.group = rule.action != MATCH_DROP && pick(seed, 2);
	if (!pick(seed, 12))
		return rule;
	rule.value.ethertype = ETHERTYPE_IP;
	rule.mask.ethertype = UINT16_MAX;
	rule.mask.src_ip[3] = (uint8_t)(1 + pick(seed, FEW - 1));
	rule.value.src_ip[3] = pick(seed, FEW) & rule.mask.src_ip[3];
	if (pick(seed, 2)) {
		rule.value.protocol = IPPROTO_UDP;
		rule.mask.protocol = UINT8_MAX;
		rule.value.dst_port = (uint16_t)pick(seed, FEW);
		rule.mask.dst_port = UINT16_MAX;
	}
	return rule;
}

static struct packet pick_frame(uint8_t *data, unsigned short *seed)
{
	store_be16(data + 12, ETHERTYPE_IP);
	data[14] = 0x45;
	data[20] = pick(seed, 2) ? 0x20 : 0; /* more fragments */
	data[23] = IPPROTO_UDP;
	data[29] = (uint8_t)pick(seed, FEW);
	store_be16(data + 36, (uint16_t)pick(seed, FEW));
	return (struct packet){ .data = data, .caplen = FRAME_BYTES, .direction = DIRECTION_IN };
}

/* The slow twin of rule_set_match(). */
static unsigned tables_matching(const struct match *rules, size_t count,
				const struct packet *packet)
{
	unsigned tables = 0;

	for (size_t i = 0; i < count; i++)
		if (match_any_delivers(&rules[i], 1, packet))
			tables |= 1U << table_of(&rules[i]);
	return tables;
}

static void test_index_agrees_with_trying_each_rule(void **state)
{
	unsigned short seed[3] = { 1 };
	uint8_t data[FRAME_BYTES + PACKET_SLACK] = { 0 };
	struct match rules[40];
	struct error err;

	(void)state;
	for (unsigned round = 0; round < 400; round++) {
		size_t count = round % ARRAY_SIZE(rules);
		struct rule_set *set;

		for (size_t i = 0; i < count; i++)
			rules[i] = pick_rule(seed);
		set = rule_set_new(rules, count, &err);
		for (size_t i = 1; i < set->count; i++)
			assert_true(rule_compare(&set->rules[i - 1], &set->rules[i]) < 0);
		for (unsigned i = 0; i < 50; i++) {
			struct batch batch = { .count = 1, .packets = { pick_frame(data, seed) } };
			unsigned asked = pick(seed, 1 << TABLE_COUNT);
			struct match_key key;

			match_keys_read(&key, &batch, 1);
			assert_int_equal(rule_set_match(set, asked, &key, 1),
					 !!(tables_matching(rules, count, batch.packets) & asked));
		}
		rule_set_free(set);
	}
}

static enum receive_result ring_receive(struct queue *queue, struct batch *batch, struct error *err)
{
	struct ring *ring = CONTAINER_OF(queue, struct ring, queue);

	(void)err;
	for (batch->count = 0; batch->count < BATCH_MAX && ring->read < ring->written;)
		batch->packets[batch->count++] = ring->packets[ring->read++];
	batch->watermark_ns = ring->read ? ring->packets[ring->read - 1].time_ns : 0;
	return batch->count ? RECEIVE_MORE : RECEIVE_IDLE;
}

static bool read_ring(struct rig *rig, enum way way)
{
	struct queue *queue = rig->rings[way].wrapped;
	struct batch batch;
	struct error err;

	if (queue->ops->receive(queue, &batch, &err) != RECEIVE_MORE)
		return false;
	for (unsigned i = 0; i < batch.count; i++)
		rig->kept[load32(batch.packets[i].data + AT_NUMBER)]++;
	return true;
}

static void deliver(struct rig *rig, enum way way, struct packet packet, bool trapped)
{
	packet.time_ns = rig->now_ns + (way == WAY_SOCKET ? rig->socket_delay_ns : 0);
	packet.trapped = trapped;
	rig->rings[way].packets[rig->rings[way].written++] = packet;
}

/* Whether these rules and a socket for fragments should record the frame. */
static bool is_wanted(const struct match *rules, const struct packet *packet)
{
	unsigned tables = tables_matching(rules, RULES, packet);

	if (tables & (1 << TAKE_GROUP | 1 << TAKE_COMMON))
		return true;
	return !(tables & 1 << DROP_ALL) && (tables || packet->data[20]);
}

/* `steerings` holds the old and the new rules. The workers lag by as much as chance has it. */
static void send_frames(struct rig *rig, unsigned count, const struct match *steerings)
{
	for (; count--; rig->sent++, rig->now_ns += FRAME_GAP_NS) {
		struct packet packet = pick_frame(rig->frames[rig->sent], rig->seed);
		unsigned tables = tables_matching(rig->installed, rig->installed_count, &packet);

		store32(rig->frames[rig->sent] + AT_NUMBER, rig->sent);
		rig->wanted[rig->sent] =
			is_wanted(steerings, &packet) && is_wanted(steerings + RULES, &packet);
		if (tables & 1 << COPY_COMMON)
			deliver(rig, WAY_COMMON_RING, packet, false);
		if (tables & 1 << COPY_GROUP)
			deliver(rig, WAY_GROUP_RING, packet, false);
		if (tables & 1 << TAKE_GROUP)
			deliver(rig, WAY_GROUP_RING, packet, true);
		else if (tables & 1 << TAKE_COMMON)
			deliver(rig, WAY_COMMON_RING, packet, true);
		if (!(tables & TABLES_TRAP) && packet.data[20])
			deliver(rig, WAY_SOCKET, packet, false);
		if (!pick(rig->seed, 20))
			read_ring(rig, pick(rig->seed, WAYS));
		overlap_collect(&rig->overlap);
	}
}

static void change_rules(struct rig *rig, bool gives_up)
{
	struct match *in_force = rig->installed, *next = in_force + RULES, both[2 * RULES];
	struct error err;

	for (size_t i = 0; i < RULES; i++)
		next[i] = pick(rig->seed, 2) ? in_force[i] : pick_rule(rig->seed);
	memcpy(both, rig->installed, sizeof(both));
	assert_int_equal(overlap_begin(&rig->overlap, rule_set_new(next, RULES, &err), &err), 0);
	rig->installed_count = ARRAY_SIZE(rig->installed);
	send_frames(rig, 5, both);
	if (!gives_up) {
		overlap_cut(&rig->overlap, rig->now_ns + OVERLAP_DOUBT_NS);
		send_frames(rig, 2 * DOUBT_FRAMES, both);
		memcpy(in_force, next, RULES * sizeof(*next));
	}
	rig->installed_count = RULES;
	overlap_end(&rig->overlap, rig->now_ns);
	memcpy(next, in_force, RULES * sizeof(*next));
	send_frames(rig, DOUBT_FRAMES, rig->installed);
}

static void run_changes(struct rig *rig)
{
	static const struct queue_ops ops = { .receive = ring_receive };
	struct error err;

	assert_int_equal(overlap_init(&rig->overlap, &err), 0);
	for (unsigned way = 0; way < WAYS; way++) {
		rig->rings[way].queue.ops = &ops;
		rig->rings[way].wrapped = overlap_wrap(&rig->overlap, &rig->rings[way].queue, way);
	}
	for (rig->installed_count = 0; rig->installed_count < RULES; rig->installed_count++)
		rig->installed[rig->installed_count] = pick_rule(rig->seed);
	overlap_begin(&rig->overlap, rule_set_new(rig->installed, RULES, &err), &err);
	overlap_cut(&rig->overlap, 0);
	overlap_end(&rig->overlap, 0);
	while (rig->sent + 4 * DOUBT_FRAMES < FRAMES_MAX)
		change_rules(rig, !pick(rig->seed, 5));
	for (unsigned way = 0; way < WAYS; way++)
		while (read_ring(rig, way))
			;
	overlap_destroy(&rig->overlap);
}

static void test_wanted_frame_is_kept_once_while_the_rules_change(void **state)
{
	struct rig *rig = aligned_alloc(CACHE_LINE, sizeof(*rig));
	unsigned wanted = 0;

	(void)state;
	for (unsigned short round = 0; round < 40; round++) {
		memset(rig, 0, sizeof(*rig));
		rig->seed[0] = round;
		rig->now_ns = NS_PER_S;
		rig->socket_delay_ns = (uint64_t)(round % DOUBT_FRAMES) * FRAME_GAP_NS;
		run_changes(rig);
		for (unsigned i = 0; i < rig->sent; i++) {
			assert_in_range(rig->kept[i], rig->wanted[i], 1);
			wanted += rig->wanted[i];
		}
	}
	assert_true(wanted > 10 * FRAMES_MAX);
	free(rig);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_index_agrees_with_trying_each_rule),
		cmocka_unit_test(test_wanted_frame_is_kept_once_while_the_rules_change),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
