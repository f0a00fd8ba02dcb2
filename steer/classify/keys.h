/*
 * A key is a packet's header fields, packed into a few words that are quick to hash and compare.
 *
 * It has the fields that cubes limit, read where libpcap's programs read them
 * (base/net/bpf_fields.h). A field that was not captured holds arbitrary bytes. That is harmless,
 * because a program that reads it rejects the packet. Each worker gathers keys into its own
 * scratch.
 */
#ifndef RCAP_STEER_CLASSIFY_KEYS_H
#define RCAP_STEER_CLASSIFY_KEYS_H

#include "base/net/packet.h"
#include "steer/analysis/derive.h"
#include "steer/analysis/swar.h"

enum {
	WORD_TRANSPORT,
	WORD_ADDRESSES, /* source, then destination: one word, or four in IPv6 */
	WORD_TAGS = WORD_ADDRESSES + 4,
	WORD_MACS,
	KEY_WORDS = WORD_MACS + 2,
};

/*
 * The lanes (steer/analysis/swar.h) of WORD_TRANSPORT and of WORD_TAGS. In FAMILY_OTHER the
 * EtherType uses the lane of the destination port. The outer ID is at bit 0 of WORD_TAGS.
 */
enum { LANE_FRAGMENT = 43, LANE_TAGS = 57 };
enum { LANE_OUTER_KIND = 13, LANE_INNER_ID = 16, LANE_INNER_KIND = 29 };

#define KEY_BIT(shift) (UINT64_C(1) << (shift))
#define TRANSPORT_SPARES (KEY_BIT(16) | KEY_BIT(33) | KEY_BIT(42) | KEY_BIT(56) | KEY_BIT(59))
#define TAGS_SPARES (KEY_BIT(12) | KEY_BIT(15) | KEY_BIT(28) | KEY_BIT(31))

struct key {
	uint64_t words[KEY_WORDS];
};

/* In the masks, bit i stands for packet i. */
struct keys {
	_Alignas(CACHE_LINE) struct key of[BATCH_MAX];
	uint64_t families[FAMILY_COUNT];
	uint64_t tagged[TAGS_DEEP + 1]; /* by their number of tags */
	uint64_t plain;			/* as steer/analysis/cube.h has it, with ARP's addresses */
	uint64_t unusual;		/* a few, among them all fragments */
};

/* Reads up to PACKET_SLACK bytes past a packet's end. */
void keys_gather(struct keys *keys, const struct batch *batch, const struct layout *layout);

/* Keys for the tunnel IDs of these packets, to be looked up among cubes of IDs. */
void keys_of_ids(struct keys *keys, const uint32_t ids[BATCH_MAX], uint64_t packets);

/* The packets whose shape_bit() is among these. */
uint64_t keys_of_shapes(const struct keys *keys, uint32_t shapes);

/* A cube in the terms of a key. */
struct key_box {
	struct key low, high; /* the ends of each lane; in other words both are the value */
	struct key fixed;     /* the bits that all its keys share */
};

struct key_box key_box_of(const struct cube *cube);

#endif
