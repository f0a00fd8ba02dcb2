#include "capture/topology.h"

#include <errno.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"

enum { REPLY_BYTES = 32 * 1024 };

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

static int add_node(struct topology *topology, struct node node)
{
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

/* Returns 0 or -errno. */
static int read_nodes(struct topology *topology, int fd)
{
	struct {
		struct nlmsghdr head;
		struct ifinfomsg link;
	} request = { .head = { .nlmsg_len = sizeof(request),
				.nlmsg_type = RTM_GETLINK,
				.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP } };
	_Alignas(struct nlmsghdr) char reply[REPLY_BYTES];

	if (send(fd, &request, sizeof(request), 0) < 0)
		return -errno;
	for (;;) {
		ssize_t left = TEMP_FAILURE_RETRY(recv(fd, reply, sizeof(reply), 0));

		if (left <= 0)
			return left ? -errno : -EIO;
		for (const struct nlmsghdr *at = (void *)reply; NLMSG_OK(at, (unsigned)left);
		     at = NLMSG_NEXT(at, left)) {
			if (at->nlmsg_type == NLMSG_DONE || at->nlmsg_type == NLMSG_ERROR)
				return (int)load32(NLMSG_DATA(at));
			if (add_node(topology, parse_node(at)))
				return -ENOMEM;
		}
	}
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
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	int result = fd < 0 ? -errno : 0;

	if (fd >= 0) {
		result = topology ? read_nodes(topology, fd) : -ENOMEM;
		close(fd);
	}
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
	const struct node *group = group_of(topology, if_nametoindex(first));

	return group && group == group_of(topology, if_nametoindex(second));
}
