#include "capture/netdev/vlan.h"

#include <linux/if_ether.h>
#include <linux/if_vlan.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"

/* An attribute's contents, which may be more attributes. */
struct vlan_payload {
	const uint8_t *data; /* NULL if there is no such attribute */
	size_t bytes;
};

static struct vlan_payload find_attribute(struct vlan_payload list, uint16_t type,
					  size_t least_bytes)
{
	for (size_t at = 0; at + sizeof(struct rtattr) <= list.bytes;) {
		const struct rtattr *head = (const void *)(list.data + at);

		if (head->rta_len < sizeof(*head) || head->rta_len > list.bytes - at)
			break;
		if ((head->rta_type & NLA_TYPE_MASK) == type && RTA_PAYLOAD(head) >= least_bytes)
			return (struct vlan_payload){ list.data + at + sizeof(*head),
						      RTA_PAYLOAD(head) };
		at += RTA_ALIGN(head->rta_len);
	}
	return (struct vlan_payload){ 0 };
}

static bool parse_link(struct vlan_device *vlan, struct vlan_payload link)
{
	static const char vlan_kind[] = "vlan";
	struct vlan_payload lower = find_attribute(link, IFLA_LINK, sizeof(uint32_t));
	struct vlan_payload info = find_attribute(link, IFLA_LINKINFO, 0);
	struct vlan_payload kind = find_attribute(info, IFLA_INFO_KIND, sizeof(vlan_kind));
	struct vlan_payload data = find_attribute(info, IFLA_INFO_DATA, 0);
	struct vlan_payload id = find_attribute(data, IFLA_VLAN_ID, sizeof(uint16_t));
	struct vlan_payload protocol = find_attribute(data, IFLA_VLAN_PROTOCOL, sizeof(uint16_t));
	struct vlan_payload flags = find_attribute(data, IFLA_VLAN_FLAGS, sizeof(uint32_t));

	if (!kind.data || memcmp(kind.data, vlan_kind, sizeof(vlan_kind)) || !id.data ||
	    !protocol.data || !lower.data || find_attribute(link, IFLA_LINK_NETNSID, 0).data)
		return false;
	vlan->id = load16(id.data);
	vlan->is_plain = vlan->id && load_be16(protocol.data) == ETH_P_8021Q && flags.data &&
			 load32(flags.data) & VLAN_FLAG_REORDER_HDR;
	return if_indextoname(load32(lower.data), vlan->lower);
}

bool vlan_device_find(struct vlan_device *vlan, unsigned interface_index)
{
	enum { HEAD_BYTES = NLMSG_LENGTH(sizeof(struct ifinfomsg)) };
	struct {
		struct nlmsghdr head;
		struct ifinfomsg link;
		uint8_t attributes[8192];
	} message = {
		.head = { HEAD_BYTES, RTM_GETLINK, NLM_F_REQUEST, 0, 0 },
		.link.ifi_index = (int)interface_index,
	};
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	ssize_t bytes = 0;

	if (fd < 0)
		return false;
	if (send(fd, &message, HEAD_BYTES, 0) > 0)
		bytes = recv(fd, &message, sizeof(message), MSG_DONTWAIT);
	close(fd);
	return bytes >= HEAD_BYTES && message.head.nlmsg_type == RTM_NEWLINK &&
	       parse_link(vlan,
			  (struct vlan_payload){ message.attributes, (size_t)bytes - HEAD_BYTES });
}
