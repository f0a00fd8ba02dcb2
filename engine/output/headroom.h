/*
 * Whether the process's limits leave room for what its outputs will take later, as they run.
 * Checking it in advance lets a start or a reload fail, instead of a recording. For the control
 * thread.
 */
#ifndef RCAP_ENGINE_OUTPUT_HEADROOM_H
#define RCAP_ENGINE_OUTPUT_HEADROOM_H

#include <stddef.h>

#include "base/error.h"

/* Fails unless it could still open this many descriptors, and map this many bytes. */
int headroom_check(unsigned descriptors, size_t bytes, struct error *err);

#endif
