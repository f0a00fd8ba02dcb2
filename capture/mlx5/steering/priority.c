#include "capture/mlx5/steering/priority.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/*
 * The claim is a Unix socket's abstract name, which only one socket can hold, and which needs no
 * file and no privilege (unix(7)). Nothing listens, so nothing can connect.
 */
static int bind_name(int fd, const char *device, unsigned priority)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char *name = address.sun_path + 1;

	snprintf(name, sizeof(address.sun_path) - 1, "rcap/%s/priority/%u", device, priority);
	return bind(fd, (const struct sockaddr *)&address,
		    (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name)));
}

int priority_claim(const char *device, uint16_t *priority, struct error *err)
{
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int code = fd < 0 ? errno : EADDRINUSE;

	/* The earlier the table, the fewer trapping rules of other programs come before it. */
	for (unsigned next = 0; next < FLOW_PRIORITIES && code == EADDRINUSE; next++) {
		if (bind_name(fd, device, next) == 0) {
			*priority = (uint16_t)next;
			return fd;
		}
		code = errno;
	}
	if (fd >= 0)
		close(fd);
	if (code == EADDRINUSE)
		return fail(err, 0, "stop another capture, or use --backend kernel",
			    "other captures hold all %d flow priorities of %s", FLOW_PRIORITIES,
			    device);
	return fail(err, code, "allow Unix sockets, or use --backend kernel",
		    "cannot claim a flow priority on %s", device);
}
