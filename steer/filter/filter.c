/*
 * A filter is held in three forms. libpcap's program is the truth. The cover is derived from that
 * program, and serves the flow rules, the socket filter and the index. The fast match is built from
 * the cover, and settles most packets of a batch, so the program runs only on those that are left.
 */
#include "steer/filter/filter.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/analysis/derive.h"
#include "steer/analysis/fragment.h"
#include "steer/filter/fast_match.h"
#include "steer/filter/loops.h"
#include "steer/filter/pitfalls.h"
#include "steer/filter/program.h"
#include "steer/filter/syntax_hint.h"

/* Only the fast match uses the cover of rejected packets, and only if it is short and exact. */
enum { COVER_CUBES_MAX = 2048, REJECTED_CUBES_MAX = 256 };

struct filter {
	struct bpf_program program;
	struct bpf_insn *code; /* the program as it is run, with its loops unrolled */
	uint32_t linktype;
	struct layout layout;
	struct cover cover;
	struct fast_match *fast_match;
	uint32_t reach; /* of the program, so without skipped tags */
	bool accepts_all, skips_tags, follows_fragments;
	bool contradicts; /* matches nothing, as `inbound` does among sent packets */
	const char *warning;
	struct filter *sent; /* see filter_for_sent() */
};

static int analyse_program(struct filter *filter)
{
	struct derive_options options = {
		.layout = filter->layout,
		.skips_tags = filter->skips_tags,
		.cubes_max = COVER_CUBES_MAX,
	};
	struct cover rejected = { 0 };

	if (derive_reach(&filter->reach, &filter->program) ||
	    derive_cover(&filter->cover, &filter->program, &options))
		return -1;
	options.rejected = true;
	options.cubes_max = REJECTED_CUBES_MAX;
	if (!derive_cover(&rejected, &filter->program, &options))
		filter->fast_match = fast_match_new(&filter->cover, &rejected);
	cover_free(&rejected);
	return filter->fast_match ? 0 : -1;
}

/* libpcap says only "syntax error", so add the word that most likely caused it. */
static int explain_syntax(const char *text, struct error *err)
{
	struct syntax_hint hint = syntax_hint_find((struct token){ text, strlen(text) });

	if (hint.word.length)
		error_set(err, 0, NULL, "can't parse filter expression: syntax error at '%.*s'%s",
			  TOKEN_SHOWN(hint.word), hint.guess);
	err->kind = ERROR_FILTER_SYNTAX;
	err->remedy = hint.remedy;
	return -1;
}

static int compile_program(struct filter *filter, struct compiler *compiler, const char *text,
			   unsigned terms, struct error *err)
{
	if (!compiler_run(compiler, &filter->program, text, terms, err))
		return 0;
	if (err->kind == ERROR_FILTER_SYNTAX)
		return explain_syntax(text, err);
	/* `inbound` matches no sent packet. That is an error only if both directions have none. */
	if (err->kind != ERROR_FILTER_REJECTS_ALL || !compiler->options.direction ||
	    (filter->sent && filter->sent->contradicts))
		return -1;
	filter->contradicts = true;
	filter->program = (struct bpf_program){ 1, malloc(sizeof(struct bpf_insn)) };
	if (!filter->program.bf_insns)
		return fail(err, ENOMEM, NULL, "cannot compile the filter");
	*filter->program.bf_insns = (struct bpf_insn)BPF_STMT(BPF_RET | BPF_K, 0);
	return 0;
}

static int compile(struct filter *filter, struct compiler *compiler, const char *text,
		   struct error *err)
{
	const struct bpf_insn *first;
	struct filter_traits traits;

	if (compiler_scan(compiler, text, &traits, err))
		return -1;
	if (traits.tests_tunnels)
		return fail(err, 0, "rcap explain shows what such a filter does",
			    "a filter with `inner` or `tunnel id` has no single BPF program");
	if (compiler_needs_direction(compiler, &traits)) {
		compiler->options.direction = DIRECTION_OUT;
		filter->sent = filter_compile(text, &compiler->options, err);
		if (!filter->sent)
			return -1;
		compiler->options.direction = DIRECTION_IN;
	}
	if (compile_program(filter, compiler, text, traits.terms, err))
		return -1;
	filter->linktype = compiler->options.linktype;
	filter->layout = compiler->layout;
	first = filter->program.bf_insns;
	filter->accepts_all = first->code == (BPF_RET | BPF_K) && first->k;
	filter->skips_tags = compiler_skips_tags(compiler, &traits);
	filter->follows_fragments = compiler_follows_fragments(compiler, &traits);
	filter->warning = pitfalls_warning(pitfalls_find(text));
	filter->code = loops_unroll(&filter->program);
	if (!filter->code || analyse_program(filter))
		return fail(err, ENOMEM, NULL, "cannot compile the filter");
	return 0;
}

