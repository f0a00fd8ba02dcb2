/*
 * One worker's side of a classifier, shared by run.c, match.c and follow.c. All of it is allocated
 * beforehand, so the packet path allocates nothing.
 */
#ifndef RCAP_STEER_CLASSIFY_SCRATCH_H
#define RCAP_STEER_CLASSIFY_SCRATCH_H

#include <string.h>

#include "steer/classify/datagrams.h"
#include "steer/classify/state.h"

/* Has room for every rule. */
struct hit_list {
	struct rule_hit *hits;
	size_t count;
};

struct classifier_scratch {
	struct columns columns;
	struct keys keys;
	struct finds finds;
	size_t summary_words;
	uint64_t unusual;	       /* of the last batch matched: at least its fragments */
	struct hit_list result, spare; /* the second is for a pass whose hits go into the first */
	struct datagrams *datagrams;   /* these two are NULL unless a rule follows fragments */
	uint8_t *stand_ins;
	uint32_t stand_in_head_bytes;
	const struct link_table *recorders; /* or NULL */
	struct tunnel_keys *tunnels;	    /* NULL unless a rule tests tunnels */
	/* While fragments are followed: by row, what stands in for the innermost packet. */
	const struct packet *inner_stand_ins;
	uint64_t inner_stand_in_rows;
};

/* The list must be in the file's order, and stays so. */
static inline void hit_list_add(struct hit_list *list, uint32_t rule, uint64_t packets)
{
	struct rule_hit *hit = list->hits, *end = hit + list->count;

	for (size_t count = list->count; count; count /= 2)
		if (hit[count / 2].rule < rule)
			hit += count-- / 2 + 1;
	if (hit == end || hit->rule != rule) {
		memmove(hit + 1, hit, (size_t)(end - hit) * sizeof(*hit));
		*hit = (struct rule_hit){ rule, 0 };
		list->count++;
	}
	hit->packets |= packets;
}

/*
 * match.c. Judges each chosen packet alone, and lists the hits in the file's order. A packet goes
 * no further than a matching rule that has one of the flags `stopping`.
 */
void classifier_match(const struct classifier *classifier, struct classifier_scratch *scratch,
		      const struct batch *batch, uint64_t packets, unsigned stopping,
		      struct hit_list *list);

/* follow.c. Returns 0 or -ENOMEM. */
int follow_init(struct classifier_scratch *scratch, uint32_t reach);
/* Corrects the result for the fragments among these packets. */
void follow_fragments(const struct classifier *classifier, struct classifier_scratch *scratch,
		      const struct batch *batch, uint64_t packets);

#endif
