/*
 * Which interfaces of this network namespace can pass frames to each other, so that a feed is not
 * sent back into a capture. It is a snapshot that never changes. Needs no privilege.
 */
#ifndef RCAP_CAPTURE_NETDEV_TOPOLOGY_H
#define RCAP_CAPTURE_NETDEV_TOPOLOGY_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

struct topology;

struct topology *topology_read(struct error *err);
void topology_free(struct topology *topology);

/* Whether two interfaces are one, or a chain of veth pairs, bridges, bonds and stacked devices
 * such as VLANs joins them. False if either does not exist. */
bool topology_joins(const struct topology *topology, const char *first, const char *second);

/* The devices right under one: its members, or its parent. *at starts as 0; 0 is past the last. */
unsigned topology_next_lower(const struct topology *topology, unsigned index, size_t *at);
bool topology_has_upper(const struct topology *topology, unsigned index);

#endif
