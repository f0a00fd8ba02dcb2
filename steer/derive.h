/* Derives a cover from libpcap's compiled program, so no second parser can disagree with it. */
#ifndef RCAP_STEER_DERIVE_H
#define RCAP_STEER_DERIVE_H

#include "steer/cover.h"
#include "steer/layout.h"

struct bpf_program;

struct derive_options {
	struct layout layout;
	bool skips_tags; /* the program is run on frames with their tags taken out */
	/* Cover the plain packets that it rejects instead. An exact cube then holds only those. */
	bool rejected;
	size_t cubes_max; /* for each family and depth of tags; at least 2 */
};

/*
 * Fills an empty cover, which the caller frees even on failure. Time and memory are bounded for any
 * program: past the bounds the cover gets wider. Both functions return 0 or -ENOMEM.
 */
int derive_cover(struct cover *cover, const struct bpf_program *program,
		 const struct derive_options *options);

/* How many bytes of a packet the program can read; at most SNAPLEN_MAX. */
int derive_reach(uint32_t *reach, const struct bpf_program *program);

#endif
