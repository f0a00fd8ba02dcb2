/* The members of a set, merged, give libpcap's verdict on any frame, in few steps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "steer/classify/members.h"
#include "steer/filter/loops.h"
#include "tests/unit/support/rule_trial.h"

#include <cmocka.h>

enum member_kind { NUMBER, BYTE, PORT, RANGE, HOST, NET, MAC };

enum { FEW_STEPS = 128, LINK_PPP = 9, LINK_RADIOTAP = 127 };

static const struct member_test {
	const char *before, *after;
	enum member_kind kind;
	bool grows; /* docs/filters.md lists these under Sets */
	uint32_t linktype;
} member_tests[] = {
	{ "host", "", .kind = HOST },
	{ "src and dst host", "", .kind = HOST },
	{ "net", "", .kind = NET },
	{ "dst net", "", .kind = NET },
	{ "port", "", .kind = PORT },
	{ "portrange", "", .kind = RANGE },
	{ "src and dst port", "", .kind = PORT },
	{ "src and dst portrange", "", .kind = RANGE, .grows = true },
	{ "ether host", "", .kind = MAC },
	{ "ether proto", "", .kind = NUMBER },
	{ "vlan", "", .kind = NUMBER },
	{ "vlan and vlan and vlan", "", .kind = NUMBER },
	{ "vlan and vlan and net", "", .kind = NET },
	{ "mpls", "", .kind = NUMBER },
	{ "mpls and host", "", .kind = HOST },
	{ "pppoes and port", "", .kind = PORT },
	{ "geneve", "", .kind = NUMBER },
	{ "geneve and net", "", .kind = NET },
	{ "geneve and portrange", "", .kind = RANGE },
	{ "geneve and ether host", "", .kind = MAC },
	{ "greater", "", .kind = NUMBER },
	{ "less", "", .kind = NUMBER },
	{ "len =", "", .kind = NUMBER },
	{ "proto", "", .kind = BYTE },
	{ "protochain", "", .kind = BYTE },
	{ "ip6 protochain", "", .kind = BYTE },
	{ "ip[8] =", "", .kind = BYTE },
	{ "tcp[13] !=", "", .kind = BYTE },
	{ "", "> udp[2:2]", .kind = PORT },
	{ "udp[0:2] +", "= 100", .kind = NUMBER },
	{ "udp[0:2] -", "> 60000", .kind = NUMBER },
	{ "", "- ip[9] < 3", .kind = NUMBER },
	{ "ip[9] ^", "= 3", .kind = NUMBER },
	{ "ip[9] * 3 % 7 | ip[0] >> 2 << ip[19] =", "", .kind = NUMBER },
	{ "-len / (ip[19] - 2) >=", "", .kind = NUMBER },
	{ "ip[", "] = 17", .kind = NUMBER, .grows = true },
	{ "udp[2:2] &", "!= 0", .kind = NUMBER, .grows = true },
	{ "udp[0:2] +", "> udp[2:2]", .kind = NUMBER, .grows = true },
	{ "net", "", .kind = NET, .linktype = LINK_RAW },
	{ "portrange", "", .kind = RANGE, .linktype = LINK_SLL2 },
	{ "host", "", .kind = HOST, .linktype = LINK_PPP },
	{ "net", "", .kind = NET, .linktype = LINK_RADIOTAP },
	{ "wlan host", "", .kind = MAC, .linktype = LINK_RADIOTAP },
};

/* Near the values that random frames have. */
static void write_member(FILE *out, enum member_kind kind, struct random *random)
{
	static const uint8_t protocols[] = { 0, 1, 6, 17, 43, 44, 51, 58, 59, 60, 132 };
	unsigned number = random_below(random, random_one_in(random, 2) ? 8 : 400);
	unsigned port = random_one_in(random, 2) ? random_port(random) : number * 150;
	unsigned bits = random_below(random, 32);
	bool ipv4 = random_one_in(random, 2);

	if (kind == NUMBER)
		fprintf(out, "%u", number);
	else if (kind == BYTE)
		fprintf(out, "%u", ipv4 ? RANDOM_PICK(random, protocols) : number % 256);
	else if (kind == PORT)
		fprintf(out, "%u", port);
	else if (kind == RANGE)
		fprintf(out, "%u-%u", port, MIN(port + bits * bits, 65535));
	else if (kind == MAC)
		fprintf(out, "2:0:0:0:%x:%x", number / 256, number % 256);
	else if (kind == HOST && ipv4)
		fprintf(out, "192.0.%u.%u", 2 + number / 256, number % 256);
	else if (kind == HOST)
		fprintf(out, "2001:db8:%x::%x", number / 256, number % 256);
	else if (ipv4)
		fprintf(out, "192.0.2.%u/%u", number & 0xff & 0xff << bits % 8, 32 - bits % 8);
	else if (bits % 2)
		fprintf(out, "2001:db8::%x/%u", number & 0xffu << bits / 4, 128 - bits / 4);
	else
		fprintf(out, "2001:db8:%x::/%u", number / 4, 48 + bits * 2);
}

