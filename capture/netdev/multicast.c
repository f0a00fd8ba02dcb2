#include "capture/netdev/multicast.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"

static void set_address(struct sockaddr_storage *to, int family, const uint8_t *address)
{
	to->ss_family = (sa_family_t)family;
	if (family == AF_INET)
		memcpy(&((struct sockaddr_in *)to)->sin_addr, address, sizeof(struct in_addr));
	else
		memcpy(&((struct sockaddr_in6 *)to)->sin6_addr, address, sizeof(struct in6_addr));
}

static int join(int fd, unsigned interface_index, int family, const uint8_t *group,
		const uint8_t *source)
{
	struct group_source_req from_source = { .gsr_interface = interface_index };
	struct group_req from_any = { .gr_interface = interface_index };
	int level = family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;

	if (!source) {
		set_address(&from_any.gr_group, family, group);
		return setsockopt(fd, level, MCAST_JOIN_GROUP, &from_any, sizeof(from_any));
	}
	set_address(&from_source.gsr_group, family, group);
	set_address(&from_source.gsr_source, family, source);
	return setsockopt(fd, level, MCAST_JOIN_SOURCE_GROUP, &from_source, sizeof(from_source));
}

/* It is never bound, so the host delivers nothing to it. */
static int add_socket(struct memberships *memberships, int family)
{
	int fd = -1;

	if (ARRAY_RESERVE(memberships->sockets, memberships->capacity,
			  memberships->socket_count + 1))
		fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd >= 0)
		memberships->sockets[memberships->socket_count++] =
			(struct membership_socket){ fd, family };
	return fd;
}

int memberships_join(struct memberships *memberships, unsigned interface_index, int family,
		     const uint8_t *group, const uint8_t *source, struct error *err)
{
	char text[INET6_ADDRSTRLEN];
	int fd = -1, code;

	for (size_t i = memberships->socket_count; i-- > memberships->first_open && fd < 0;)
		if (memberships->sockets[i].family == family)
			fd = memberships->sockets[i].fd;
	/*
	 * Try the newest socket, and then a new one. A socket holds only some twenty groups
	 * (net.ipv4.igmp_max_memberships), and each either from any source or from chosen ones.
	 */
	if (fd >= 0 && !join(fd, interface_index, family, group, source))
		return 0;
	fd = add_socket(memberships, family);
	if (fd >= 0 && !join(fd, interface_index, family, group, source))
		return 0;
	code = errno;
	return fail(err, code, NULL, "cannot join %s",
		    inet_ntop(family, group, text, sizeof(text)));
}

void memberships_seal(struct memberships *memberships)
{
	memberships->first_open = memberships->socket_count;
}

void memberships_clear(struct memberships *memberships)
{
	for (size_t i = 0; i < memberships->socket_count; i++)
		close(memberships->sockets[i].fd);
	free(memberships->sockets);
	*memberships = (struct memberships){ 0 };
}
