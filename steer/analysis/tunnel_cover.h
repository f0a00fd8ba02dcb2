/* The cover of tunnels' outer packets. There is no state, so any thread may call. */
#ifndef RCAP_STEER_ANALYSIS_TUNNEL_COVER_H
#define RCAP_STEER_ANALYSIS_TUNNEL_COVER_H

#include "base/net/tunnel_set.h"
#include "steer/analysis/cover.h"

/*
 * Adds inexact cubes that hold every packet in which tunnel_find() can find one of the set, first
 * fragments among them. fragment_cover_add() gives the later ones. Returns 0 or -ENOMEM.
 */
int tunnel_cover_add(struct cover *cover, const struct tunnel_set *set);

#endif