struct filter *filter_compile(const char *text, const struct filter_options *options,
			      struct error *err)
{
	struct compiler compiler;
	struct filter *filter;

	if (compiler_open(&compiler, options, err))
		return NULL;
	filter = calloc(1, sizeof(*filter));
	if (!filter) {
		fail(err, ENOMEM, NULL, "cannot compile the filter");
	} else if (compile(filter, &compiler, text, err)) {
		filter_free(filter);
		filter = NULL;
	}
	compiler_close(&compiler);
	return filter;
}

void filter_free(struct filter *filter)
{
	if (!filter)
		return;
	pcap_freecode(&filter->program);
	free(filter->code);
	cover_free(&filter->cover);
	free(filter->fast_match);
	filter_free(filter->sent);
	free(filter);
}

const char *filter_warning(const struct filter *filter)
{
	return filter->warning;
}

/* Runs the program on one packet. */
static bool judge(const struct filter *filter, const struct packet *packet)
{
	uint8_t copy[untagged_bytes(&filter->layout, packet, filter->reach)];
	struct packet seen = *packet;

	if (filter->skips_tags)
		seen = packet_without_tags(&filter->layout, packet, filter->reach, copy);
	return bpf_filter(filter->code, seen.data, seen.wirelen, seen.caplen);
}

/* Which of `packets` match: the fast match first, and then the program on its undecided ones. */
static uint64_t select_among(const struct filter *filter, const struct batch *batch,
			     struct columns *columns, uint64_t packets)
{
	struct fast_verdicts fast;

	if (filter->accepts_all || !packets)
		return packets;
	if (filter->contradicts)
		return 0;
	if (!columns->gathered)
		columns_gather(isa_best(), columns, batch, &filter->layout);
	fast = fast_match_run(filter->fast_match, columns);
	for (fast.undecided &= packets; fast.undecided; fast.undecided &= fast.undecided - 1) {
		int i = __builtin_ctzll(fast.undecided);

		fast.accepted |= (uint64_t)judge(filter, &batch->packets[i]) << i;
	}
	return fast.accepted & packets;
}

uint64_t filter_select(const struct filter *filter, const struct batch *batch,
		       struct columns *columns)
{
	uint64_t all = batch_mask(batch->count), sent;

	if (LIKELY(!filter->sent))
		return select_among(filter, batch, columns, all);
	sent = batch_going(batch, DIRECTION_OUT);
	return select_among(filter, batch, columns, all & ~sent) |
	       select_among(filter->sent, batch, columns, sent);
}

bool filter_follows_fragments(const struct filter *filter)
{
	return filter->follows_fragments;
}

const struct filter *filter_for_sent(const struct filter *filter)
{
	return filter->sent;
}

uint32_t filter_reach(const struct filter *filter)
{
	uint32_t reach = filter->reach;

	if (!filter->accepts_all && filter->skips_tags)
		reach = reach_with_tags(&filter->layout, reach);
	if (!filter->accepts_all && filter->follows_fragments)
		reach = reach_with_fragment_header(reach);
	if (filter->sent && filter_reach(filter->sent) > reach)
		return filter_reach(filter->sent);
	return reach;
}

uint32_t filter_linktype(const struct filter *filter)
{
	return filter->linktype;
}

const struct cover *filter_cover(const struct filter *filter)
{
	return &filter->cover;
}

bool filter_skips_tags(const struct filter *filter)
{
	return filter->skips_tags;
}

const struct bpf_program *filter_program(const struct filter *filter)
{
	return &filter->program;
}

bool filter_text_tests_tunnels(const char *text)
{
	return traits_of(text, 0).tests_tunnels;
}

bool filter_text_is_empty(const char *text)
{
	return !text[strspn(text, " \t\r\n")];
}
