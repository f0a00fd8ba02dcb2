/* The Community IDs that a command asks for, as `--flow` gives them. Plain data. */
#ifndef RCAP_BASE_FLOW_IDS_H
#define RCAP_BASE_FLOW_IDS_H

#include "base/error.h"
#include "base/flow/community_id.h"

enum { FLOW_IDS_MAX = 64 };

/* Starts as all zeroes. */
struct flow_ids {
	unsigned count;
	char texts[FLOW_IDS_MAX][COMMUNITY_ID_LENGTH + 1];
	/* An ID is a hash, so its addresses and ports are known only once the flow has been met. */
	struct flow_tuple tuples[FLOW_IDS_MAX];
	uint64_t known; /* a bit for each */
};

/* Takes one ID, or several with commas between them. */
int flow_ids_add(struct flow_ids *ids, const char *list, struct error *err);

/* Which of them the flow has, or -1. */
int flow_ids_find(const struct flow_ids *ids, const struct flow_tuple *tuple);
/* Whether it has one. If so, that is known from now on. */
bool flow_ids_meet(struct flow_ids *ids, const struct flow_tuple *tuple);

/* A quick test, which any flow passes that has an ID whose tuple is known. */
bool flow_ids_share_addresses(const struct flow_ids *ids, const struct flow_tuple *tuple);

static inline bool flow_ids_are_known(const struct flow_ids *ids)
{
	return (unsigned)__builtin_popcountll(ids->known) == ids->count;
}

#endif
