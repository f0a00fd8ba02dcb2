/* Frames for filter tests. Random ones draw on the values that random filters ask for. */
#ifndef RCAP_TESTS_FRAMES_H
#define RCAP_TESTS_FRAMES_H

#include "base/net/packet.h"
#include "tests/unit/support/random.h"

enum { FRAME_BYTES_MAX = 256, FRAME_TAGS_MAX = 12 };

struct frame {
	uint32_t linktype;
	uint32_t caplen, wirelen;
	bool ordinary; /* well-formed, whole, unfragmented, with at most two 802.1Q or ad tags */
	uint8_t data[FRAME_BYTES_MAX + PACKET_SLACK];
};

/* Zero gives untagged IPv4 UDP on Ethernet, from 192.0.2.1 (2001:db8::1) to .2 (::2). */
struct frame_recipe {
	struct {
		uint16_t type, id;
	} tags[FRAME_TAGS_MAX]; /* up to the first with no type */
	uint16_t ethertype;
	uint8_t protocol;
	uint8_t option_words; /* IPv4 */
	uint16_t fragment;    /* IPv4: the flags and the offset */
	bool extended;	      /* IPv6: with one extension header */
	uint8_t extension;
	uint16_t src_port, dst_port;
};

struct frame frame_make(const struct frame_recipe *recipe);

/* Often odd: deeply tagged, fragmented, malformed or cut short. Past its end it holds noise. */
struct frame frame_random(struct random *random, uint32_t linktype);

/* Points into the frame. */
struct packet frame_packet(const struct frame *frame);

bool frame_type_is_tag(unsigned ethertype);

/* Near the few ports that random frames and filters share. */
uint16_t random_port(struct random *random);

#endif
