/* The classifier finds what libpcap does, rule by rule and member by member. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "tests/unit/support/rule_trial.h"

#include <cmocka.h>

static const uint32_t links[] = { LINK_ETHERNET, LINK_ETHERNET, LINK_ETHERNET, LINK_ETHERNET,
				  LINK_RAW,	 LINK_SLL,	LINK_SLL2 };

static void fill_batch(struct batch *batch, const struct frame *frames, unsigned count)
{
	*batch = (struct batch){ .count = count, .linktype = frames[0].linktype };
	for (unsigned i = 0; i < count; i++)
		batch->packets[i] = frame_packet(&frames[i]);
}

/* Returns how many times a rule acted. */
static unsigned compare_on_random_frames(struct rule_trial *trial, struct random *random)
{
	unsigned count = random_one_in(random, 4) ? 1 + random_below(random, BATCH_MAX) : BATCH_MAX;
	struct frame frames[BATCH_MAX];
	uint64_t acting[BATCH_MAX];
	struct batch batch;
	unsigned acts = 0;

	for (unsigned i = 0; i < BATCH_MAX; i++)
		frames[i] = frame_random(random, trial->linktype);
	fill_batch(&batch, frames, count);
	rule_trial_classify(trial, &batch, acting);
	for (unsigned i = 0; i < count; i++) {
		rule_trial_check(trial, &frames[i],
				 acting[i] == rule_trial_judge(trial, &frames[i], acting[i]),
				 "the rules that act are libpcap's");
		acts += __builtin_popcountll(acting[i]);
	}
	return acts;
}

static void test_random_rules_act_as_libpcap_says(void **state)
{
	static const char *const headers[] = { "ignore", "capture a stop", "capture b" };
	struct random random = random_seeded(40);
	unsigned acts = 0;

	for (int round = 0; round < 120; round++) {
		unsigned count = 1 + random_below(&random, round % 2 ? 6 : TRIAL_RULES_MAX);
		struct rule_trial trial;

		rule_trial_start(&trial, *state, RANDOM_PICK(&random, links));
		for (unsigned i = 0; i < count; i++)
			rule_trial_add_random(&trial,
					      random_one_in(&random, 1 + count / 3)
						      ? RANDOM_PICK(&random, headers)
						      : "count c",
					      &random);
		/*
		 * With many users of sets, their covers are widened and fewer terms get an index.
		 */
		for (int i = 0; round % 10 == 0 && i < 4000; i++)
			fputs("count c: 1 = 0 and port $ports\n", trial.out);
		if (!rule_trial_build(&trial))
			fail_msg("%s", trial.files->diagnostics.text);
		for (int i = 0; i < 10; i++)
			acts += compare_on_random_frames(&trial, &random);
		rule_trial_end(&trial);
	}
	assert_true(acts > 50000);
}

/* Which of the frames the rule acts on. */
static uint64_t packets_of_rule(const struct rule_hit *hits, size_t count, uint32_t rule)
{
	for (size_t i = 0; i < count; i++)
		if (hits[i].rule == rule)
			return hits[i].packets;
	return 0;
}

static uint64_t first_rule_selects(struct rules_text *files, const char *text,
				   const struct frame *frames, unsigned count)
{
	struct classifier *classifier = classifier_of_text(files, text);
	struct classifier_scratch *scratch;
	const struct rule_hit *hits;
	struct batch batch;
	uint64_t packets;
	size_t hit_count;

	if (!classifier)
		fail_msg("%s", files->diagnostics.text);
	scratch = classifier_scratch_new(classifier);
	fill_batch(&batch, frames, count);
	hit_count = classifier_run(classifier, scratch, &batch, &hits);
	packets = packets_of_rule(hits, hit_count, 0);
	classifier_scratch_free(scratch);
	classifier_free(classifier);
	return packets;
}

