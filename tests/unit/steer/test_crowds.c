/*
 * Many rules with the same cubes act as libpcap says, and a packet is not nominated for them all.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "steer/classify/scratch.h"
#include "tests/unit/support/rule_trial.h"

#include <cmocka.h>

enum { RULES = 300, LINK_PPP = 9 };

/* A rule is `before`, its number and `after`. */
static const struct crowd_case {
	const char *before, *after;
	uint32_t linktype;
	bool names_tags;
	const char *as_set; /* if not NULL, rcap gets this in place of `after`, and a set */
} cases[] = {
	{ "len = ", "", .linktype = LINK_ETHERNET },
	{ "mpls ", "", .linktype = LINK_ETHERNET },
	{ "ip[19] * 2 = ", " and not udp", .linktype = LINK_SLL },
	{ "udp and udp[2:2] * 3 % 301 = ", "", .linktype = LINK_RAW },
	{ "vlan and vlan and vlan ", "", .linktype = LINK_ETHERNET, .names_tags = true },
	{ "udp dst port ", "", .linktype = LINK_PPP },
	{ "ip[19] + 1 = ", " and (port 53 or port 80)", .linktype = LINK_ETHERNET,
	  .as_set = " and port $ports" },
};

static struct frame frame_for(const struct crowd_case *it, struct random *random)
{
	struct frame frame =
		frame_random(random, it->linktype == LINK_PPP ? LINK_ETHERNET : it->linktype);

	frame.wirelen = random_below(random, 2 * RULES);
	if (it->linktype == LINK_PPP) {
		memmove(frame.data + 4, frame.data + 14, FRAME_BYTES_MAX - 14);
		store_be32(frame.data, 0xff030021);
	} else if (strstr(it->before, "mpls") && random_one_in(random, 2)) {
		store_be16(frame.data + 12, ETH_P_MPLS_UC);
		store_be32(frame.data + 14, random_below(random, 2 * RULES) << 12);
	}
	frame.linktype = it->linktype;
	return frame;
}

static struct classifier *must_build(struct rules_text *files, const char *text, uint32_t linktype)
{
	struct filter_options options = { .linktype = linktype, .literal_fragments = true };
	struct classifier *classifier =
		classifier_build(rules_text_read(files, text), &options, &files->diagnostics);

	if (!classifier)
		fail_msg("%s", files->diagnostics.text);
	return classifier;
}

/* How many rules are looked at for the batch's one packet. */
static unsigned count_nominated(const struct classifier *classifier, const struct batch *batch)
{
	struct classifier_scratch *scratch = classifier_scratch_new(classifier);
	unsigned count = 0;

	keys_gather(&scratch->keys, batch, &classifier->layout);
	index_search(classifier->index, &scratch->keys, 1, &scratch->finds);
	if (!classifier->crowd)
		fail_msg("%s: no crowd", classifier->rules->rules[0].filter);
	crowd_search(classifier->crowd, batch, &scratch->keys, 1, &scratch->finds);
	for (size_t i = 0; i <= classifier->rules->rule_count / 64; i++)
		count += __builtin_popcountll(scratch->finds.marks[i]);
	classifier_scratch_free(scratch);
	return count;
}

/* Returns how many rules act on the frame. */
static size_t classify(const struct classifier *classifier, const struct frame *frame,
		       bool acts[RULES])
{
	struct classifier_scratch *scratch = classifier_scratch_new(classifier);
	struct batch batch = { .count = 1, .linktype = frame->linktype };
	const struct rule_hit *hits;
	size_t count;

	batch.packets[0] = frame_packet(frame);
	count = classifier_run(classifier, scratch, &batch, &hits);
	memset(acts, 0, RULES * sizeof(*acts));
	for (size_t i = 0; i < count; i++)
		acts[hits[i].rule] = true;
	assert_in_range(count_nominated(classifier, &batch), 0, 4);
	classifier_scratch_free(scratch);
	return count;
}

static void check_case(struct rules_text *files, const struct crowd_case *it, struct random *random)
{
	char text[RULES * 128], *end = stpcpy(text, "set ports { 53 80 }\n");
	struct bpf_program programs[RULES];
	struct classifier *classifier;
	size_t hit_count = 0;

	for (int i = 0; i < RULES; i++) {
		char filter[128];

		/* From the top, since the first few are scanned and frames have small numbers. */
		snprintf(filter, sizeof(filter), "%s%d%s", it->before, RULES - i, it->after);
		compile_three_way(&programs[i], filter, it->linktype, true);
		end += sprintf(end, "count c: %s%d%s\n", it->before, RULES - i,
			       it->as_set ?: it->after);
	}
	classifier = must_build(files, text, it->linktype);
	for (int round = 0; round < 3000; round++) {
		struct frame frame = frame_for(it, random);
		bool acts[RULES];

		hit_count += classify(classifier, &frame, acts);
		if (!it->names_tags && it->linktype != LINK_PPP)
			frame_strip_tags(&frame);
		for (int i = 0; i < RULES; i++)
			if (acts[i] != (bpf_filter(programs[i].bf_insns, frame.data, frame.wirelen,
						   frame.caplen) == RAN_TO_ACCEPT))
				fail_msg("%s%d%s", it->before, RULES - i, it->after);
	}
	if (!hit_count)
		fail_msg("no frame matched %sN%s", it->before, it->after);
	for (int i = 0; i < RULES; i++)
		pcap_freecode(&programs[i]);
	classifier_free(classifier);
}

static void test_rules_with_the_same_cubes_are_looked_up(void **state)
{
	struct random random = random_seeded(172);

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		check_case(*state, &cases[i], &random);
}

/* The cubes of a large set say only "ARP", so those of all such rules are the same. */
static void test_arp_finds_its_rule_among_many_with_large_sets(void **state)
{
	enum { SETS = 40, MEMBERS = 70 };
	char text[SETS * (MEMBERS + 4) * 16], *end = text;
	struct frame frame = frame_make(&(struct frame_recipe){ .ethertype = ETH_P_ARP });
	struct classifier *classifier;

	for (int set = 0; set < SETS; set++) {
		end += sprintf(end, "count c: host $s%d\nset s%d {", set, set);
		for (int i = 0; i < MEMBERS; i++)
			end += sprintf(end, " 10.0.%d.%d", set, 2 * i);
		end = stpcpy(end, " }\n");
	}
	classifier = must_build(*state, text, LINK_ETHERNET);
	frame.caplen = ETH_HLEN + ARP_BYTES;
	for (uint32_t host = 0; host < SETS << 8; host += 7) {
		bool acts[RULES], is_member = host % 2 == 0 && host % 256 < 2 * MEMBERS;

		store_be32(frame.data + ETH_HLEN + ARP_TARGET_OFFSET, 10 << 24 | host);
		assert_int_equal(classify(classifier, &frame, acts), is_member);
		assert_int_equal(acts[host >> 8], is_member);
	}
	classifier_free(classifier);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_rules_with_the_same_cubes_are_looked_up),
		cmocka_unit_test(test_arp_finds_its_rule_among_many_with_large_sets),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
