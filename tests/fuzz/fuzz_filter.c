/*
 * A filter selects just what libpcap accepts, and the flow rules and socket filters that come of
 * its cover lose none of that. Within `inner`, it selects the tunnels of those same frames.
 *
 * Pieces: the text; the link type and the budgets; frames.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "steer/classify/classifier.h"
#include "tests/fuzz/support/grammar.h"
#include "tests/fuzz/support/judge.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/trial.h"
#include "tests/unit/support/wrapping.h"

struct hearing {
	struct filter *filter;
	struct frame frames[BATCH_MAX];
	uint64_t accepted; /* by libpcap */
};

static void hear_frames(struct hearing *hearing, const char *text, struct bytes input,
			struct random random)
{
	struct batch batch = { .count = BATCH_MAX, .linktype = filter_linktype(hearing->filter) };
	bool skips_tags = filter_skips_tags(hearing->filter);
	struct bpf_program judge;
	uint64_t selected;

	require(judge_compile(&judge, text, batch.linktype, true));
	hearing->accepted = 0;
	for (unsigned i = 0; i < BATCH_MAX; i++) {
		struct frame *frame = &hearing->frames[i];

		*frame = take_frame(&input, &random, batch.linktype);
		if (i >= BATCH_MAX / 4)
			frame_aim(frame, &judge, skips_tags, &random);
		batch.packets[i] = frame_packet(frame);
		if (judge_run(&judge, skips_tags, frame) == VERDICT_ACCEPTED)
			hearing->accepted |= UINT64_C(1) << i;
	}
	selected = filter_select(hearing->filter, &batch, &(struct columns){ 0 });
	for (unsigned i = 0; i < BATCH_MAX; i++)
		require_of(&hearing->frames[i], !((selected ^ hearing->accepted) >> i & 1));
	pcap_freecode(&judge);
}

/* Which packets a command line's filter selects. False if it is refused. */
static bool classify(const char *text, const struct filter_options *options,
		     const struct batch *batch, uint64_t *selected)
{
	struct diagnostics diagnostics = { 0 };
	struct rules *rules = rules_from_filter(text, "main", &diagnostics);
	struct classifier_scratch *scratch = NULL;
	struct classifier *classifier;
	const struct rule_hit *hits;
	struct error err = { 0 };

	require(rules);
	classifier = classifier_of_flags(rules, options, false, &err);
	require(classifier ? (scratch = classifier_scratch_new(classifier)) != NULL
			   : is_explained(&err));
	*selected =
		classifier && classifier_run(classifier, scratch, batch, &hits) ? hits->packets : 0;
	classifier_scratch_free(scratch);
	classifier_free(classifier);
	rules_free(rules);
	return scratch;
}

/* With no filter, the text is its own test of tunnels, and libpcap has no verdict. */
static void hear_tunnels(const struct filter *filter, const char *text,
			 struct filter_options options, struct random random)
{
	struct batch batch = { .count = BATCH_MAX, .linktype = options.linktype };
	static struct wrapping wrappings[BATCH_MAX];
	uint64_t accepted = 0, selected;
	struct bpf_program judge;
	char *inner;

	require(judge_compile(&judge, filter ? text : "ip", LINK_ETHERNET, true));
	for (unsigned i = 0; i < BATCH_MAX; i++) {
		bool skips_tags = !filter || filter_skips_tags(filter);
		struct frame frame;

		do {
			frame = frame_random_live(&random, LINK_ETHERNET);
			if (random_one_in(&random, 2))
				frame_aim(&frame, &judge, skips_tags, &random);
		} while (!frame_wrap(&wrappings[i], &frame, options.linktype, &random));
		batch.packets[i] = frame_packet(&wrappings[i].outer);
		accepted |= (uint64_t)(judge_run(&judge, skips_tags, &frame) == VERDICT_ACCEPTED)
			    << i;
	}
	options.literal_fragments = filter;
	require(asprintf(&inner, "inner (%s)", text) >= 0);
	if (classify(filter ? inner : text, &options, &batch, &selected) && filter)
		for (unsigned i = 0; i < BATCH_MAX; i++)
			require_of(&wrappings[i].outer, !((selected ^ accepted) >> i & 1));
	free(inner);
	pcap_freecode(&judge);
}