static void test_sets_keep_the_meaning_of_their_place(void **state)
{
	static const struct {
		const char *why, *filter;
		uint64_t selected;
	} cases[] = {
		{ "a list of VLANs", "vlan $ids", 0x06 },
		{ "what follows is past one tag", "vlan $ids and udp dst port $ports", 0x06 },
		{ "for none of them", "not vlan $ids", 0x39 },
		{ "in the second tag", "vlan and vlan $ids", 0x08 },
		{ "no mention of tags", "udp dst port $ports", 0x0f },
		{ "an abbreviation", "dst port 7 or $ports", 0x1f },
		{ "a member names a tag", "ether proto $types", 0x08 },
		{ "each use is independent", "src port $ports and dst port $ports", 0x0f },
		{ "a cut frame aborts the test", "not port $ports", 0x10 },
		{ "and the whole filter", "udp[300] = 1 or port $ports", 0 },
		{ "unless it is decided by then", "port $ports or udp[300] = 1", 0x0f },
		{ "a contradiction is only false", "1 = 0 or port $ports", 0x0f },
	};
	struct frame_recipe recipes[] = {
		{ .src_port = 80 },
		{ .tags = { { 0x8100, 100 } } },
		{ .tags = { { 0x8100, 200 } } },
		{ .tags = { { 0x88a8, 300 }, { 0x8100, 200 } } },
		{ .dst_port = 7 },
		{ .src_port = 80 },
	};
	struct frame frames[ARRAY_SIZE(recipes)];
	char text[256];

	for (size_t i = 0; i < ARRAY_SIZE(recipes); i++) {
		if (!recipes[i].dst_port) {
			recipes[i].src_port = 80;
			recipes[i].dst_port = 53;
		}
		frames[i] = frame_make(&recipes[i]);
	}
	frames[5].caplen = 35;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		snprintf(text, sizeof(text),
			 "set ids { 100 200 }\nset ports { 53 80 }\nset types { 0x88a8 0x806 }\n"
			 "count c: %s\n",
			 cases[i].filter);
		if (first_rule_selects(*state, text, frames, ARRAY_SIZE(frames)) !=
		    cases[i].selected)
			fail_msg("%s: %s", cases[i].why, cases[i].filter);
	}
}

