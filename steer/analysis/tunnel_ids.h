/*
 * Sets of tunnel IDs. They are held as covers, with the ID in the place of an IPv4 source address,
 * so that they are united, widened and looked up by the code that does so for addresses. There is
 * no state, so any thread may call.
 */
#ifndef RCAP_STEER_ANALYSIS_TUNNEL_IDS_H
#define RCAP_STEER_ANALYSIS_TUNNEL_IDS_H

#include "base/error.h"
#include "steer/analysis/cover.h"

struct id_range {
	uint32_t low, high; /* both included */
};

/* Adds the exact cubes of `N` or `N-M`, which is all of the text. */
int tunnel_ids_add(struct cover *ids, const char *text, struct error *err);

/* A range that holds all the IDs of one such cube. */
struct id_range tunnel_ids_of(const struct cube *cube);

#endif
