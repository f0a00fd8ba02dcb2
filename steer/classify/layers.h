/*
 * A cover for a filter that looks into tunnels. Its plain cover is little more than "any tunnel",
 * which suits an adapter, but would have every such rule tried on every tunnel, and a search read
 * every block. So this one has a cover for each layer, and each match is in at least one of them.
 *
 * Its owner frees it. Functions that return int give 0 or -ENOMEM, and any thread may call them.
 */
#ifndef RCAP_STEER_CLASSIFY_LAYERS_H
#define RCAP_STEER_CLASSIFY_LAYERS_H

#include "steer/analysis/cover.h"

struct expr;

enum layer {
	LAYER_OUTER, /* the packet, as the rules get it */
	LAYER_IDS,   /* one of its tunnel IDs: see steer/analysis/tunnel_ids.h */
	LAYER_INNER, /* its innermost packet */
	LAYER_COUNT
};

/* All zeroes is empty. */
struct layered_cover {
	struct cover of[LAYER_COUNT];
};

/* Fills an empty one. Only a lone test has exact cubes. Call it once all the rules have been
 * translated. */
int layered_cover_of(struct layered_cover *cover, const struct expr *expr);

int layered_cover_union(struct layered_cover *cover, const struct layered_cover *other);
bool layered_cover_is_empty(const struct layered_cover *cover);

/* As cover_has_key(). */
bool layered_cover_has_key(const struct layered_cover *cover);

void layered_cover_free(struct layered_cover *cover);

#endif
