/* The index of flow rules, against a card that tries each rule in turn. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/net/match_index.h"
#include "base/net/protocols.h"
#include "tests/unit/support/delivery.h"

#include <cmocka.h>

enum { FRAMES = 4 * BATCH_MAX };

/* Each byte is left alone, dropped, or cut to random bits. */
static void thin_out(uint8_t *mask, size_t bytes, struct random *random)
{
	unsigned how = random_below(random, 4);

	for (size_t i = 0; i < bytes; i++)
		mask[i] &= how == 0 ? 0xff : how == 1 ? (uint8_t)random_next(random) : 0;
}

/* No plan names an extension header that a card looks past. */
static bool may_be_planned(const struct match *rule)
{
	return card_takes_rule(rule) &&
	       !(rule->mask.protocol &&
		 ipv6_extensions[rule->value.protocol] & EXTENSION_ADAPTER_SKIPS);
}

/* A rule that matches the frame; or, the more often the higher `odds`, one that just misses it. */
static struct match rule_near(const struct frame *frame, unsigned odds, struct random *random)
{
	struct packet packet = frame_packet(frame);
	struct match rule = match_of_frame(&packet);
	uint8_t *value = (uint8_t *)&rule.value, *mask = (uint8_t *)&rule.mask;
	bool spoilt = !random_one_in(random, odds);

	thin_out(rule.mask.dst_mac, sizeof(rule.mask.dst_mac), random);
	/* Among many rules, few may be broad, or no frame would get past the first ones. */
	if (random_one_in(random, odds))
		thin_out(rule.mask.src_mac, sizeof(rule.mask.src_mac), random);
	thin_out(rule.mask.src_ip, sizeof(rule.mask.src_ip), random);
	thin_out(rule.mask.dst_ip, sizeof(rule.mask.dst_ip), random);
	thin_out((uint8_t *)&rule.mask.src_port, sizeof(rule.mask.src_port), random);
	thin_out((uint8_t *)&rule.mask.dst_port, sizeof(rule.mask.dst_port), random);
	if (ipv6_extensions[rule.value.protocol] & EXTENSION_ADAPTER_SKIPS ||
	    (!rule.mask.src_port && !rule.mask.dst_port && random_one_in(random, 2)))
		rule.mask.protocol = 0;
	for (size_t i = 0; i < sizeof(rule.value); i++)
		value[i] &= mask[i];
	for (unsigned tries = 0; spoilt && tries < 100; tries++) {
		struct match other = rule;
		size_t at = random_below(random, sizeof(rule.value));

		((uint8_t *)&other.value)[at] ^= mask[at] & (uint8_t)random_next(random);
		if (!match_contains(&other, &rule) && may_be_planned(&other))
			return other;
	}
	return rule;
}

/* Returns how many of the frames find their first rule in the last quarter. */
static size_t check_batch(const struct match_index *index, const struct match *rules, size_t count,
			  const struct frame *frames, uint64_t packets)
{
	struct batch batch = { .count = BATCH_MAX };
	struct match_key keys[BATCH_MAX];
	uint16_t first[BATCH_MAX];
	uint64_t matched;
	size_t late = 0;

	for (unsigned row = 0; row < BATCH_MAX; row++)
		batch.packets[row] = frame_packet(&frames[row]);
	memset(keys, 0xa5, sizeof(keys));
	match_keys_read(keys, &batch, packets);
	matched = match_index_find(index, keys, packets, first);
	for (unsigned row = 0; row < BATCH_MAX; row++) {
		size_t rule = packets >> row & 1 ? 0 : count;

		while (rule < count && !card_delivers(&rules[rule], 1, &frames[row]))
			rule++;
		assert_int_equal(matched >> row & 1, rule < count);
		if (rule < count)
			assert_int_equal(first[row], rule);
		late += rule < count && rule >= count * 3 / 4;
	}
	return late;
}

static size_t check_rules(size_t count, struct random *random)
{
	static struct frame frames[FRAMES];
	struct match *rules = calloc(count + 1, sizeof(*rules));
	struct match_index *index;
	size_t late = 0;

	for (size_t i = 0; i < FRAMES; i++) {
		frames[i] = frame_random_live(random, LINK_ETHERNET);
		random_fill(random, frames[i].data + 8, 4);
	}
	for (size_t i = 0; i < count; i++)
		rules[i] = rule_near(&RANDOM_PICK(random, frames), 1 + count / 32, random);
	index = match_index_new(rules, count);
	assert_non_null(index);
	for (size_t i = 0; i < FRAMES; i += BATCH_MAX)
		late += check_batch(index, rules, count, &frames[i],
				    i ? UINT64_MAX : random_next(random));
	match_index_free(index);
	free(rules);
	return late;
}

static void test_index_finds_the_rules_that_a_card_would(void **state)
{
	/* On each side of a change in the size of a block, or in the number of parts. */
	static const size_t counts[] = { 0,   1,   2,	63,   64,   65,	  128,
					 129, 256, 257, 1000, 1024, 1025, MATCH_INDEX_RULES_MAX };
	struct random random = random_seeded(1);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		size_t late = 0;

		for (size_t round = 0; round <= 8000 / (counts[i] + 100); round++)
			late += check_rules(counts[i], &random);
		assert_true(late || !counts[i]);
	}
}

static void test_rule_with_no_mask_matches_even_a_runt(void **state)
{
	const struct match rules[] = { { .mask.dst_mac[0] = 1 }, { .action = MATCH_TAKE } };
	struct match_index *index = match_index_new(rules, ARRAY_SIZE(rules));
	static const uint8_t zeros[PACKET_SLACK];
	struct batch batch = { .count = 2,
			       .packets = { { .data = zeros, .caplen = 13 },
					    { .data = zeros, .caplen = 14 } } };
	struct match_key keys[BATCH_MAX];
	uint16_t first[BATCH_MAX];

	(void)state;
	match_keys_read(keys, &batch, 3);
	assert_int_equal(match_index_find(index, keys, 3, first), 3);
	assert_int_equal(first[0], 1);
	assert_int_equal(first[1], 0);
	match_index_free(index);
}

static void test_too_many_rules_are_refused(void **state)
{
	(void)state;
	assert_null(match_index_new(NULL, MATCH_INDEX_RULES_MAX + 1));
	assert_int_equal(errno, E2BIG);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_index_finds_the_rules_that_a_card_would),
		cmocka_unit_test(test_rule_with_no_mask_matches_even_a_runt),
		cmocka_unit_test(test_too_many_rules_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
