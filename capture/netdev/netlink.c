#include "capture/netdev/netlink.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/bytes.h"

enum { REPLY_BYTES = 32 * 1024 };

static int read_answer(int fd, int (*take)(void *, const struct nlmsghdr *), void *context)
{
	_Alignas(struct nlmsghdr) char reply[REPLY_BYTES];

	for (;;) {
		ssize_t left = TEMP_FAILURE_RETRY(recv(fd, reply, sizeof(reply), 0));

		if (left <= 0)
			return left ? -errno : -EIO;
		for (const struct nlmsghdr *at = (void *)reply; NLMSG_OK(at, (unsigned)left);
		     at = NLMSG_NEXT(at, left)) {
			int result;

			if (at->nlmsg_type == NLMSG_DONE || at->nlmsg_type == NLMSG_ERROR)
				return (int)load32(NLMSG_DATA(at));
			result = take(context, at);
			if (result)
				return result;
		}
	}
}

int netlink_ask(uint16_t type, uint16_t flags, const void *body, size_t bytes,
		int (*take)(void *context, const struct nlmsghdr *message), void *context)
{
	/* So that every answer has an end: a dump's own, or else the acknowledgement. */
	struct nlmsghdr head = { .nlmsg_len = (uint32_t)NLMSG_LENGTH(bytes),
				 .nlmsg_type = type,
				 .nlmsg_flags = NLM_F_REQUEST | (flags ?: NLM_F_ACK) };
	struct iovec parts[] = { { &head, sizeof(head) }, { (void *)body, bytes } };
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), result;

	if (fd < 0)
		return -errno;
	result = writev(fd, parts, 2) < 0 ? -errno : read_answer(fd, take, context);
	close(fd);
	return result;
}
