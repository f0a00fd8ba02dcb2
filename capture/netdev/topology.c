/* Union-find over the kernel's list of links: each is joined to its master and its lower device. */
#include "capture/netdev/topology.h"

#include <errno.h>
#include <stdlib.h>

#include "base/array.h"
#include "capture/netdev/interface.h"
#include "capture/netdev/netlink.h"

struct topology_node {
	unsigned index;
	unsigned master, lower; /* indexes, or 0; a veth's lower device is its peer */
	size_t group;		/* a node that it is joined to; itself if it stands for the group */
};

struct topology {
	struct topology_node *nodes;
	size_t count, capacity;
};

static int add_node(void *context, const struct netlink_link *link)
{
	struct topology *topology = context;
	/* A VRF is the master of its interfaces, yet passes no frames between them. */
	struct topology_node node = { link->index, link->is_in_vrf ? 0 : link->master, link->lower,
				      topology->count };

	return ARRAY_APPEND(topology->nodes, topology->count, topology->capacity, node) ? 0
											: -ENOMEM;
}

/* The node that stands for the group of an interface, or NULL. */
static struct topology_node *group_of(const struct topology *topology, unsigned index)
{
	for (size_t i = 0; index && i < topology->count; i++) {
		if (topology->nodes[i].index != index)
			continue;
		while (topology->nodes[i].group != i)
			i = topology->nodes[i].group;
		return &topology->nodes[i];
	}
	return NULL;
}

static void join(struct topology *topology, unsigned first, unsigned second)
{
	const struct topology_node *to = group_of(topology, second);
	struct topology_node *from = to ? group_of(topology, first) : NULL;

	if (from)
		from->group = to->group;
}

struct topology *topology_read(struct error *err)
{
	struct topology *topology = calloc(1, sizeof(*topology));
	int result = topology ? netlink_list_links(add_node, topology) : -ENOMEM;

	if (result) {
		fail(err, -result, NULL, "cannot list the interfaces");
		topology_free(topology);
		return NULL;
	}
	for (size_t i = 0; i < topology->count; i++) {
		join(topology, topology->nodes[i].index, topology->nodes[i].master);
		join(topology, topology->nodes[i].index, topology->nodes[i].lower);
	}
	return topology;
}

void topology_free(struct topology *topology)
{
	if (topology)
		free(topology->nodes);
	free(topology);
}

bool topology_joins(const struct topology *topology, const char *first, const char *second)
{
	const struct topology_node *group = group_of(topology, interface_index_of(first));

	return group && group == group_of(topology, interface_index_of(second));
}

static const struct topology_node *node_of(const struct topology *topology, unsigned index)
{
	for (size_t i = 0; i < topology->count; i++)
		if (topology->nodes[i].index == index)
			return &topology->nodes[i];
	return NULL;
}

/* The ends of a veth pair name each other as their lower device. */
static bool lies_under(const struct topology_node *lower, const struct topology_node *upper)
{
	return lower->master == upper->index ||
	       (upper->lower == lower->index && lower->lower != upper->index);
}

unsigned topology_next_lower(const struct topology *topology, unsigned index, size_t *at)
{
	const struct topology_node *upper = node_of(topology, index);

	while (upper && *at < topology->count)
		if (lies_under(&topology->nodes[(*at)++], upper))
			return topology->nodes[*at - 1].index;
	return 0;
}

bool topology_has_upper(const struct topology *topology, unsigned index)
{
	const struct topology_node *lower = node_of(topology, index);

	for (size_t i = 0; lower && i < topology->count; i++)
		if (lies_under(lower, &topology->nodes[i]))
			return true;
	return false;
}
