/* The card's packet parser. */
#ifndef NICSIM_CARD_HEADERS_H
#define NICSIM_CARD_HEADERS_H

#include <stdbool.h>
#include <stdint.h>

/* What a rule can match, in network byte order. It has no padding, and is compared as bytes. */
struct fields {
	uint8_t dst_mac[6], src_mac[6];
	uint8_t ether_type[2]; /* the one after the tags */
	uint8_t vlan_tag[2];   /* the outer one */
	uint8_t src_ip[16], dst_ip[16];
	uint8_t flow_label[4];
	uint8_t src_port[2], dst_port[2];
	uint8_t has_c_tag, ip_version, protocol, traffic_class;
	uint8_t has_ports; /* TCP or UDP, and not a fragment */
	uint8_t unused[3];
};

struct headers {
	struct fields fields;
	unsigned l3_offset, l4_offset;
	bool is_fragment, is_continuation; /* the second: a fragment other than the first */
	bool has_extensions;
};

/* The frame holds at least an Ethernet header. */
void headers_parse(struct headers *headers, const uint8_t *frame, unsigned length);

/* Its last step, which it leaves out for fragments. */
void headers_read_ports(struct headers *headers, const uint8_t *frame, unsigned length);

#endif
