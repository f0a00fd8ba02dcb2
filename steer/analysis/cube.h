/*
 * A cube is a set of packets: a family, a range for each small field, and masked addresses.
 *
 * Fields are read where libpcap's program reads them, past all VLAN tags, however malformed the
 * packet: the protocol is the one in the fixed IP header, and the ports are the four bytes after
 * that header (after its options, in IPv4) whatever the protocol. A field that a packet lacks, or
 * that was not captured, may be taken to hold anything.
 */
#ifndef RCAP_STEER_ANALYSIS_CUBE_H
#define RCAP_STEER_ANALYSIS_CUBE_H

#include <linux/if_ether.h>
#include <stdbool.h>
#include <stdint.h>

enum family { FAMILY_OTHER, FAMILY_IPV4, FAMILY_IPV6, FAMILY_COUNT };

static inline enum family family_of_ethertype(uint16_t type)
{
	return type == ETH_P_IP ? FAMILY_IPV4 : type == ETH_P_IPV6 ? FAMILY_IPV6 : FAMILY_OTHER;
}

enum field {
	FIELD_SRC_PORT,
	FIELD_DST_PORT,
	FIELD_PROTOCOL,
	FIELD_FRAGMENT,	  /* the fragment offset of IPv4 */
	FIELD_ETHERTYPE,  /* in FAMILY_OTHER only */
	FIELD_TAGS,	  /* how many, counting up to TAGS_DEEP */
	FIELD_OUTER_KIND, /* tag_kind() */
	FIELD_OUTER_ID,
	FIELD_INNER_KIND,
	FIELD_INNER_ID,
	FIELD_COUNT
};

enum { TAGS_DEEP = 3 };

/* Where libpcap looks for the IPv4 addresses of ARP and RARP. */
enum { ARP_SENDER_OFFSET = 14, ARP_TARGET_OFFSET = 24, ARP_BYTES = 28 };

/* Offsets into union addresses. IPv4 uses the first four bytes of each IP address. */
enum {
	ADDRESS_SRC_IP = 0,
	ADDRESS_DST_IP = 16,
	ADDRESS_DST_MAC = 32,
	ADDRESS_SRC_MAC = 38,
	ADDRESS_BYTES = 48,
};

/* In network order. */
union addresses {
	uint8_t bytes[ADDRESS_BYTES];
	uint64_t words[ADDRESS_BYTES / 8];
};

struct range {
	uint16_t low, high; /* both included */
};

/* Has no padding, so cubes compare with memcmp(). */
struct cube {
	uint32_t family; /* enum family */
	/*
	 * Every plain packet in the cube is accepted. A plain packet has its link header and tags
	 * whole and, if it is IP, a whole IP header of legal length and four bytes more.
	 */
	uint32_t exact;
	struct range ranges[FIELD_COUNT];
	union addresses value, mask; /* no value bit lies outside the mask */
};

static inline uint16_t field_max(enum field field)
{
	switch (field) {
	case FIELD_PROTOCOL:
		return UINT8_MAX;
	case FIELD_FRAGMENT:
		return 0x1fff;
	case FIELD_TAGS:
		return TAGS_DEEP;
	case FIELD_OUTER_KIND:
	case FIELD_INNER_KIND:
		return 2;
	case FIELD_OUTER_ID:
	case FIELD_INNER_ID:
		return 0xfff;
	default:
		return UINT16_MAX;
	}
}

/* Every packet of a family. */
struct cube cube_whole(enum family family, bool exact);

bool cube_limits(const struct cube *cube, enum field field);
bool cube_limits_addresses(const struct cube *cube, unsigned first, unsigned bytes);

/* See derive_options.arp_addresses. */
static inline bool cube_limits_arp(const struct cube *cube)
{
	return cube->family == FAMILY_OTHER && cube_limits_addresses(cube, 0, ADDRESS_DST_MAC);
}

/* Stops limiting a field. The cube is no longer exact if it did. */
void cube_release(struct cube *cube, enum field field);

/* Narrows the cube to what it shares with `other`. False, with the cube spoilt, if nothing. */
bool cube_intersect(struct cube *cube, const struct cube *other);

/* Whether `outer` holds all of `inner`, and is exact if that is. */
bool cube_absorbs(const struct cube *outer, const struct cube *inner);

/* If the two differ in one range alone, and those ranges touch, makes `cube` their union. */
bool cube_join(struct cube *cube, const struct cube *other);

/* The size of the largest aligned power-of-two block that starts at `low` and ends by `high`. */
uint32_t range_first_block(uint32_t low, uint32_t high);

/* How many such blocks make up the range. */
unsigned range_block_count(struct range range);

#endif
