/* `inner` and `tunnel id` find what libpcap finds in the frames before they were wrapped. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/net/tunnel.h"
#include "steer/analysis/tunnel_ids.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/rule_trial.h"
#include "tests/unit/support/wrapping.h"

#include <cmocka.h>

enum { INNER_FILTERS = 6, MANY_RULES = 40 };

/* A batch, and all that is known of it from how it was made. */
struct evidence {
	struct rule_trial inner; /* its rules are the filters that go within `inner` */
	struct wrapping packets[BATCH_MAX];
	struct stripped stripped[BATCH_MAX];
	struct batch batch;
	uint64_t inner_matches[INNER_FILTERS], from_first;
};

static void gather_evidence(struct evidence *it, uint32_t linktype, struct random *random)
{
	struct batch bare = { .count = BATCH_MAX, .linktype = LINK_ETHERNET };
	struct frame frames[BATCH_MAX];
	uint64_t found[BATCH_MAX], tunnels = 0;

	it->batch = (struct batch){ .count = BATCH_MAX, .linktype = linktype };
	it->batch.stripped = random_one_in(random, 2) ? it->stripped : NULL;
	it->from_first = 0;
	for (unsigned i = 0; i < BATCH_MAX; i++) {
		struct wrapping *packet = &it->packets[i];

		do
			frames[i] = frame_random(random, LINK_ETHERNET);
		while (!frame_wrap(packet, &frames[i], linktype, random));
		if (linktype == LINK_ETHERNET && random_one_in(random, 8))
			*packet = (struct wrapping){ .outer = frame_make(&(struct frame_recipe){
							     .dst_port = 53 }) };
		else
			tunnels |= UINT64_C(1) << i;
		it->from_first |= (uint64_t)packet->from_first << i;
		it->stripped[i] = (struct stripped){ 1,
						     it->batch.stripped && random_one_in(random, 3),
						     { random_tunnel_id(random) } };
		it->batch.packets[i] = frame_packet(&packet->outer);
		bare.packets[i] = frame_packet(&frames[i]);
	}
	rule_trial_classify(&it->inner, &bare, found);
	memset(it->inner_matches, 0, sizeof(it->inner_matches));
	for (unsigned i = 0; i < BATCH_MAX; i++) {
		uint64_t filters = rule_trial_judge(&it->inner, &frames[i], found[i]);

		for (unsigned filter = 0; filter < INNER_FILTERS; filter++)
			it->inner_matches[filter] |= (filters >> filter & tunnels >> i & 1) << i;
	}
}

static uint64_t with_id(const struct evidence *it, uint32_t low, uint32_t high)
{
	uint64_t packets = 0;

	for (unsigned i = 0; i < BATCH_MAX; i++) {
		bool has = it->stripped[i].id_count && it->stripped[i].ids[0] - low <= high - low;

		for (unsigned j = 0; j < it->packets[i].id_count; j++)
			has |= it->packets[i].ids[j] - low <= high - low;
		packets |= (uint64_t)has << i;
	}
	return packets;
}

static uint64_t write_inner(FILE *out, const struct evidence *it, unsigned number)
{
	const char *filter = it->inner.text;

	for (unsigned i = 0; i <= number; i++)
		filter = strstr(filter, "count c: ") + strlen("count c: ");
	fprintf(out, "inner (%.*s)", (int)strcspn(filter, "\n"), filter);
	return it->inner_matches[number];
}

/* Writes a random filter, and returns the packets that it should select. */
static uint64_t write_filter(FILE *out, const struct evidence *it, struct random *random,
			     unsigned depth)
{
	uint32_t one = random_tunnel_id(random), other = random_tunnel_id(random);
	bool is_and = random_one_in(random, 2);
	uint64_t left, right;

	switch (random_below(random, depth ? 13 : 7)) {
	case 0:
		fprintf(out, "tunnel id %u or %#x", one, other);
		return with_id(it, one, one) | with_id(it, other, other);
	case 1:
		fprintf(out, "tunnel id %u-%u", MIN(one, other), MAX(one, other));
		return with_id(it, MIN(one, other), MAX(one, other));
	case 2:
		fputs("tunnel id $ids", out);
		return with_id(it, 0, 0) | with_id(it, 100, 100) | with_id(it, 200, 200);
	case 3:
		fputs("ip src 10.0.0.1 or ip6 src fd00::1", out);
		return it->from_first;
	case 4 ... 6:
		return write_inner(out, it, random_below(random, INNER_FILTERS));
	case 7:
		fputs("not (", out);
		left = ~write_filter(out, it, random, depth - 1);
		fputc(')', out);
		return left;
	default:
		fputc('(', out);
		left = write_filter(out, it, random, depth - 1);
		fputs(is_and ? ") and (" : ") or (", out);
		right = write_filter(out, it, random, depth - 1);
		fputc(')', out);
		return is_and ? left & right : left | right;
	}
}

