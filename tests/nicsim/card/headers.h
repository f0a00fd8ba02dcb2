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
	uint8_t unused[2];

	/* Of the packet inside a tunnel that the card parses. */
	uint8_t inner_has_ports;
	uint8_t inner_src_ip[16], inner_dst_ip[16];
	uint8_t inner_src_port[2], inner_dst_port[2];
	uint8_t inner_ip_version, inner_protocol;
	uint8_t inner_unused[2];
};

struct headers {
	struct fields fields;
	unsigned l3_offset, l4_offset;
	bool is_fragment, is_continuation; /* the second: a fragment other than the first */
	bool has_extensions;
};

/* The frame holds at least an Ethernet header. */
void headers_parse(struct headers *headers, const uint8_t *frame, unsigned length);

/* Its steps from `l3_offset` on, for a packet of this EtherType. */
void headers_read_ip(struct headers *headers, const uint8_t *frame, unsigned length, unsigned type);

/* Its last step, which it leaves out for fragments. */
void headers_read_ports(struct headers *headers, const uint8_t *frame, unsigned length);

/* The inner fields, in the places of the outer ones. */
struct fields fields_of_inner(const struct fields *fields);
void fields_set_inner(struct fields *fields, const struct fields *inner);

#endif
