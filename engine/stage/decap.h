/* The stage for `decap`: it replaces each tunnel's packet by the one inside it. */
#ifndef RCAP_ENGINE_STAGE_DECAP_H
#define RCAP_ENGINE_STAGE_DECAP_H

#include "engine/stage/stage.h"

extern const struct stage_kind stage_decap;

#endif
