/*
 * A rules file is refused in printable words, or its classifier does what libpcap does rule by rule
 * and member by member, and its plan brings in every frame that a rule wants.
 *
 * Pieces: the rules; the set file; frames.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text_file.h"
#include "engine/output/kind.h"
#include "steer/classify/classifier.h"
#include "steer/filter/lexer.h"
#include "tests/fuzz/support/grammar.h"
#include "tests/fuzz/support/judge.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/wrapping.h"

enum { JUDGED_RULES_MAX = 64, CHOICES_MAX = 9, FRAMES = 32 };

/* A rule's filter, compiled whole with each choice of members. With none, there is no verdict. */
struct judge {
	struct bpf_program programs[CHOICES_MAX];
	unsigned count;
	bool has_sets, negates, skips_tags;
};

static char rules_path[PATH_MAX], set_path[PATH_MAX];

/* The linker sends the parser's calls here. Whatever file a set names, it gets the input's. */
__typeof__(text_file_read) __real_text_file_read, __wrap_text_file_read;

int __wrap_text_file_read(struct text_file *file, const char *path, size_t mib_max,
			  struct error *err)
{
	return __real_text_file_read(file, strcmp(path, rules_path) ? set_path : rules_path,
				     mib_max, err);
}

/* Writes the filter with one choice of members, and returns how many choices there are. */
static uint64_t write_choice(FILE *out, const struct rules *rules, const char *filter,
			     size_t choice)
{
	uint64_t choices = 1;

	for (; *filter && choices && choices <= CHOICES_MAX; filter++) {
		size_t bytes = *filter == '$' ? lexer_set_name_bytes(filter + 1) : 0;
		const struct set *set = bytes ? rules_find_set(rules, filter + 1, bytes) : NULL;

		if (!set) {
			fputc(*filter, out);
		} else if (choices *= set->member_count) {
			fprintf(out, " %s ", set->members[choice % set->member_count].text);
			choice /= set->member_count;
			filter += bytes;
		}
	}
	return choices;
}

static void judge_free(struct judge *judge)
{
	while (judge->count)
		pcap_freecode(&judge->programs[--judge->count]);
}

static void judge_init(struct judge *judge, const struct rules *rules, const char *filter)
{
	uint64_t choices = 1;

	judge->count = 0;
	judge->has_sets = strchr(filter, '$');
	judge->negates = strstr(filter, "not") || strchr(filter, '!');
	while (judge->count < choices) {
		char *text;
		FILE *out = open_memstream(&text, &(size_t){ 0 });
		bool compiled;

		require(out);
		choices = write_choice(out, rules, filter, judge->count);
		require(!fclose(out));
		/* The optimizer refuses a choice that is a contradiction. */
		compiled = choices && choices <= CHOICES_MAX &&
			   judge_compile(&judge->programs[judge->count], text, LINK_ETHERNET,
					 !judge->has_sets);
		free(text);
		if (!compiled) {
			judge_free(judge);
			return;
		}
		judge->count++;
	}
}

/* A set needs some member to match, or under `not` all. A choice that is cut short settles none. */
static bool judge_allows(const struct judge *judge, const struct frame *frame, bool matched)
{
	unsigned accepting = 0;

	for (unsigned i = 0; i < judge->count; i++) {
		enum verdict verdict = judge_run(&judge->programs[i], judge->skips_tags, frame);

		if (verdict == VERDICT_CUT_SHORT && judge->has_sets)
			return true;
		accepting += verdict == VERDICT_ACCEPTED;
	}
	if (!judge->count || (judge->negates && accepting && accepting < judge->count))
		return true;
	return matched == (accepting > 0);
}

/* Returns the frames that some rule records or counts, and none drops. */
static uint64_t check_hits(const struct classifier *classifier, const struct rules *rules,
			   const struct judge *judges, const struct frame *frames)
{
	struct classifier_scratch *scratch = classifier_scratch_new(classifier);
	uint64_t matched[JUDGED_RULES_MAX] = { 0 }, stopped = 0, wanted = 0;
	struct batch batch = { .count = FRAMES, .linktype = LINK_ETHERNET };
	const struct rule_hit *hits;

	require(scratch);
	for (unsigned i = 0; i < FRAMES; i++)
		batch.packets[i] = frame_packet(&frames[i]);
	for (size_t i = classifier_run(classifier, scratch, &batch, &hits); i--;) {
		require(hits[i].rule < rules->rule_count && !matched[hits[i].rule]);
		matched[hits[i].rule] = hits[i].packets;
	}
	for (size_t rule = 0; rule < rules->rule_count; rule++) {
		enum rule_action action = rules->rules[rule].action;

		require(!(matched[rule] & (stopped | ~batch_mask(FRAMES))));
		for (unsigned i = 0; i < FRAMES; i++)
			require_of(&frames[i],
				   stopped >> i & 1 || judge_allows(&judges[rule], &frames[i],
								    matched[rule] >> i & 1));
		stopped |= rules->rules[rule].stop ? matched[rule] : 0;
		wanted |= action == RULE_IGNORE || action == RULE_DROP ? 0 : matched[rule];
	}
	classifier_scratch_free(scratch);
	return wanted;
}

