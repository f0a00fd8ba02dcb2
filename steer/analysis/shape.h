/*
 * Says which field a BPF load reads.
 *
 * An offset alone does not: byte 23 of an Ethernet frame is the protocol in untagged IPv4, and part
 * of the source address in IPv6. A shape fixes the number of VLAN tags and the family, and then
 * each offset has one meaning. There is no state, so any thread may call.
 */
#ifndef RCAP_STEER_ANALYSIS_SHAPE_H
#define RCAP_STEER_ANALYSIS_SHAPE_H

#include "base/net/layout.h"
#include "steer/analysis/cube.h"

/* With an unknown layout or TAGS_DEEP, no IP field has a known offset and the family is unused. */
struct shape {
	struct layout layout;
	unsigned tags; /* that the program sees */
	enum family family;
	bool arp_addresses; /* as in struct derive_options */
};

/* A big-endian load, and the bits of it that are kept. */
struct load {
	uint32_t offset, mask;
	uint8_t bytes;
	bool after_ipv4; /* the length of the IPv4 header is added to the offset */
};

enum test_kind { TEST_UNKNOWN, TEST_ALWAYS, TEST_NEVER, TEST_RANGE, TEST_ADDRESS };

/* What a comparison says about a packet. */
struct test {
	enum test_kind kind;
	enum field field; /* TEST_RANGE */
	struct range range;
	uint8_t first, bytes; /* TEST_ADDRESS: a big-endian number within union addresses */
	uint32_t value, mask;
};

static inline bool shape_has_family(const struct shape *shape)
{
	return shape->layout.known && shape->tags < TAGS_DEEP;
}

/* Where the network header starts. */
static inline uint32_t shape_network_offset(const struct shape *shape)
{
	return shape->layout.header_bytes + shape->tags * TAG_BYTES;
}

/* Whether every plain packet of this shape is long enough for the load. */
bool shape_holds(const struct shape *shape, const struct load *load);

/* What `low <= load <= high` says about a packet. TEST_UNKNOWN is always a safe answer. */
struct test shape_test(const struct shape *shape, const struct load *load, uint32_t low,
		       uint32_t high);

#endif
