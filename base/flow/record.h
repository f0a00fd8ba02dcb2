/*
 * A flow record: the packets of one conversation, both ways, within one minute of the clock.
 * docs/formats.md says what each field means to a user. Plain data; any thread may call.
 */
#ifndef RCAP_BASE_FLOW_RECORD_H
#define RCAP_BASE_FLOW_RECORD_H

#include <netinet/in.h>
#include <stdbool.h>

#include "base/bytes.h"
#include "base/clock.h"

/* No record has packets from both sides of a multiple of this, counted from the epoch. */
#define FLOW_MINUTE_NS (60 * NS_PER_S)

enum { FLOW_VLANS_MAX = 2, FLOW_TUNNELS_MAX = 2 };
/* Indexes of addresses and ports, and of the counts of what that end sent. */
enum { FLOW_SRC, FLOW_DST };

/* What tells flows apart. Unused bytes are zero, so that it can be compared and hashed whole. */
struct flow_tuple {
	uint8_t addresses[2][16]; /* an IPv4 address fills the first four bytes */
	uint16_t ports[2];	  /* for ICMP, see flow_icmp_partner() */
	/* Tenants reuse addresses. These are the innermost that there are, from the outside in. */
	uint16_t vlans[FLOW_VLANS_MAX];	       /* 0 is none */
	uint32_t tunnel_ids[FLOW_TUNNELS_MAX]; /* of the tunnels that `decap` took off */
	uint16_t ethertype;		       /* after the tags; 0 if there is none */
	uint8_t ip_version;		       /* 0 if there are no addresses, and no protocol */
	uint8_t protocol;
	uint8_t tunnel_count;
	bool lacks_ports; /* the protocol has them, but they were not to be seen */
	uint8_t unused[2];
};

struct flow_record {
	struct flow_tuple tuple; /* FLOW_SRC is the end that began the flow */
	uint64_t first_ns, last_ns;
	uint64_t packets[2], bytes[2]; /* on the wire; for IPFIX, from the IP header on */
	uint8_t tcp_flags;	       /* of all its packets, ORed */
	uint8_t tcp_flags_sent[2];     /* by each end. Only a meter fills this in */
};

static inline uint64_t flow_record_packets(const struct flow_record *record)
{
	return record->packets[FLOW_SRC] + record->packets[FLOW_DST];
}

static inline bool protocol_is_icmp(uint8_t protocol)
{
	return protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6;
}

static inline bool protocol_has_ports(uint8_t protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP ||
	       protocol == IPPROTO_UDPLITE || protocol == IPPROTO_DCCP;
}

/*
 * The type that answers this one or is answered by it, or -1. An ICMP flow's ports are the type and
 * that partner. With no partner they are the type and the code, and the flow goes one way only.
 */
int flow_icmp_partner(uint8_t protocol, unsigned type);

static inline void flow_tuple_reverse(struct flow_tuple *tuple)
{
	struct flow_tuple before = *tuple;

	for (unsigned end = 0; end < 2; end++) {
		memcpy(tuple->addresses[end], before.addresses[!end], sizeof(before.addresses[0]));
		tuple->ports[end] = before.ports[!end];
	}
}

/* Puts the lesser end first, so that both directions are alike. Returns whether it changed. */
static inline bool flow_tuple_sort(struct flow_tuple *tuple)
{
	uint64_t ends[2];
	unsigned at = load64(tuple->addresses[0]) == load64(tuple->addresses[1]) ? 8 : 0;

	for (unsigned end = 0; end < 2; end++)
		ends[end] = be64toh(load64(tuple->addresses[end] + at));
	if (ends[0] == ends[1] ? tuple->ports[0] <= tuple->ports[1] : ends[0] < ends[1])
		return false;
	if (protocol_is_icmp(tuple->protocol) &&
	    flow_icmp_partner(tuple->protocol, tuple->ports[0]) < 0)
		return false;
	flow_tuple_reverse(tuple);
	return true;
}

#endif
