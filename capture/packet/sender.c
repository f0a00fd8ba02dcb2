/*
 * A captured TCP frame can be far larger than the MTU, because GRO merged it or TSO had yet to cut
 * it. With PACKET_VNET_HDR each frame is sent behind a struct virtio_net_hdr, which can ask the
 * kernel to cut it into segments again.
 */
#include "capture/packet/sender.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/sockios.h>
#include <linux/virtio_net.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/net/checksum.h"
#include "base/net/headers_walk.h"
#include "base/net/protocols.h"

enum { TCP_FLAG_CWR = 0x80 };

/* A frame on its way out. The packet is borrowed, so a new checksum is spliced in. */
struct outgoing {
	struct virtio_net_hdr offload;
	struct sockaddr_ll to;
	uint8_t checksum[2];
	struct iovec parts[4]; /* `offload`, the frame; if it is cut, `checksum` and the rest */
};

int sender_open(const char *interface_name, struct error *err)
{
	/* With no protocol it receives nothing. */
	int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), on = 1;
	struct timeval timeout = { .tv_usec = SENDER_WAIT_NS / NS_PER_US };

	if (fd >= 0 && !setsockopt(fd, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) &&
	    !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)))
		return fd;
	fail(err, errno, errno == EPERM ? "sending packets needs CAP_NET_RAW" : NULL,
	     "%s: cannot open a packet socket", interface_name);
	if (fd >= 0)
		close(fd);
	return -1;
}

/*
 * The kernel expects the pseudo-header's sum in the checksum field. Any error in the frame's own
 * checksum is added to it, so that the segments of a corrupt frame are corrupt too. A field that
 * holds that sum or 0 was never filled in, as in the large frames of a file that is replayed.
 */
static uint16_t checksum_to_finish(const uint8_t *ip, const uint8_t *tcp, uint32_t tcp_bytes)
{
	uint16_t pseudo = checksum_of_pseudo_header(ip, IPPROTO_TCP, tcp_bytes);
	uint16_t field = load_be16(tcp + TCP_CHECKSUM_OFFSET);

	if (!field || field == pseudo)
		return pseudo;
	return checksum_add((uint32_t)pseudo + checksum_add(pseudo, tcp, tcp_bytes), tcp, 0);
}

/* Whether the frame is one whole IP packet, with no padding, whose header leads straight to TCP. */
static bool is_plain_tcp(const struct headers *parsed, const struct packet *packet)
{
	if (parsed->protocol != IPPROTO_TCP || parsed->flaw || parsed->is_fragment ||
	    parsed->rest.captured < TCP_BYTES ||
	    parsed->ip_bytes != (size_t)(packet->data + packet->caplen - parsed->ip))
		return false;
	return parsed->ip_version == 6 ? parsed->rest.data == parsed->ip + IPV6_BYTES
				       : parsed->rest.data >= parsed->ip + IPV4_BYTES;
}

/*
 * Asks the kernel to cut a large TCP frame into segments, and returns the number of parts in
 * `out`. A frame that cannot be cut is left as it is, for the kernel to refuse.
 */
static size_t ask_for_segments(struct outgoing *out, const struct packet *packet, unsigned mtu)
{
	uint32_t ip, tcp, headers, checksum; /* offsets into the frame */
	uint8_t *data = (uint8_t *)packet->data;
	struct headers parsed;

	headers_walk(&parsed, LINK_ETHERNET, packet, VIEW_ADAPTER);
	if (!is_plain_tcp(&parsed, packet) || parsed.ip_bytes <= mtu)
		return 2;
	ip = (uint32_t)(parsed.ip - data);
	tcp = (uint32_t)(parsed.rest.data - data);
	headers = tcp + (data[tcp + 12] >> 4) * 4U;
	if (headers < tcp + TCP_BYTES || headers - ip >= mtu)
		return 2;
	out->offload = (struct virtio_net_hdr){
		.flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
		.gso_type = (parsed.ip_version == 6 ? VIRTIO_NET_HDR_GSO_TCPV6
						    : VIRTIO_NET_HDR_GSO_TCPV4) |
			    (data[tcp + 13] & TCP_FLAG_CWR ? VIRTIO_NET_HDR_GSO_ECN : 0),
		.hdr_len = (uint16_t)headers,
		.gso_size = (uint16_t)(mtu - (headers - ip)),
		.csum_start = (uint16_t)tcp,
		.csum_offset = TCP_CHECKSUM_OFFSET,
	};
	store_be16(out->checksum, checksum_to_finish(data + ip, data + tcp, packet->caplen - tcp));
	checksum = tcp + TCP_CHECKSUM_OFFSET;
	out->parts[1].iov_len = checksum;
	out->parts[2] = (struct iovec){ out->checksum, sizeof(out->checksum) };
	out->parts[3] = (struct iovec){ data + checksum + 2, packet->caplen - checksum - 2 };
	return 4;
}

static struct msghdr prepare(struct outgoing *out, const struct packet *packet,
			     const struct interface *interface)
{
	struct msghdr message = { .msg_name = &out->to,
				  .msg_namelen = sizeof(out->to),
				  .msg_iov = out->parts,
				  .msg_iovlen = 2 };

	*out = (struct outgoing){
		.to = { .sll_family = AF_PACKET, .sll_ifindex = (int)interface->index },
		.parts = { { &out->offload, sizeof(out->offload) },
			   { (void *)packet->data, packet->caplen } },
	};
	if (packet->caplen >= ETH_HLEN)
		out->to.sll_protocol = load16(packet->data + MAC_PAIR_BYTES);
	if (packet->caplen > interface->mtu + ETH_HLEN && interface->mtu >= ETH_MIN_MTU)
		message.msg_iovlen = ask_for_segments(out, packet, interface->mtu);
	return message;
}

int sender_send(int fd, const struct interface *interface, const struct packet *packets,
		unsigned count)
{
	struct outgoing frames[BATCH_MAX];
	struct mmsghdr messages[BATCH_MAX];
	int sent;

	for (unsigned i = 0; i < count; i++)
		messages[i].msg_hdr = prepare(&frames[i], &packets[i], interface);
	sent = sendmmsg(fd, messages, count, 0);
	return sent < 0 ? -errno : sent;
}

bool sender_has_backlog(int fd)
{
	int bytes;

	return !ioctl(fd, SIOCOUTQ, &bytes) && bytes;
}
