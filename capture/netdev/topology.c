#include "capture/netdev/topology.h"

#include <errno.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "capture/netdev/interface.h"
#include "capture/netdev/netlink.h"

struct node {
	unsigned index;
	unsigned master, lower; /* indexes, or 0; a veth's lower device is its peer */
	size_t group;		/* a node that it is joined to; itself if it stands for the group */
};

struct topology {
	struct node *nodes;
	size_t count, capacity;
};

/* A VRF is the master of its interfaces, yet passes no frames between them. */
static bool is_in_vrf(const struct rtattr *info)
{
	int left = (int)RTA_PAYLOAD(info);

	for (const struct rtattr *at = RTA_DATA(info); RTA_OK(at, left); at = RTA_NEXT(at, left))
		if (at->rta_type == IFLA_INFO_SLAVE_KIND && !strcmp(RTA_DATA(at), "vrf"))
			return true;
	return false;
}

static struct node parse_node(const struct nlmsghdr *message)
{
	const struct ifinfomsg *link = NLMSG_DATA(message);
	struct node node = { .index = (unsigned)link->ifi_index };
	bool lower_is_elsewhere = false, routed = false;
	int left = (int)IFLA_PAYLOAD(message);

	for (const struct rtattr *at = IFLA_RTA(link); RTA_OK(at, left); at = RTA_NEXT(at, left)) {
		if (at->rta_type == IFLA_MASTER)
			node.master = load32(RTA_DATA(at));
		else if (at->rta_type == IFLA_LINK)
			node.lower = load32(RTA_DATA(at));
		else if (at->rta_type == IFLA_LINK_NETNSID)
			lower_is_elsewhere = true;
		else if (at->rta_type == IFLA_LINKINFO)
			routed = is_in_vrf(at);
	}
	if (lower_is_elsewhere)
		node.lower = 0;
	if (routed)
		node.master = 0;
	return node;
}

static int add_node(void *context, const struct nlmsghdr *message)
{
	struct node node = parse_node(message);
	struct topology *topology = context;

	if (topology->count == topology->capacity) {
		size_t capacity = 2 * topology->capacity + 16;
		struct node *nodes = reallocarray(topology->nodes, capacity, sizeof(*nodes));

		if (!nodes)
			return -ENOMEM;
		topology->nodes = nodes;
		topology->capacity = capacity;
	}
	node.group = topology->count;
	topology->nodes[topology->count++] = node;
	return 0;
}

/* The node that stands for the group of an interface, or NULL. */
static struct node *group_of(const struct topology *topology, unsigned index)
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
	const struct node *to = group_of(topology, second);
	struct node *from = to ? group_of(topology, first) : NULL;

	if (from)
		from->group = to->group;
}

struct topology *topology_read(struct error *err)
{
	struct topology *topology = calloc(1, sizeof(*topology));
	struct ifinfomsg all = { 0 };
	int result = -ENOMEM;

	if (topology)
		result =
			netlink_ask(RTM_GETLINK, NLM_F_DUMP, &all, sizeof(all), add_node, topology);
	if (result || !topology) {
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
	const struct node *group = group_of(topology, interface_index_of(first));

	return group && group == group_of(topology, interface_index_of(second));
}