static void add_members(struct members *members, struct bpf_program *programs, unsigned count,
			const struct member_test *test, struct random *random)
{
	for (unsigned i = 0; i < count; i++) {
		char text[256];
		FILE *out = fmemopen(text, sizeof(text), "w");
		struct bpf_insn *code;

		fprintf(out, "%s ", test->before);
		write_member(out, test->kind, random);
		/* libpcap refuses a test that is never true, such as `x & 0 != 0`. */
		fprintf(out, "%s %s", strchr(test->before, '&') ? "1" : "", test->after);
		fclose(out);
		compile_three_way(&programs[i], text, test->linktype ?: LINK_ETHERNET, true);
		code = loops_unroll(&programs[i]);
		for (struct bpf_insn *at = programs[i].bf_insns;
		     at < programs[i].bf_insns + programs[i].bf_len; at++)
			if (at->code == (BPF_RET | BPF_K))
				at->k = at->k == RAN_TO_ACCEPT;
		assert_int_equal(members_add(members, &programs[i], false), 0);
		free(programs[i].bf_insns);
		programs[i].bf_insns = code;
	}
	assert_int_equal(members_finish(members), 0);
}

/* A random frame, inside the header that the test looks behind. */
static struct frame frame_for(const struct member_test *test, struct random *random)
{
	static const struct {
		const char *word;
		uint32_t linktype;
		uint8_t at, removed, added, bytes[56];
	} wrappers[] = {
		{ "mpls", 0, 12, 2, 6, { 0x88, 0x47, 0, 0, 0x71, 64 } },
		{ "pppoes", 0, 12, 2, 10, { 0x88, 0x64, 0x11, 0, 0, 7, 0, 0, 0, 0x21 } },
		{ "geneve",
		  0,
		  0,
		  0,
		  50,
		  { [12] = 8,
		    0,
		    0x45,
		    [23] = 17,
		    [36] = 0x17,
		    0xc1,
		    [44] = 0x65,
		    0x58,
		    [48] = 7 } },
		{ "", LINK_PPP, 0, 14, 4, { 0xff, 3, 0, 0x21 } },
		{ "net", LINK_RADIOTAP, 0, 12, 38, { [2] = 8, [8] = 8, [32] = 0xaa, 0xaa, 3 } },
		{ "wlan", LINK_RADIOTAP, 0, 0, 12, { [2] = 8, [8] = 8 } },
	};
	bool native = test->linktype == LINK_RAW || test->linktype == LINK_SLL2;
	struct frame frame = frame_random(random, native ? test->linktype : LINK_ETHERNET);

	for (size_t i = 0; i < ARRAY_SIZE(wrappers); i++) {
		uint8_t *at = frame.data + wrappers[i].at;

		if (wrappers[i].linktype != test->linktype ||
		    !strstr(test->before, wrappers[i].word))
			continue;
		memmove(at + wrappers[i].added, at + wrappers[i].removed, 160);
		memcpy(at, wrappers[i].bytes, wrappers[i].added);
		frame.caplen = MIN(frame.caplen + wrappers[i].added, 160);
	}
	return frame;
}

static enum verdict libpcap_says(const struct bpf_program *programs, unsigned count,
				 const struct packet *packet)
{
	unsigned results = 0;

	for (unsigned i = 0; i < count; i++)
		results |= 1u << bpf_filter(programs[i].bf_insns, packet->data, packet->wirelen,
					    packet->caplen);
	if (results >> RAN_TO_ACCEPT)
		return VERDICT_ACCEPT;
	return results & 1 ? VERDICT_ABORT : VERDICT_REJECT;
}