/* What the socket leaves of the frame must get the verdict of the whole. */
static void check_socket(const struct hearing *hearing, const struct plan *plan, unsigned number,
			 struct passage passage)
{
	const struct frame *frame = &hearing->frames[number];
	bool accepted = hearing->accepted >> number & 1;
	struct frame cut = *frame;

	cut.caplen = socket_delivers(&plan->socket_filter, frame, passage);
	require_of(frame, (cut.caplen && selects(hearing->filter, &cut)) == accepted);
}

static void check_card(const struct hearing *hearing, const struct plan *plan, unsigned number)
{
	const struct frame *frame = &hearing->frames[number];
	struct packet packet = frame_packet(frame);
	uint32_t kept = socket_delivers(&plan->socket_filter, frame, (struct passage){ 0 });
	bool by_card = card_delivers(plan->rules, plan->rule_count, frame);
	bool by_socket = kept && !match_any_delivers(plan->rules, plan->rule_count, &packet);

	require_of(frame, by_card || by_socket || !(hearing->accepted >> number & 1));
	require_of(frame, !by_card || !by_socket);
	require_of(frame, !kept || kept == frame->caplen);
}

static void check_plan(const struct hearing *hearing, const struct plan_options *options)
{
	struct error err = { 0 };
	struct plan plan;

	if (plan_build(&plan, hearing->filter, options, &err)) {
		require((options->take || options->socket_memory_bytes) && is_explained(&err));
		return;
	}
	require(plan.rule_count <= (options->rules_max ?: PLAN_RULES_MAX));
	for (size_t i = 0; i < plan.rule_count; i++)
		require(card_takes_rule(&plan.rules[i]));
	for (unsigned i = 0; i < BATCH_MAX; i++) {
		struct passage passage = { .sent = i & 1, .tag_offloaded = i & 2 };

		if (options->mirror && !passage.sent)
			check_card(hearing, &plan, i);
		else
			check_socket(hearing, &plan, i, passage);
	}
	plan_free(&plan);
}

static struct plan_options take_plan_options(struct bytes *settings, uint32_t linktype)
{
	unsigned tap = linktype == LINK_ETHERNET ? take_number(settings, 1) % 3 : 2;
	struct plan_options options = { .mirror = tap < 2, .take = tap == 1 };
	size_t memory;

	options.snaplen = take_number(settings, 1);
	options.rules_max = take_number(settings, 1);
	options.masks_max = take_number(settings, 1) % PLAN_MASKS_MAX;
	memory = take_number(settings, 1);
	options.socket_memory_bytes = memory ? 4000 + 16 * memory : 0;
	return options;
}

void fuzz_one(struct bytes input)
{
	static const uint32_t linktypes[] = { LINK_ETHERNET, LINK_ETHERNET, LINK_ETHERNET,
					      LINK_RAW,	     LINK_SLL,	    LINK_SLL2 };
	struct random random = random_of_input(input);
	char *text = take_text(&input);
	struct bytes settings = take_piece(&input);
	struct filter_options options = { .linktype = TAKE_PICK(&settings, linktypes) };
	struct plan_options plan_options;
	struct error err = { 0 };
	struct hearing hearing;

	options.literal_vlan = take_number(&settings, 1) % 4 == 1;
	plan_options = take_plan_options(&settings, options.linktype);
	if (filter_is_slow(text)) {
		free(text);
		return;
	}
	hearing.filter = filter_compile(text, &options, &err);
	require(hearing.filter || is_explained(&err));
	/* libpcap, the judge, knows no direction. */
	if (hearing.filter && !filter_for_sent(hearing.filter)) {
		hear_frames(&hearing, text, input, random);
		check_plan(&hearing, &plan_options);
		if (options.linktype == LINK_ETHERNET)
			hear_tunnels(hearing.filter, text, options, random);
	} else if (filter_text_tests_tunnels(text)) {
		hear_tunnels(NULL, text, options, random);
	}
	filter_free(hearing.filter);
	free(text);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t count, size_t room, unsigned seed)
{
	return grammar_mutate(LANGUAGE_FILTER, data, count, room, seed);
}