static void check_plan(const struct classifier *classifier, const struct rules *rules,
		       const struct frame *frames, uint64_t wanted)
{
	struct plan_options options = { .mirror = true, .take = rules_ask_for_take_tap(rules) };
	struct error err = { 0 };
	struct plan plan;

	if (classifier_plan(&plan, classifier, &options, &err)) {
		require(is_explained(&err));
		return;
	}
	for (size_t i = 0; i < plan.rule_count; i++)
		require(card_takes_rule(&plan.rules[i]));
	for (const struct frame *frame = frames; wanted; frame++, wanted >>= 1)
		require_of(frame, !(wanted & 1) ||
					  card_delivers(plan.rules, plan.rule_count, frame) ||
					  socket_delivers(&plan.socket_filter, frame,
							  (struct passage){ 0 }));
	plan_free(&plan);
}

static void check_classifier(const struct classifier *classifier, const struct rules *rules,
			     struct bytes input, struct random random)
{
	struct judge judges[JUDGED_RULES_MAX];
	struct frame frames[FRAMES];

	for (size_t i = 0; i < rules->rule_count; i++) {
		judge_init(&judges[i], rules, rules->rules[i].filter);
		judges[i].skips_tags = classifier_rule_facts(classifier, i, false).skips_tags;
	}
	for (unsigned i = 0; i < FRAMES; i++) {
		const struct judge *judge = &judges[random_below(&random, rules->rule_count)];
		struct wrapping wrapping;

		frames[i] = take_frame(&input, &random, LINK_ETHERNET);
		if (i >= FRAMES / 4 && judge->count)
			frame_aim(&frames[i], &judge->programs[i % judge->count], judge->skips_tags,
				  &random);
		if (i % 2 && classifier_tests_tunnels(classifier) &&
		    frame_wrap(&wrapping, &frames[i], LINK_ETHERNET, &random))
			frames[i] = wrapping.outer;
	}
	check_plan(classifier, rules, frames, check_hits(classifier, rules, judges, frames));
	for (size_t i = 0; i < rules->rule_count; i++)
		judge_free(&judges[i]);
}

static bool rules_are_slow(const struct rules *rules)
{
	for (size_t i = 0; i < rules->rule_count; i++)
		if (filter_is_slow(rules->rules[i].filter))
			return true;
	return rules->rule_count > JUDGED_RULES_MAX;
}

void fuzz_one(struct bytes input)
{
	/* libpcap, the judge, knows one packet at a time and no direction. */
	struct filter_options options = { .linktype = LINK_ETHERNET, .literal_fragments = true };
	struct random random = random_of_input(input);
	struct diagnostics diagnostics = { 0 };
	struct classifier *classifier = NULL;
	struct rules *rules;

	scratch_write(scratch_path(rules_path, "rules"), take_piece(&input));
	scratch_write(scratch_path(set_path, "set"), take_piece(&input));
	rules = rules_from_file(rules_path, output_syntaxes, &diagnostics);
	require(rules || diagnostics.errors);
	if (rules && !rules_are_slow(rules)) {
		unsigned errors = diagnostics.errors;

		classifier = classifier_build(rules, &options, &diagnostics);
		require(!classifier == (diagnostics.errors > errors));
	}
	if (classifier && rules->rule_count && !classifier_needs_direction(classifier))
		check_classifier(classifier, rules, input, random);
	require(!diagnostics.text == !(diagnostics.errors + diagnostics.warnings));
	for (const char *at = diagnostics.text; at && *at; at++)
		require(*at == '\n' || ((uint8_t)*at >= ' ' && *at != 0x7f));
	classifier_free(classifier);
	rules_free(rules);
	diagnostics_free(&diagnostics);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t count, size_t room, unsigned seed)
{
	return grammar_mutate(LANGUAGE_RULES, data, count, room, seed);
}
