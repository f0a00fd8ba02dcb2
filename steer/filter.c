#include "steer/filter.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "steer/derive.h"
#include "steer/loops.h"
#include "steer/program.h"
#include "steer/sieve.h"
#include "steer/slip.h"

/* What is rejected is only of use to the sieve, and only while it is short and exact. */
enum { COVER_CUBES_MAX = 2048, REJECTED_CUBES_MAX = 256 };

struct filter {
	struct bpf_program program;
	struct bpf_insn *code; /* the program as it is run */
	uint32_t linktype;
	struct layout layout;
	struct cover cover;
	struct sieve *sieve;
	uint32_t reach; /* of the program, so without skipped tags */
	bool accepts_all, skips_tags;
	const char *warning;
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
		filter->sieve = sieve_new(filter->layout, &filter->cover, &rejected);
	cover_free(&rejected);
	return filter->sieve ? 0 : -1;
}

static int explain_syntax(const char *text, struct error *err)
{
	struct slip slip = slip_find((struct token){ text, strlen(text) });

	err->remedy = slip.remedy;
	if (!slip.word.length)
		return -1;
	return fail(err, 0, slip.remedy, "can't parse filter expression: syntax error at '%.*s'%s",
		    (int)MIN(slip.word.length, 200), slip.word.text, slip.guess);
}

static int compile(struct filter *filter, struct compiler *compiler, const char *text,
		   struct error *err)
{
	const struct bpf_insn *first;
	enum compile_result result;
	struct wording wording;

	if (compiler_scan(compiler, text, &wording, err))
		return -1;
	result = compiler_run(compiler, &filter->program, text, wording.terms, err);
	if (result != COMPILED)
		return result == COMPILE_BAD_SYNTAX ? explain_syntax(text, err) : -1;
	filter->linktype = compiler->options.linktype;
	filter->layout = compiler->layout;
	first = filter->program.bf_insns;
	filter->accepts_all = first->code == (BPF_RET | BPF_K) && first->k;
	filter->skips_tags = compiler_skips_tags(compiler, &wording);
	filter->warning = wording_warning(&wording);
	filter->code = loops_unroll(&filter->program);
	if (!filter->code || analyse_program(filter))
		return fail(err, ENOMEM, NULL, "cannot compile the filter");
	return 0;
}

static int filter_init(struct filter *filter, const char *text,
		       const struct filter_options *options, struct error *err)
{
	struct compiler compiler;
	int result;

	if (compiler_open(&compiler, options, err))
		return -1;
	result = compile(filter, &compiler, text, err);
	compiler_close(&compiler);
	return result;
}

struct filter *filter_compile(const char *text, const struct filter_options *options,
			      struct error *err)
{
	struct filter *filter = calloc(1, sizeof(*filter));

	if (!filter) {
		fail(err, errno, NULL, "cannot compile the filter");
		return NULL;
	}
	if (filter_init(filter, text, options, err)) {
		filter_free(filter);
		return NULL;
	}
	return filter;
}

void filter_free(struct filter *filter)
{
	if (!filter)
		return;
	pcap_freecode(&filter->program);
	free(filter->code);
	cover_free(&filter->cover);
	free(filter->sieve);
	free(filter);
}

const char *filter_warning(const struct filter *filter)
{
	return filter->warning;
}

static bool judge(const struct filter *filter, const struct packet *packet)
{
	uint8_t copy[untagged_bytes(&filter->layout, packet, filter->reach)];
	struct packet seen = *packet;

	if (filter->skips_tags)
		seen = packet_without_tags(&filter->layout, packet, filter->reach, copy);
	return bpf_filter(filter->code, seen.data, seen.wirelen, seen.caplen);
}

uint64_t filter_select(const struct filter *filter, const struct batch *batch)
{
	struct sieved sieved;

	if (filter->accepts_all)
		return batch_mask(batch->count);
	sieved = sieve_run(filter->sieve, batch);
	for (; sieved.undecided; sieved.undecided &= sieved.undecided - 1) {
		int i = __builtin_ctzll(sieved.undecided);

		sieved.accepted |= (uint64_t)judge(filter, &batch->packets[i]) << i;
	}
	return sieved.accepted;
}

uint32_t filter_reach(const struct filter *filter)
{
	if (filter->accepts_all || !filter->skips_tags)
		return filter->reach;
	return reach_with_tags(&filter->layout, filter->reach);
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
