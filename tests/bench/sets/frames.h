/* The frames that a sender might try on a set: every odd shape, each cut at every length. */
#ifndef RCAP_TESTS_BENCH_SETS_FRAMES_H
#define RCAP_TESTS_BENCH_SETS_FRAMES_H

#include <stdbool.h>

#include "base/net/packet.h"

enum { ODD_FRAME_BYTES = 128 };

struct odd_frame {
	char name[64];
	uint32_t bytes;
	bool is_fragment;
	uint8_t data[ODD_FRAME_BYTES + PACKET_SLACK];
};

/*
 * Makes the frame with this number, or returns false after the last. The first is ordinary: whole,
 * untagged UDP over IPv4. Addresses lie among the members that sets.py writes. They miss
 * narrowly in the first half of the frames, and the destination is a member in the second.
 */
bool odd_frame_make(struct odd_frame *frame, unsigned number);

#endif
