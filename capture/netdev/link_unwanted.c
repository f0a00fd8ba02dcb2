#include "capture/netdev/link_unwanted.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/macros.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + (field))
#define IF_EQUAL(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)
#define RETURN(bytes) BPF_STMT(BPF_RET | BPF_K, bytes)

/*
 * Passes the received frames of these devices that are neither IP nor ARP, and are tagged or
 * untagged as asked. IPv6 counts as IP only if the host has it.
 */
static int set_filter(int fd, bool tagged, const unsigned *indexes, unsigned count)
{
	bool has_ipv6 = !access("/proc/sys/net/ipv6", F_OK);
	const struct sock_filter head[] = {
		LOAD(SKF_AD_PROTOCOL),
		IF_EQUAL(ETH_P_IP, 6, 0),
		IF_EQUAL(has_ipv6 ? ETH_P_IPV6 : ETH_P_IP, 5, 0),
		IF_EQUAL(ETH_P_ARP, 4, 0),
		LOAD(SKF_AD_VLAN_TAG_PRESENT),
		IF_EQUAL(tagged, 0, 2),
		LOAD(SKF_AD_PKTTYPE),
		IF_EQUAL(PACKET_OUTGOING, 0, 1),
		RETURN(0),
		LOAD(SKF_AD_IFINDEX),
	};
	struct sock_filter code[ARRAY_SIZE(head) + (size_t)2 * UNWANTED_DEVICES_MAX + 1];
	struct sock_fprog program;

	memset(&program, 0, sizeof(program));
	program.filter = memcpy(code, head, sizeof(head));
	program.len = ARRAY_SIZE(head);
	for (unsigned i = 0; i < count; i++) {
		code[program.len++] = (struct sock_filter)IF_EQUAL(indexes[i], 0, 1);
		code[program.len++] = (struct sock_filter)RETURN(1);
	}
	code[program.len++] = (struct sock_filter)RETURN(0);
	return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

bool unwanted_count_on(struct unwanted *unwanted, unsigned only_index, const unsigned *indexes,
		       unsigned count)
{
	struct sockaddr_ll address = { .sll_family = AF_PACKET,
				       .sll_protocol = htons(ETH_P_ALL),
				       .sll_ifindex = (int)only_index };

	for (unsigned i = 0; !unwanted->is_open && i < ARRAY_SIZE(unwanted->fds); i++)
		unwanted->fds[i] = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	unwanted->is_open = unwanted->is_new = true;
	for (unsigned i = 0; unwanted->is_open && i < ARRAY_SIZE(unwanted->fds); i++) {
		int fd = unwanted->fds[i];

		/* A frame that finds no room is counted all the same, and costs no copy. */
		if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 0 }, sizeof(int)) ||
		    set_filter(fd, i, indexes, count) ||
		    bind(fd, (struct sockaddr *)&address, sizeof(address)))
			unwanted_close(unwanted);
	}
	return unwanted->is_open;
}

void unwanted_pause(struct unwanted *unwanted)
{
	/* A reserved EtherType: protocol 0 would keep the one that they have. */
	struct sockaddr_ll nothing = { .sll_family = AF_PACKET, .sll_protocol = UINT16_MAX };

	for (unsigned i = 0; unwanted->is_open && i < ARRAY_SIZE(unwanted->fds); i++)
		if (bind(unwanted->fds[i], (struct sockaddr *)&nothing, sizeof(nothing)))
			unwanted_close(unwanted);
	unwanted->carried = 0;
}

void unwanted_close(struct unwanted *unwanted)
{
	for (unsigned i = 0; unwanted->is_open && i < ARRAY_SIZE(unwanted->fds); i++)
		if (unwanted->fds[i] >= 0)
			close(unwanted->fds[i]);
	*unwanted = (struct unwanted){ 0 };
}

uint64_t unwanted_take(struct unwanted *unwanted)
{
	struct tpacket_stats stats[ARRAY_SIZE(unwanted->fds)] = { 0 };

	/* Reading resets the kernel's counts. */
	for (unsigned i = 0; unwanted->is_open && i < ARRAY_SIZE(stats); i++)
		getsockopt(unwanted->fds[i], SOL_PACKET, PACKET_STATISTICS, &stats[i],
			   &(socklen_t){ sizeof(*stats) });
	unwanted->took_untagged |= stats[0].tp_packets != 0;
	return (uint64_t)stats[0].tp_packets + stats[1].tp_packets;
}

/*
 * The counter and the sockets cannot be read at the same instant. Frames counted before the reading
 * are surely in the rise. Those counted just after may be, so they explain what is left of it, and
 * the remainder of them is carried over to the next rise.
 */
struct loss_count unwanted_subtract(struct unwanted *unwanted, uint64_t rise, uint64_t before,
				    uint64_t after)
{
	uint64_t earlier = unwanted->carried + before;
	uint64_t excess = rise - MIN(rise, earlier), real = excess - MIN(excess, after);
	bool has_untagged = unwanted->took_untagged || unwanted->carries_untagged;
	bool falls_short = rise < (unwanted->is_new ? before : earlier), is_doubtful;

	unwanted->some_are_wanted |= falls_short && !has_untagged;
	/* A frame that was taken for unwanted, and was not, hides a drop. */
	is_doubtful = real || falls_short || unwanted->some_are_wanted ||
		      (has_untagged && !unwanted->untagged_can_raise);
	unwanted->carried = after - MIN(excess, after);
	unwanted->carries_untagged = unwanted->carried && unwanted->took_untagged;
	unwanted->is_new = unwanted->took_untagged = false;
	return (struct loss_count){ .packets = real, .at_least = real < rise && is_doubtful };
}
