/*
 * The back ends: the ways in which an interface can be captured. Each is one row of a table, which
 * gives the engine all that it needs to choose, name and open it. The table is constant, so any
 * thread may read it.
 *
 * To add one, implement struct source_ops and struct queue_ops in a file of its own, and give it a
 * row in backend.c. The rules file's parser lies below this layer, and lists the names again in
 * steer/rules/interface.c.
 */
#ifndef RCAP_CAPTURE_BACKEND_H
#define RCAP_CAPTURE_BACKEND_H

#include "capture/source.h"

/* A row's number. Only those that other code singles out need a name here. */
enum backend { BACKEND_AUTO, BACKEND_MLX5, BACKEND_KERNEL };

struct backend_type {
	const char *name; /* for --backend, `backend` and the statistics */
	/* Whether `auto` should try it on this interface. Needs no privilege. NULL: never. */
	bool (*probe)(const struct interface *interface);
	struct source *(*open)(const struct live_config *config, struct error *err);
	bool has_flow_rules; /* and so has taps, can take and drop, and counts its own loss */
	bool locks_memory;
};

/* The row of BACKEND_AUTO has only its name. */
extern const struct backend_type backend_types[];

/* The number of the row with this name in any case, or -1. */
int backend_find(const char *name);

/* What `auto` tries first: the first whose probe accepts the interface, or else the kernel. */
const struct backend_type *backend_probe(const struct interface *interface);

#endif
