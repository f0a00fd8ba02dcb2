#include "tests/fuzz/support/judge.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "steer/filter/loops.h"
#include "steer/filter/rdma_words.h"
#include "steer/filter/scratch.h"
#include "steer/filter/traits.h"
#include "tests/unit/support/delivery.h"
#include "tests/unit/support/trial.h"

enum { QUICK_TERMS_MAX = 40, IPV4_HEADER_BYTES = 20 };

/* With rcap's own words written out; NULL if they are wrong. To free(). */
static char *in_libpcap_words(const char *text, uint32_t linktype)
{
	struct layout layout = layout_of(linktype);
	struct error err;
	char *expanded;

	if (rdma_words_expand(text, &layout, &expanded, &err))
		return NULL;
	return expanded ?: strdup(text);
}

bool filter_is_slow(const char *text)
{
	char *plain = in_libpcap_words(text, LINK_ETHERNET);
	bool slow = traits_of(plain ?: text, 0).terms > QUICK_TERMS_MAX;

	free(plain);
	return slow;
}

bool judge_compile(struct bpf_program *program, const char *text, uint32_t linktype, bool optimize)
{
	pcap_t *pcap = pcap_open_dead(linktype == LINK_RAW ? DLT_RAW : (int)linktype, SNAPLEN_MAX);
	char *plain = in_libpcap_words(text, linktype);
	struct bpf_program looping;
	bool compiled = plain && !pcap_compile(pcap, &looping, plain, optimize, 0);

	free(plain);
	pcap_close(pcap);
	if (!compiled)
		return false;
	for (struct bpf_insn *at = looping.bf_insns; at < looping.bf_insns + looping.bf_len; at++)
		if (at->code == (BPF_RET | BPF_K))
			at->k = at->k ? VERDICT_ACCEPTED : VERDICT_REJECTED;
	require(!scratch_clear_unset(&looping));
	/* As it stands, `protochain` may never end. */
	*program = (struct bpf_program){ loops_unrolled_length(&looping), loops_unroll(&looping) };
	require(program->bf_insns);
	pcap_freecode(&looping);
	return true;
}

enum verdict judge_run(const struct bpf_program *program, bool skips_tags,
		       const struct frame *frame)
{
	struct frame seen = *frame;

	if (skips_tags)
		frame_strip_tags(&seen);
	return bpf_filter(program->bf_insns, seen.data, seen.wirelen, seen.caplen);
}

struct frame take_frame(struct bytes *input, struct random *random, uint32_t linktype)
{
	struct frame frame = { .linktype = linktype };
	struct bytes piece = take_piece(input);

	if (piece.count <= layout_of(linktype).header_bytes)
		return frame_random_live(random, linktype);
	frame.caplen = frame.wirelen = MIN(piece.count, FRAME_BYTES_MAX);
	memcpy(frame.data, piece.data, MIN(piece.count, sizeof(frame.data)));
	return frame;
}

static void plant(struct frame *frame, const struct bpf_insn *load, uint32_t tag_bytes,
		  uint32_t value)
{
	unsigned bytes = BPF_SIZE(load->code) == BPF_W ? 4 : BPF_SIZE(load->code) == BPF_H ? 2 : 1;
	uint64_t at = (uint64_t)load->k + (BPF_MODE(load->code) == BPF_IND ? IPV4_HEADER_BYTES : 0);

	if (at >= layout_of(frame->linktype).type_offset)
		at += tag_bytes;
	for (; at + bytes <= FRAME_BYTES_MAX && bytes; value >>= 8)
		frame->data[at + --bytes] = (uint8_t)value;
}

void frame_aim(struct frame *frame, const struct bpf_program *program, bool skips_tags,
	       struct random *random)
{
	static const int misses[] = { 0, 0, 0, 0, 1, -1 };
	const struct bpf_insn *load = NULL;
	struct frame bare = *frame;

	if (skips_tags)
		frame_strip_tags(&bare);
	frame->ordinary = false;
	for (unsigned pc = 0; pc < MIN(program->bf_len, BPF_MAXINSNS / 8); pc++) {
		const struct bpf_insn *insn = &program->bf_insns[pc];

		if (BPF_CLASS(insn->code) == BPF_LD &&
		    (BPF_MODE(insn->code) == BPF_ABS || BPF_MODE(insn->code) == BPF_IND))
			load = insn;
		else if (load && BPF_CLASS(insn->code) == BPF_JMP && random_one_in(random, 3))
			plant(frame, load, frame->caplen - bare.caplen,
			      insn->k + RANDOM_PICK(random, misses));
	}
}

struct random random_of_input(struct bytes input)
{
	return (struct random){ crc32(0, input.data, input.count) };
}

void frame_show(const struct frame *frame)
{
	fprintf(stderr, "link type %u, %u of %u bytes:", frame->linktype, frame->caplen,
		frame->wirelen);
	for (size_t i = 0; i < frame->caplen; i++)
		fprintf(stderr, " %02x", frame->data[i]);
	fputc('\n', stderr);
}
