/*
 * Derives a cover from libpcap's compiled program. Working from the program, and not from the text,
 * means that rcap has no second parser that could disagree with libpcap.
 *
 * It runs while filters are compiled and keeps no state, so any thread may call.
 */
#ifndef RCAP_STEER_ANALYSIS_DERIVE_H
#define RCAP_STEER_ANALYSIS_DERIVE_H

#include "base/net/layout.h"
#include "steer/analysis/cover.h"

struct bpf_program;

struct derive_options {
	struct layout layout;
	bool skips_tags; /* the program is run on frames with their tags taken out */
	/* Cover the plain packets that it rejects instead. An exact cube then holds only those. */
	bool rejected;
	/* In FAMILY_OTHER, the IP addresses are ARP's, and a plain packet has ARP_BYTES. */
	bool arp_addresses;
	size_t cubes_max; /* for each family and depth of tags; at least 2 */
	/* If not NULL, gains the shape_bit() of each shape whose plain packets may be too short. */
	uint32_t *aborting_shapes;
};

/* A shape is a number of tags and a family: see steer/analysis/shape.h. */
static inline uint32_t shape_bit(unsigned tags, enum family family)
{
	return UINT32_C(1) << (tags * FAMILY_COUNT + family);
}

/*
 * Fills an empty cover, which the caller frees even on failure. Time and memory are bounded for any
 * program: past the bounds the cover gets wider. Both functions return 0 or -ENOMEM.
 */
int derive_cover(struct cover *cover, const struct bpf_program *program,
		 const struct derive_options *options);

/* How many bytes of a packet the program can read; at most SNAPLEN_MAX. */
int derive_reach(uint32_t *reach, const struct bpf_program *program);

#endif