static void test_sets_are_found_inside_other_headers(void **state)
{
	static const struct {
		const char *filter;
		size_t header_bytes;
		uint8_t header[64]; /* from the EtherType to the inner IP header */
	} cases[] = {
		{ "mpls $n and dst port $p", 6, { 0x88, 0x47, 0, 0, 0x71, 64 } },
		{ "pppoes $n and dst port $p", 10, { 0x88, 0x64, 0x11, 0, 0, 7, 0, 0, 0, 0x21 } },
		{ "geneve $n and dst port $p",
		  38,
		  { 0x08, 0, 0x45, [11] = 17, [24] = 0x17, 0xc1, [32] = 0x08, [36] = 7 } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct frame frames[3];
		char text[128];

		for (int j = 0; j < 3; j++) {
			struct frame *frame = &frames[j];

			*frame = frame_make(&(struct frame_recipe){ .dst_port = 52 + MIN(j, 1) });
			if (j == 2)
				break;
			memmove(frame->data + 12 + cases[i].header_bytes, frame->data + 14, 48);
			memcpy(frame->data + 12, cases[i].header, cases[i].header_bytes);
			frame->caplen = frame->wirelen = 12 + cases[i].header_bytes + 48;
		}
		snprintf(text, sizeof(text), "set n { 6 7 }\nset p { 53 54 }\ncount c: %s\n",
			 cases[i].filter);
		assert_int_equal(first_rule_selects(*state, text, frames, 3), 2);
	}
}

enum { LARGE_SET = 300 };

/* Near the values that random frames have. */
static void write_member(char text[64], const char *test, struct random *random)
{
	unsigned number = random_below(random, 400), bits = 23 + random_below(random, 10);

	if (strstr(test, "ether"))
		snprintf(text, 64, "2:0:0:0:%x:%x", number / 256, number % 256);
	else if (strstr(test, "range"))
		snprintf(text, 64, "%u-%u", number * 50, number * 50 + bits);
	else if (strstr(test, "net"))
		snprintf(text, 64, "192.0.%u.%u/%u", 2 + number % 100 / 2 * 2,
			 number & 0xff & 0xffu << (32 - bits), bits);
	else if (!strstr(test, "host"))
		snprintf(text, 64, "%u", strstr(test, "port") ? number * 3 + 2 : number);
	else if (random_one_in(random, 2))
		snprintf(text, 64, "192.0.%u.%u", 2 + number / 256, number % 256);
	else
		snprintf(text, 64, "2001:db8:%x::%x", number / 256, number % 256);
}

static void check_member_by_member(const struct bpf_program *programs, const struct frame *frame,
				   bool strips_tags, bool selected, bool negation_selected)
{
	struct frame seen = *frame;
	unsigned results = 0;

	if (strips_tags)
		frame_strip_tags(&seen);
	for (int i = 0; i < LARGE_SET; i++)
		results |= 1u << bpf_filter(programs[i].bf_insns, seen.data, seen.wirelen,
					    seen.caplen);
	assert_int_equal(selected, results >> RAN_TO_ACCEPT);
	assert_int_equal(negation_selected, results == 1u << RAN_TO_REJECT);
}

/* Returns whether the set told frames apart. One in ten has none of the few values in them. */
static bool check_large_set(struct rules_text *files, const char *test, struct random *random)
{
	char text[LARGE_SET * 64 + 256], *end = stpcpy(text, "set s {");
	struct bpf_program programs[LARGE_SET];
	struct classifier_scratch *scratch;
	struct classifier *classifier;
	unsigned selected = 0;

	for (int i = 0; i < LARGE_SET; i++) {
		char member[64], filter[128];

		write_member(member, test, random);
		end += sprintf(end, " %s", member);
		snprintf(filter, sizeof(filter), "%s %s", test, member);
		compile_three_way(&programs[i], filter, LINK_ETHERNET, true);
	}
	sprintf(end, " }\ncount c: %s $s\ncount c: not %s $s\n", test, test);
	classifier = classifier_of_text(files, text);
	assert_non_null(classifier);
	scratch = classifier_scratch_new(classifier);
	for (int i = 0; i < 2000; i++) {
		struct frame frame = frame_random(random, LINK_ETHERNET);
		const struct rule_hit *hits;
		struct batch batch;
		size_t count;

		fill_batch(&batch, &frame, 1);
		count = classifier_run(classifier, scratch, &batch, &hits);
		check_member_by_member(programs, &frame, !strstr(test, "vlan"),
				       packets_of_rule(hits, count, 0),
				       packets_of_rule(hits, count, 1));
		selected += packets_of_rule(hits, count, 0);
	}
	for (int i = 0; i < LARGE_SET; i++)
		pcap_freecode(&programs[i]);
	classifier_scratch_free(scratch);
	classifier_free(classifier);
	return selected > 0 && selected < 2000;
}

static void test_large_sets_act_as_their_members_do(void **state)
{
	static const char *const tests[] = {
		"host",	      "src host", "net",	  "port",	"udp dst portrange",
		"ether host", "vlan",	  "ip[15] + 1 =", "tcp[13] !=",
	};
	struct random random = random_seeded(41);

	for (size_t i = 0; i < ARRAY_SIZE(tests); i++)
		for (int draws = 1; !check_large_set(*state, tests[i], &random); draws++)
			assert_in_range(draws, 1, 20);
}

/* Rules that differ in one field crowd the buckets of every table that leaves it out. */
static void test_thousands_of_rules_each_get_their_own_packets(void **state)
{
	enum { RULES = 5000, FLOWS = 2 * RULES };
	struct classifier_scratch *scratch;
	struct classifier *classifier;
	char *text = malloc(RULES * 128), *end = text;

	assert_non_null(text);
	for (unsigned i = 0; i < RULES; i++)
		end += sprintf(end,
			       "count c: src host 192.0.2.%u and dst host 198.51.100.%u and "
			       "udp src port %u and dst port 53\n",
			       i % 10, i / 10 % 10, i / 100);
	classifier = classifier_of_text(*state, text);
	assert_non_null(classifier);
	scratch = classifier_scratch_new(classifier);
	for (unsigned i = 0; i < FLOWS; i++) {
		struct frame frame =
			frame_make(&(struct frame_recipe){ .src_port = i / 100, .dst_port = 53 });
		const struct rule_hit *hits;
		struct batch batch;

		store_be32(frame.data + 26, 0xc0000200 + i % 10);
		store_be32(frame.data + 30, 0xc6336400 + i / 10 % 10);
		fill_batch(&batch, &frame, 1);
		assert_int_equal(classifier_run(classifier, scratch, &batch, &hits), i < RULES);
		assert_true(i >= RULES || hits[0].rule == i);
	}
	classifier_scratch_free(scratch);
	classifier_free(classifier);
	free(text);
}

static void test_two_large_sets_in_one_rule_do_not_multiply(void **state)
{
	enum { MEMBERS = 5000 };
	char *text = malloc(MEMBERS * 32), *end;
	struct frame frames[BATCH_MAX];

	assert_non_null(text);
	end = stpcpy(text, "set a {");
	for (unsigned i = 0; i < MEMBERS; i++)
		end += sprintf(end, " 2001:db8::%x", 2 * i);
	end = stpcpy(end, " }\nset p {");
	for (unsigned i = 0; i < MEMBERS; i++)
		end += sprintf(end, " %u", 3 * i);
	stpcpy(end, " }\ncount c: src host $a and dst host $a and udp dst port $p\n");
	for (unsigned i = 0; i < BATCH_MAX; i++) {
		frames[i] =
			frame_make(&(struct frame_recipe){ .ethertype = 0x86dd, .dst_port = i });
		frames[i].data[14 + 23] = i;
	}
	/* Every sixth. */
	assert_int_equal(first_rule_selects(*state, text, frames, BATCH_MAX), 0x1041041041041041);
	free(text);
}

static void test_link_type_with_no_known_layout(void **state)
{
	enum { LINK_PPP = 9, PPP_IPV4 = 0x21 };
	struct frame frame = frame_make(&(struct frame_recipe){ .dst_port = 53 });
	uint64_t acting[BATCH_MAX];
	struct rule_trial trial;
	struct batch batch;

	memmove(frame.data + 4, frame.data + 14, frame.caplen - 14);
	store_be32(frame.data, 0xff030000 | PPP_IPV4);
	frame.linktype = LINK_PPP;
	rule_trial_start(&trial, *state, LINK_PPP);
	for (int i = 0; i < 10; i++) {
		rule_trial_add(&trial, "count c", "udp port $ports and host $hosts", false);
		rule_trial_add(&trial, "count c", "tcp port 53", false);
		rule_trial_add(&trial, "count c", "", false);
	}
	assert_true(rule_trial_build(&trial));
	fill_batch(&batch, &frame, 1);
	rule_trial_classify(&trial, &batch, acting);
	assert_int_equal(acting[0], 05555555555);
	rule_trial_end(&trial);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_random_rules_act_as_libpcap_says),
		cmocka_unit_test(test_sets_keep_the_meaning_of_their_place),
		cmocka_unit_test(test_sets_are_found_inside_other_headers),
		cmocka_unit_test(test_large_sets_act_as_their_members_do),
		cmocka_unit_test(test_thousands_of_rules_each_get_their_own_packets),
		cmocka_unit_test(test_two_large_sets_in_one_rule_do_not_multiply),
		cmocka_unit_test(test_link_type_with_no_known_layout),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
