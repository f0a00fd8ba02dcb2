/* The stage for `dedup`: of the copies of a packet, on any queues, it passes on only the first. */
#ifndef RCAP_ENGINE_STAGE_DEDUP_H
#define RCAP_ENGINE_STAGE_DEDUP_H

#include "engine/stage/stage.h"

extern const struct stage_kind stage_dedup;

#endif
