/*
 * A flow rule as an adapter can match it: masked header fields, with no negation and no range.
 * steer/ makes these, and capture/ installs them. Plain data; any thread may call.
 */
#ifndef RCAP_BASE_NET_MATCH_H
#define RCAP_BASE_NET_MATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/net/packet.h"

/* Addresses are in network order, IPv4 in the first four bytes. Numbers are in host order. */
struct match_fields {
	uint8_t dst_mac[6], src_mac[6];
	uint16_t ethertype; /* the one after the VLAN tags */
	uint8_t protocol;
	uint8_t inner; /* 1 + the enum rss_class of the packet inside a tunnel; or 0 */
	uint8_t src_ip[16], dst_ip[16];
	uint16_t src_port, dst_port;
};

enum match_action {
	MATCH_COPY, /* the host gets the frame too */
	MATCH_TAKE, /* only rcap gets it */
	MATCH_DROP, /* nobody does */
};

/*
 * No value bit lies outside its mask. The EtherType and the protocol are masked wholly or not at
 * all. Addresses and the protocol need the EtherType of IPv4 or IPv6, and ports need TCP or UDP.
 * All zeroes matches every frame.
 *
 * An inner rule, one that masks `inner`, serves only to spread a tunnel by what it carries. Just
 * the adapter knows which frames it matches. So it must lie within another rule of the same action
 * and group, and software takes it to match none.
 */
struct match {
	struct match_fields value, mask;
	uint8_t action; /* enum match_action */
	uint8_t group;	/* of the workers that should get the frame; 0 is the common one */
};

/* Whether any of the rules keeps frames from the host. */
bool match_any_traps(const struct match *rules, size_t count);
bool match_any_inner(const struct match *rules, size_t count);

/* Whether `outer` matches every frame that `inner` does. */
bool match_contains(const struct match *outer, const struct match *inner);

/* How far an adapter gets in a frame. It finds no ports in any IP fragment. */
enum match_kind {
	MATCH_RUNT,
	MATCH_ETHERNET,
	MATCH_IPV4,
	MATCH_IPV4_PORTS,
	MATCH_IPV6,
	MATCH_IPV6_PORTS,
	MATCH_KINDS
};

/* What an adapter finds in a frame. The fields that its kind lacks are not set. */
struct match_key {
	_Alignas(64) struct match_fields fields;
	uint8_t kind; /* enum match_kind */
};

/*
 * Parses the chosen Ethernet frames as VIEW_ADAPTER in base/net/headers_walk.h says. `keys` has a
 * place for each packet of the batch.
 */
void match_keys_read(struct match_key *keys, const struct batch *batch, uint64_t packets);

/* The mask of the fields that frames of this kind have. */
struct match_fields match_fields_present(enum match_kind kind);

/*
 * The narrowest rule that matches this Ethernet frame: it has every field that an adapter finds
 * there. So a rule matches the frame if it contains this one.
 */
struct match match_of_frame(const struct packet *packet);

#endif
