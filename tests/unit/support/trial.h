/* One filter, compiled by rcap and, as the judge, straight by libpcap. */
#ifndef RCAP_TESTS_TRIAL_H
#define RCAP_TESTS_TRIAL_H

#include <pcap/pcap.h>

#include "base/net/match.h"
#include "steer/filter/filter.h"
#include "tests/unit/support/frames.h"

struct trial {
	char text[2048];
	struct filter *filter;
	struct bpf_program judge;
	bool names_tags;
	bool strips_tags; /* known from how the text was made, not from reading it */
};

/* Fails the test if the text does not compile. */
struct filter *must_compile(const char *text, uint32_t linktype);

/* Whether rcap's filter selects the frame. */
bool selects(const struct filter *filter, const struct frame *frame);

void trial_start_random(struct trial *trial, struct random *random, uint32_t linktype);
void trial_end(struct trial *trial);

void frame_strip_tags(struct frame *frame);

/* libpcap's verdict, under the VLAN rule. */
bool trial_accepts(const struct trial *trial, const struct frame *frame);

/* Unless `holds`, fails the test and shows the filter and the frame. */
void trial_check(const struct trial *trial, const struct frame *frame, bool holds,
		 const char *claim);

/* "PREFIX0 or PREFIX1 ...", with numbers `step` apart. The caller frees it. */
char *long_filter(const char *prefix, unsigned terms, uint32_t first, uint32_t step);

/* Whether rcap expects an adapter to deliver this Ethernet frame for any of the rules. */
bool match_any_delivers(const struct match *rules, size_t count, const struct packet *packet);

#endif
