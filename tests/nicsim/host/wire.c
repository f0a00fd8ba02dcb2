#include "tests/nicsim/host/wire.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/nicsim/host/offload.h"
#include "tests/nicsim/support.h"

enum { BATCH = 256, BUFFER_BYTES = 66 << 10, WIRE_MTU = 9216, OPTION_IGNORE_OUTGOING = 23 };

/* The kernel doubles this. Frames wait here while they are held, or while the model is behind. */
enum { SOCKET_BYTES = 1000 << 20 };

/* Set to 1, these keep the host from taking broadcasts on the wire, or from speaking on it. */
static const struct {
	const char *family, *name;
} sysctls[WIRE_SYSCTLS] = { { "ipv4", "rp_filter" }, { "ipv6", "disable_ipv6" } };

static int option_set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value));
}

static int socket_open(void)
{
	int fd = (int)must(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
			   "cannot open a packet socket (run as root)");

	if (option_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BYTES))
		option_set(fd, SOL_SOCKET, SO_RCVBUF, SOCKET_BYTES);
	if (option_set(fd, SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BYTES))
		option_set(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BYTES);
	return fd;
}

void wire_open(struct wire *wire, const char *name)
{
	static const int options[] = { PACKET_VNET_HDR, PACKET_AUXDATA, OPTION_IGNORE_OUTGOING };
	int index = (int)if_nametoindex(name);
	struct sockaddr_ll address = { .sll_family = AF_PACKET, .sll_ifindex = index };
	struct packet_mreq promiscuous = { .mr_ifindex = index, .mr_type = PACKET_MR_PROMISC };

	must(index ? 0 : -1, "cannot use %s as the wire", name);
	snprintf(wire->old_flags.ifr_name, IFNAMSIZ, "%s", name);
	wire->old_mtu = wire->old_flags;
	wire->buffers = allocate((size_t)BATCH * BUFFER_BYTES);
	wire->send_fd = socket_open();
	must(bind(wire->send_fd, (struct sockaddr *)&address, sizeof(address)), "cannot bind");
	wire->receive_fd = socket_open();
	for (size_t i = 0; i < COUNT_OF(options); i++)
		must(option_set(wire->receive_fd, SOL_PACKET, options[i], 1),
		     "cannot set packet socket option %d", options[i]);
	must(setsockopt(wire->receive_fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &promiscuous,
			sizeof(promiscuous)),
	     "cannot make %s promiscuous", name);
	address.sll_protocol = htons(ETH_P_ALL);
	must(bind(wire->receive_fd, (struct sockaddr *)&address, sizeof(address)), "cannot bind");
}

/* Returns the old digit, or 0 where the setting is missing or read-only. */
static char sysctl_swap(const struct wire *wire, int which, char digit)
{
	char path[128], old = 0;
	int fd;

	snprintf(path, sizeof(path), "/proc/sys/net/%s/conf/%s/%s", sysctls[which].family,
		 wire->old_flags.ifr_name, sysctls[which].name);
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return 0;
	if (pread(fd, &old, 1, 0) != 1 || pwrite(fd, &digit, 1, 0) != 1)
		old = 0;
	close(fd);
	return old;
}

void wire_claim(struct wire *wire)
{
	const char *name = wire->old_flags.ifr_name;
	struct ifreq request;
	int stale;

	for (int i = 0; i < WIRE_SYSCTLS; i++)
		wire->old_sysctls[i] = sysctl_swap(wire, i, '1');
	must(ioctl(wire->send_fd, SIOCGIFMTU, &wire->old_mtu), "cannot read the MTU of %s", name);
	request = wire->old_mtu;
	request.ifr_mtu = WIRE_MTU;
	if (wire->old_mtu.ifr_mtu <
	    WIRE_MTU) /* an interface that refuses carries no jumbo frames */
		ioctl(wire->send_fd, SIOCSIFMTU, &request);
	must(ioctl(wire->send_fd, SIOCGIFFLAGS, &wire->old_flags), "cannot read %s's flags", name);
	request = wire->old_flags;
	request.ifr_flags |= IFF_NOARP | IFF_UP;
	must(ioctl(wire->send_fd, SIOCSIFFLAGS, &request), "cannot turn ARP off on %s", name);
	/* Binding to an interface that was down left an error, which would cost the first frame. */
	getsockopt(wire->send_fd, SOL_SOCKET, SO_ERROR, &stale, &(socklen_t){ sizeof(stale) });
}

