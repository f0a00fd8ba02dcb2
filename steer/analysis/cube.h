/*
 * A cube is a set of packets that is simple enough for hardware: one family, a range for each small
 * field, and a value and mask for the addresses. The word is from logic minimisation, where a cube
 * is a conjunction of tests on single variables. `tcp dst port 80 and src net 10.0.0.0/8` is one
 * cube: IPv4, protocol 6, fragment offset 0, destination port 80, and 8 bits of the source.
 *
 * Fields are read where libpcap's program reads them (base/net/bpf_fields.h), past all VLAN tags.
 * The protocol is the one in the fixed IP header, and the ports are the four bytes after that
 * header (after its options, in IPv4) whatever the protocol. A field that a packet lacks, or that
 * was not captured, may be taken to hold anything.
 *
 * Cubes are plain values, and any thread may call these functions.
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

static inline bool range_holds(struct range range, unsigned value)
{
	return range.low <= value && value <= range.high;
}

/* Has no padding, so cubes compare with memcmp(). */
struct cube {
	uint32_t family; /* enum family */
	/*
	 * If set, the filter accepts every plain packet in the cube; if not, only its program can
	 * tell. A plain packet has its link header and tags whole and, if it is IP, a whole IP
	 * header of legal length and four bytes more.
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

/* Whether the cube excludes any value of: a field; a run of fields; a run of address bytes. */
bool cube_limits(const struct cube *cube, enum field field);
bool cube_limits_any(const struct cube *cube, enum field first, enum field last);
bool cube_limits_addresses(const struct cube *cube, unsigned first, unsigned bytes);

/* Whether it tests the IP addresses inside ARP. See derive_options.arp_addresses. */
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

/*
 * A value and mask can match only an aligned block whose size is a power of two, so a range of
 * ports takes several flow rules: 6-9 is 6-7 and 8-9. This gives the size of the largest such block
 * that starts at `low` and ends at or before `high`.
 */
uint32_t range_first_block(uint32_t low, uint32_t high);

/* How many such blocks make up the range. */
unsigned range_block_count(struct range range);

#endif