static void check_plan(const struct classifier *classifier, const struct evidence *it,
		       uint64_t wanted)
{
	bool mirror = it->batch.linktype == LINK_ETHERNET;
	struct error err;
	struct plan plan;

	assert_false(classifier_plan(&plan, classifier, &(struct plan_options){ .mirror = mirror },
				     &err));
	for (unsigned i = 0; i < BATCH_MAX; i++) {
		const struct frame *frame = &it->packets[i].outer;

		/* What decap strips is brought in by rules of its own. */
		if (wanted >> i & 1 && !it->stripped[i].id_count)
			assert_true(
				card_delivers(plan.rules, plan.rule_count, frame) ||
				socket_delivers(&plan.socket_filter, frame, (struct passage){ 0 }));
	}
	plan_free(&plan);
}

/* Returns how many times a rule acted. */
static unsigned try_rules(struct rules_text *files, const struct evidence *it, unsigned count,
			  struct random *random)
{
	uint64_t expected[MANY_RULES], found[RULES_MAX] = { 0 }, wanted = 0;
	const struct rule_hit *hits;
	struct rule_trial trial;
	unsigned acts = 0;

	rule_trial_start(&trial, files, it->batch.linktype);
	for (unsigned i = 0; i < count; i++) {
		fputs("count c: ", trial.out);
		wanted |= expected[i] = write_filter(trial.out, it, random, 2);
		fputc('\n', trial.out);
	}
	if (!rule_trial_build(&trial))
		fail_msg("%s", files->diagnostics.text);
	for (size_t i = classifier_run(trial.classifier, trial.scratch, &it->batch, &hits); i--;)
		found[hits[i].rule] = hits[i].packets;
	for (unsigned i = 0; i < count; i++) {
		char claim[64];

		snprintf(claim, sizeof(claim), "rule %u acts as libpcap does", i);
		for (unsigned row = 0; row < BATCH_MAX; row++)
			rule_trial_check(&trial, &it->packets[row].outer,
					 !((found[i] ^ expected[i]) >> row & 1), claim);
		acts += __builtin_popcountll(found[i]);
	}
	check_plan(trial.classifier, it, wanted);
	rule_trial_end(&trial);
	return acts;
}

static void test_random_rules_act_as_libpcap_does_on_the_inner_frame(void **state)
{
	static const uint32_t links[] = { LINK_ETHERNET, LINK_ETHERNET, LINK_RAW, LINK_SLL,
					  LINK_SLL2 };
	struct random random = random_seeded(180);
	static struct evidence evidence;
	void *inner_files;
	unsigned acts = 0;

	assert_false(rules_text_open(&inner_files));
	for (int round = 0; round < 60; round++) {
		rule_trial_start(&evidence.inner, inner_files, LINK_ETHERNET);
		for (int i = 0; i < INNER_FILTERS; i++)
			rule_trial_add_random(&evidence.inner, "count c", &random);
		assert_true(rule_trial_build(&evidence.inner));
		/* Few rules are scanned with a fast match, and many are looked up. */
		for (int i = 0; i < 4; i++) {
			gather_evidence(&evidence, RANDOM_PICK(&random, links), &random);
			acts += try_rules(*state, &evidence,
					  i ? 1 + random_below(&random, 6) : MANY_RULES, &random);
		}
		rule_trial_end(&evidence.inner);
	}
	rules_text_close(&inner_files);
	assert_true(acts > 30000);
}

static void test_cubes_of_a_range_of_ids_hold_just_that_range(void **state)
{
	struct random random = random_seeded(181);

	(void)state;
	for (int round = 0; round < 2000; round++) {
		uint32_t one =
			round % 2 ? random_tunnel_id(&random) : (uint32_t)random_next(&random);
		uint32_t other = random_tunnel_id(&random);
		uint64_t next = MIN(one, other);
		struct cover ids = { 0 };
		struct error err;
		char text[32];

		snprintf(text, sizeof(text), "%u-%u", MIN(one, other), MAX(one, other));
		assert_false(tunnel_ids_add(&ids, text, &err));
		for (size_t i = 0; i < ids.count; i++) {
			assert_int_equal(tunnel_ids_of(&ids.cubes[i]).low, next);
			next = tunnel_ids_of(&ids.cubes[i]).high + UINT64_C(1);
		}
		assert_int_equal(next - 1, MAX(one, other));
		assert_true(ids.count <= 62);
		cover_free(&ids);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_random_rules_act_as_libpcap_does_on_the_inner_frame),
		cmocka_unit_test(test_cubes_of_a_range_of_ids_hold_just_that_range),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
