#include "steer/classify/term.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/analysis/tunnel_ids.h"
#include "steer/filter/program.h"

enum {
	DERIVED_CUBES_MAX = 2048,
	/*
	 * A larger set gets no cubes for the addresses in ARP, which would triple its index. Under
	 * `not` its cover is simply everything, since the complement would have too many cubes.
	 */
	SMALL_SET_MEMBERS = 64,
	INDEX_STEPS_MAX = 64,
};

static bool is_small(const struct term *term)
{
	return term->options.member_count <= SMALL_SET_MEMBERS;
}

int term_init(struct term *term, const struct term_options *options)
{
	*term = (struct term){ .options = *options };
	return options->negated ? cover_add_everything(&term->cover, is_small(term)) : 0;
}

static int derive(struct term *term, struct cover *cover, const struct bpf_program *program)
{
	struct derive_options options = {
		.layout = term->options.layout,
		.skips_tags = term->options.skips_tags,
		.arp_addresses = is_small(term),
		.cubes_max = DERIVED_CUBES_MAX,
		.aborting_shapes = &term->aborting_shapes,
	};

	return derive_cover(cover, program, &options);
}

/* The members of a large set all give the same cubes for ARP, which need to be kept only once. */
static bool repeats_a_first_cube(const struct cover *cover, const struct cube *cube)
{
	enum { FIRST_CUBES = 16 };

	for (size_t i = 0; !cube->exact && i < MIN(cover->count, FIRST_CUBES); i++)
		if (!memcmp(&cover->cubes[i], cube, sizeof(*cube)))
			return true;
	return false;
}

static int add_accepted(struct term *term, const struct bpf_program *program)
{
	struct cover cover = { 0 };
	int result = derive(term, &cover, program);

	for (size_t i = 0; i < cover.count && !result; i++)
		if (!repeats_a_first_cube(&term->accepted, &cover.cubes[i]))
			result = cover_append(&term->accepted, &cover.cubes[i]);
	cover_free(&cover);
	return result;
}

/*
 * Narrows a negated term's cover to what this member rejects. That is what the program accepts once
 * its returns are swapped, which rightly leaves out the packets on which it aborts.
 */
static int keep_rejected(struct term *term, const struct bpf_program *program)
{
	struct bpf_insn *code = reallocarray(NULL, program->bf_len, sizeof(*code));
	struct bpf_program inverse = { .bf_len = program->bf_len, .bf_insns = code };
	struct cover rejected = { 0 };
	int result;

	if (!code)
		return -ENOMEM;
	for (size_t pc = 0; pc < program->bf_len; pc++) {
		code[pc] = program->bf_insns[pc];
		if (code[pc].code == (BPF_RET | BPF_K))
			code[pc].k = !code[pc].k;
	}
	result = derive(term, &rejected, &inverse);
	if (!result)
		result = cover_intersect(&term->cover, &rejected, term->options.cubes_max);
	cover_free(&rejected);
	free(code);
	return result;
}

int term_add(struct term *term, const struct bpf_program *program)
{
	uint32_t reach;

	if (derive_reach(&reach, program) ||
	    members_add(&term->members, program, term->options.member_count == 1) ||
	    add_accepted(term, program))
		return -ENOMEM;
	term->reach = MAX(term->reach, reach);
	return term->options.negated && is_small(term) ? keep_rejected(term, program) : 0;
}

int term_add_ids(struct term *term, const char *text, struct error *err)
{
	return tunnel_ids_add(&term->accepted, text, err);
}

static int build_index(struct term *term)
{
	struct index_items items = { 0 };

	if (!index_items_add(&items, &term->accepted, 0))
		term->index = index_build(&items);
	free(items.items);
	if (!term->index)
		return -ENOMEM;
	/* Ranges that overlap share a bucket, which a sender could aim at. The trie has no such. */
	if (term->options.member_count > 1 && term->options.subject != SUBJECT_TUNNEL_ID &&
	    index_steps_max(term->index) > INDEX_STEPS_MAX) {
		index_free(term->index);
		term->index = NULL;
	}
	return 0;
}

/* Copies the cover instead of keeping it, to give back the memory of one that was huge. */
static int keep_accepted(struct term *term)
{
	size_t cubes_max = term->options.cubes_max;

	if (term->accepted.count > cubes_max && cover_shrink(&term->accepted, cubes_max))
		return -ENOMEM;
	return cover_union(&term->cover, &term->accepted);
}

int term_finish(struct term *term)
{
	bool is_set = term->options.member_count > 1;

	if (members_finish(&term->members))
		return -ENOMEM;
	if (is_set)
		cover_tidy(&term->accepted);
	if ((is_set || term->options.indexed || term->options.subject == SUBJECT_TUNNEL_ID) &&
	    build_index(term))
		return -ENOMEM;
	if (!term->options.negated && keep_accepted(term))
		return -ENOMEM;
	cover_free(&term->accepted);
	return 0;
}

void term_free(struct term *term)
{
	members_free(&term->members);
	cover_free(&term->cover);
	cover_free(&term->accepted);
	index_free(term->index);
}

static enum verdict judge(const struct term *term, const struct packet *packet)
{
	const struct layout *layout = &term->options.layout;
	uint8_t copy[untagged_bytes(layout, packet, term->reach)];
	struct packet seen = *packet;

	if (term->options.skips_tags)
		seen = packet_without_tags(layout, packet, term->reach, copy);
	return members_judge(&term->members, &seen);
}

struct outcome term_judge(const struct term *term, const struct batch *batch, uint64_t packets)
{
	struct outcome outcome = { 0 };

	for (; packets; packets &= packets - 1) {
		int row = __builtin_ctzll(packets);
		enum verdict verdict = judge(term, &batch->packets[row]);

		outcome.accepted |= (uint64_t)(verdict == VERDICT_ACCEPT) << row;
		outcome.aborted |= (uint64_t)(verdict == VERDICT_ABORT) << row;
	}
	return outcome;
}

struct outcome term_select(const struct term *term, const struct batch *batch,
			   const struct keys *keys, uint64_t packets)
{
	uint64_t mark = 0, summary = 0, doubtful;
	struct find find = { 0 };
	struct outcome outcome;

	if (!term->index)
		return term_judge(term, batch, packets);
	index_search(term->index, keys, packets & keys->plain,
		     &(struct finds){ &find, &mark, &summary });
	doubtful = ~keys->plain | find.inexact | keys_of_shapes(keys, term->aborting_shapes);
	outcome = term_judge(term, batch, packets & doubtful & ~find.exact);
	outcome.accepted |= find.exact;
	return outcome;
}

uint64_t term_select_ids(const struct term *term, const struct keys *keys, uint64_t packets)
{
	uint64_t mark = 0, summary = 0;
	struct find find = { 0 };

	index_search(term->index, keys, packets, &(struct finds){ &find, &mark, &summary });
	return find.exact;
}
