#include "capture/backend.h"

#include <strings.h>

#include "capture/mlx5/mlx5.h"
#include "capture/stamps/stamped.h"

const struct backend_type backend_types[] = {
	[BACKEND_AUTO] = { .name = "auto" },
	[BACKEND_MLX5] = { .name = "mlx5",
			   .probe = mlx5_source_expected,
			   .open = mlx5_source_open,
			   .has_flow_rules = true,
			   .locks_memory = true },
	[BACKEND_KERNEL] = { .name = "kernel", .open = stamped_source_open },
};

int backend_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(backend_types); i++)
		if (!strcasecmp(backend_types[i].name, name))
			return (int)i;
	return -1;
}

const struct backend_type *backend_probe(const struct interface *interface)
{
	for (size_t i = 0; i < ARRAY_SIZE(backend_types); i++)
		if (backend_types[i].probe && backend_types[i].probe(interface))
			return &backend_types[i];
	return &backend_types[BACKEND_KERNEL];
}
