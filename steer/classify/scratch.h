/*
 * One worker's side of a classifier, shared by run.c, match.c and follow.c. All of it is allocated
 * beforehand, so the packet path allocates nothing.
 */
#ifndef RCAP_STEER_CLASSIFY_SCRATCH_H
#define RCAP_STEER_CLASSIFY_SCRATCH_H

#include "steer/classify/datagrams.h"
#include "steer/classify/state.h"

/* Has room for every rule. */
struct hit_list {
	struct rule_hit *hits;
	size_t count;
};

struct classifier_scratch {
	struct keys keys;
	struct finds finds;
	size_t summary_words;
	uint64_t unusual;	       /* of the last batch matched: at least its fragments */
	struct hit_list result, spare; /* the second is for a pass whose hits go into the first */
	struct datagrams *datagrams;   /* these two are NULL unless a rule follows fragments */
	uint8_t *stand_ins;
	uint32_t stand_in_head_bytes;
};

static inline void hit_list_add(struct hit_list *list, uint32_t rule, uint64_t packets)
{
	size_t i = 0;

	while (i < list->count && list->hits[i].rule != rule)
		i++;
	if (i == list->count)
		list->hits[list->count++] = (struct rule_hit){ rule, 0 };
	list->hits[i].packets |= packets;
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