void wire_restore(struct wire *wire)
{
	ioctl(wire->send_fd, SIOCSIFFLAGS, &wire->old_flags);
	ioctl(wire->send_fd, SIOCSIFMTU, &wire->old_mtu);
	for (int i = 0; i < WIRE_SYSCTLS; i++)
		if (wire->old_sysctls[i])
			sysctl_swap(wire, i, wire->old_sysctls[i]);
}

/* The kernel hands the outer tag over beside the frame. */
static void tag_read(struct unfinished *packet, struct msghdr *message)
{
	const struct cmsghdr *control = CMSG_FIRSTHDR(message);
	struct tpacket_auxdata aux;

	if (!control)
		return;
	memcpy(&aux, CMSG_DATA(control), sizeof(aux));
	if (aux.tp_status & TP_STATUS_VLAN_VALID) {
		packet->tag_type = aux.tp_vlan_tpid;
		packet->tag = aux.tp_vlan_tci;
	}
}

void wire_receive(struct wire *wire, struct frames *out)
{
	_Alignas(struct cmsghdr) char controls[BATCH][CMSG_SPACE(sizeof(struct tpacket_auxdata))];
	struct unfinished packets[BATCH];
	struct mmsghdr messages[BATCH];
	struct iovec parts[BATCH][2];
	int count;

	for (size_t i = 0; i < BATCH; i++) {
		packets[i] = (struct unfinished){ .data = wire->buffers + i * BUFFER_BYTES };
		parts[i][0] = (struct iovec){ &packets[i].work, sizeof(packets[i].work) };
		parts[i][1] = (struct iovec){ packets[i].data, BUFFER_BYTES };
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = parts[i],
						       .msg_iovlen = 2,
						       .msg_control = controls[i],
						       .msg_controllen = sizeof(controls[i]) };
	}
	/* Each of these errors is reported once, and frames may wait behind it. */
	while ((count = recvmmsg(wire->receive_fd, messages, BATCH, 0, NULL)) < 0 &&
	       (errno == ENETDOWN || errno == EINVAL))
		wire->lost += errno == EINVAL;
	for (int i = 0; i < count; i++) {
		packets[i].length = messages[i].msg_len - sizeof(packets[i].work);
		tag_read(&packets[i], &messages[i].msg_hdr);
		if (messages[i].msg_hdr.msg_flags & MSG_TRUNC || !offload_finish(&packets[i], out))
			wire->lost++;
	}
}

void wire_send(struct wire *wire, struct frames *frames)
{
	while (frames_first(frames)) {
		struct mmsghdr messages[BATCH];
		struct iovec parts[BATCH];
		struct frame *frame;
		int count = 0;

		for (; count < BATCH && (frame = frames_first(frames)); count++) {
			parts[count] = (struct iovec){ frame->data, frame->length };
			messages[count].msg_hdr =
				(struct msghdr){ .msg_iov = &parts[count], .msg_iovlen = 1 };
			frames_remove_first(frames);
		}
		for (int at = 0; at < count;) {
			int sent = sendmmsg(wire->send_fd, messages + at, count - at, 0);

			wire->lost += sent <= 0;
			at += sent <= 0 ? 1 : sent;
		}
	}
}

uint64_t wire_count_lost(struct wire *wire)
{
	struct tpacket_stats stats = { 0 };

	getsockopt(wire->receive_fd, SOL_PACKET, PACKET_STATISTICS, &stats,
		   &(socklen_t){ sizeof(stats) });
	wire->lost += stats.tp_drops;
	return wire->lost;
}
