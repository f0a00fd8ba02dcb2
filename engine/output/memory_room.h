/*
 * How much memory there is for trigger outputs. They take all of theirs at once, and the kernel
 * answers too much with a kill, not an error. Any thread may call.
 */
#ifndef RCAP_ENGINE_OUTPUT_MEMORY_ROOM_H
#define RCAP_ENGINE_OUTPUT_MEMORY_ROOM_H

#include <stdint.h>

#include "base/error.h"

uint64_t memory_installed_bytes(void);
/* Fails unless the host and the process's control group can spare this much now. */
int memory_check_room(const char *output, uint64_t bytes, struct error *err);

#endif