/* Returns a bit for each verdict that occurred. */
static unsigned compare_at_every_length(const struct member_test *test, unsigned count,
					struct random *random)
{
	struct bpf_program programs[count];
	struct members members = { 0 };
	unsigned verdicts = 0;

	add_members(&members, programs, count, test, random);
	for (int i = 0; i < 60; i++) {
		struct frame frame = frame_for(test, random);
		struct packet packet = frame_packet(&frame);

		packet.wirelen = random_below(random, 400);
		for (packet.caplen = 0; packet.caplen <= frame.caplen; packet.caplen++) {
			enum verdict verdict = libpcap_says(programs, count, &packet);

			if (members_judge(&members, &packet) != verdict)
				fail_msg("%s $s %s, cut at %u", test->before, test->after,
					 packet.caplen);
			verdicts |= 1u << verdict;
		}
	}
	for (unsigned i = 0; i < count; i++)
		free(programs[i].bf_insns);
	members_free(&members);
	return verdicts;
}

static void test_members_give_libpcaps_verdict_at_every_length(void **state)
{
	struct random random = random_seeded(170);

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(member_tests); i++) {
		static const unsigned counts[] = { 1, 2, 2, 3, 5, 12, 60 };
		unsigned verdicts = 0;

		for (size_t j = 0; j < ARRAY_SIZE(counts); j++)
			verdicts |= compare_at_every_length(&member_tests[i], counts[j], &random);
		if (__builtin_popcount(verdicts) < 2)
			fail_msg("%s $s had only one verdict", member_tests[i].before);
	}
}

static void test_no_frame_needs_a_step_for_each_member(void **state)
{
	enum { MEMBERS = 1000 };
	struct random random = random_seeded(171);

	(void)state;
	for (const struct member_test *test = member_tests;
	     test < member_tests + ARRAY_SIZE(member_tests); test++) {
		struct bpf_program programs[MEMBERS];
		struct members members = { 0 };

		add_members(&members, programs, MEMBERS, test, &random);
		if ((members_steps_max(&members) > FEW_STEPS) != test->grows)
			fail_msg("%s $s %s: %zu steps", test->before, test->after,
				 members_steps_max(&members));
		for (unsigned i = 0; i < MEMBERS; i++)
			free(programs[i].bf_insns);
		members_free(&members);
	}
}

static void note_program(void *found, uint32_t id)
{
	*(unsigned *)found |= 1u << id;
}

/* Whole filters have jumps of every kind, and each must keep its own verdict among the others. */
static void test_random_filters_are_found_if_libpcap_accepts(void **state)
{
	enum { FILTERS = 4 };
	struct random random = random_seeded(173);
	unsigned accepts = 0;

	(void)state;
	for (int round = 0; round < 150; round++) {
		struct trial trials[FILTERS];
		struct paths paths = { 0 };
		unsigned merged = 0;
		struct trie *trie;

		for (unsigned i = 0; i < FILTERS; i++) {
			trial_start_random(&trials[i], &random, LINK_ETHERNET);
			merged |= (unsigned)!paths_add(&paths, &trials[i].judge, i) << i;
		}
		trie = trie_build(&paths);
		for (int turn = 0; turn < 1000; turn++) {
			struct frame frame = frame_random(&random, LINK_ETHERNET);
			struct packet packet = frame_packet(&frame);
			unsigned found = 0;

			trie_search(trie, &packet, note_program, &found);
			for (unsigned i = 0; i < FILTERS; i++)
				if (merged >> i & 1)
					trial_check(&trials[i], &frame,
						    (found >> i & 1) ==
							    !!bpf_filter(trials[i].judge.bf_insns,
									 frame.data, frame.wirelen,
									 frame.caplen),
						    "the trie agrees with libpcap");
			accepts += __builtin_popcount(found & merged);
		}
		for (unsigned i = 0; i < FILTERS; i++)
			trial_end(&trials[i]);
		trie_free(trie);
	}
	assert_true(accepts > 50000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_members_give_libpcaps_verdict_at_every_length),
		cmocka_unit_test(test_random_filters_are_found_if_libpcap_accepts),
		cmocka_unit_test(test_no_frame_needs_a_step_for_each_member),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
