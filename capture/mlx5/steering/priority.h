/*
 * Gives each capture a priority of its own for its copying rules. All processes share a device's
 * flow tables, one for each priority (Linux hw/mlx5/fs.c:get_flow_table), and in a table one rule
 * wins. So two captures at one priority would hide packets from each other. Any thread may call.
 */
#ifndef RCAP_CAPTURE_MLX5_STEERING_PRIORITY_H
#define RCAP_CAPTURE_MLX5_STEERING_PRIORITY_H

#include <stdint.h>

#include "base/error.h"

enum { FLOW_PRIORITIES = 16 };

/*
 * Claims the first priority that no other rcap in this network namespace holds on the device.
 * Returns a descriptor, or -1. The claim ends when that is closed, however the process ends.
 */
int priority_claim(const char *device, uint16_t *priority, struct error *err);

#endif
