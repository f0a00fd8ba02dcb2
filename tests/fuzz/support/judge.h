/* libpcap as the judge of any filter text, and frames that put a filter to the test. */
#ifndef RCAP_TESTS_JUDGE_H
#define RCAP_TESTS_JUDGE_H

#include <pcap/pcap.h>

#include "tests/fuzz/support/fuzz.h"
#include "tests/unit/support/frames.h"

enum verdict { VERDICT_CUT_SHORT, VERDICT_REJECTED, VERDICT_ACCEPTED };

/* Whether libpcap's optimizer, which takes cubic time, would hold up the fuzzing. */
bool filter_is_slow(const char *text);

/* False if libpcap refuses the text. Free the program with pcap_freecode(). */
bool judge_compile(struct bpf_program *program, const char *text, uint32_t linktype, bool optimize);
enum verdict judge_run(const struct bpf_program *program, bool skips_tags,
		       const struct frame *frame);

/* The input's next piece, or once it has none a random frame. Whole, as a kernel would hold it. */
struct frame take_frame(struct bytes *input, struct random *random, uint32_t linktype);
/* Writes some of the values that the program compares with, or their neighbours, into the frame. */
void frame_aim(struct frame *frame, const struct bpf_program *program, bool skips_tags,
	       struct random *random);
/* Seeded by the whole input, so that each mutation meets new frames. */
struct random random_of_input(struct bytes input);

void frame_show(const struct frame *frame);
#define require_of(frame, claim) \
	((claim) ? (void)0 : (frame_show(frame), report_finding(__FILE__, __LINE__, #claim)))

#endif
