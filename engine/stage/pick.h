/*
 * The stage of `--flow`, for a replay. It forwards the packets of the flows with those Community
 * IDs, as they are and in their order: with all fragments of their datagrams, and with any tunnels
 * around them.
 */
#ifndef RCAP_ENGINE_STAGE_PICK_H
#define RCAP_ENGINE_STAGE_PICK_H

#include "engine/stage/stage.h"

extern const struct stage_kind stage_pick;

#endif
