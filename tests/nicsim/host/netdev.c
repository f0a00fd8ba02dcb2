#include "tests/nicsim/host/netdev.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "tests/nicsim/host/offload.h"
#include "tests/nicsim/support.h"

/* The queue is long, so that a burst from the host outlasts the model's wait for a CPU. */
enum { BATCH = 64, BUFFER_BYTES = 66 << 10, QUEUE_FRAMES = 1 << 18 };

/* TUNSETCARRIER, of Linux 5.0. */
#define SET_CARRIER _IOW('T', 226, int)

void netdev_init(struct netdev *netdev)
{
	struct sockaddr_nl links = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };

	netdev->fd = netdev->flags_fd = -1;
	netdev->changes_fd = (int)must(
		socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE),
		"cannot open a netlink socket");
	must(bind(netdev->changes_fd, (struct sockaddr *)&links, sizeof(links)), "cannot bind");
}

static int tap_open(const char *name)
{
	struct ifreq request = { .ifr_flags = (short)(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR |
						      IFF_TUN_EXCL) };
	int fd = (int)must(open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC),
			   "cannot open /dev/net/tun");

	snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
	must(ioctl(fd, TUNSETIFF, &request), "cannot make the interface %s", name);
	return fd;
}

void netdev_create(struct netdev *netdev, const char *name, bool tso)
{
	struct ifreq request = { .ifr_qlen = QUEUE_FRAMES };
	char path[64];

	netdev->fd = tap_open(name);
	if (tso)
		must(ioctl(netdev->fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6),
		     "cannot turn on the offloads of %s", name);
	snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
	ioctl(netdev->changes_fd, SIOCSIFTXQLEN, &request); /* refused in a user namespace */
	/* SIOCGIFFLAGS would hide the promiscuous mode that a packet socket asks for. */
	snprintf(path, sizeof(path), "/sys/class/net/%s/flags", name);
	netdev->flags_fd = (int)must(open(path, O_RDONLY | O_CLOEXEC), "cannot open %s", path);
}

void netdev_destroy(struct netdev *netdev)
{
	if (netdev->fd >= 0) {
		close(netdev->fd);
		close(netdev->flags_fd);
	}
	netdev->fd = netdev->flags_fd = -1;
	netdev->is_up = false;
}

void netdev_create_idle(const char *name)
{
	ioctl(tap_open(name), SET_CARRIER, &(int){ 0 });
}

void netdev_set_carrier(const struct netdev *netdev, bool has_carrier)
{
	ioctl(netdev->fd, SET_CARRIER, &(int){ has_carrier });
}

void netdev_refresh(struct netdev *netdev)
{
	struct ifreq request = { 0 };
	unsigned long flags = 0;
	char text[32] = "";

	while (recv(netdev->changes_fd, NULL, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS)
		;
	if (pread(netdev->flags_fd, text, sizeof(text) - 1, 0) > 0)
		flags = strtoul(text, NULL, 16);
	netdev->is_up = flags & IFF_UP;
	netdev->is_promiscuous = flags & IFF_PROMISC;
	if (ioctl(netdev->fd, TUNGETIFF, &request)) { /* deleted */
		netdev_destroy(netdev);
		return;
	}
	if (!ioctl(netdev->changes_fd, SIOCGIFMTU, &request))
		netdev->mtu = request.ifr_mtu;
	if (!ioctl(netdev->changes_fd, SIOCGIFHWADDR, &request))
		memcpy(netdev->mac, request.ifr_hwaddr.sa_data, ETH_ALEN);
}

void netdev_collect(struct netdev *netdev, struct frames *out)
{
	uint8_t buffer[BUFFER_BYTES];
	struct unfinished packet = { .data = buffer };
	struct iovec parts[] = { { &packet.work, sizeof(packet.work) }, { buffer, BUFFER_BYTES } };

	for (int i = 0; i < BATCH; i++) {
		ssize_t length = readv(netdev->fd, parts, COUNT_OF(parts));

		if (length < 0)
			return;
		packet.length = length - sizeof(packet.work);
		netdev->lost += !offload_finish(&packet, out);
	}
}

void netdev_queue(struct netdev *netdev, const struct frame *frame)
{
	const size_t header_bytes = sizeof(struct virtio_net_hdr);
	uint8_t *copy = frames_add(&netdev->queued, header_bytes + frame->length);

	memset(copy, 0, header_bytes);
	memcpy(copy + header_bytes, frame->data, frame->length);
}

void netdev_deliver(struct netdev *netdev)
{
	const struct frame *frame;

	/* EIO means that the interface has just gone down. */
	for (; (frame = frames_first(&netdev->queued)); frames_remove_first(&netdev->queued))
		if (write(netdev->fd, frame->data, frame->length) < 0 && errno != EIO)
			netdev->lost++;
}
