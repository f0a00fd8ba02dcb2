/*
 * The key of an adapter's Toeplitz hash, and the same hash as a program for packet sockets, so that
 * what the host sends reaches the worker that has the other direction. Any thread may call.
 */
#ifndef RCAP_CAPTURE_MLX5_RSS_KEY_H
#define RCAP_CAPTURE_MLX5_RSS_KEY_H

#include <linux/filter.h>
#include <stdint.h>

enum {
	RSS_KEY_BYTES = 40,
	RSS_INDEX_BITS = 8, /* the hash's lowest: just these are the same in both directions */
	RSS_PROGRAM_MAX = 512,
};

void rss_key_fill(uint8_t key[RSS_KEY_BYTES], uint16_t ethertype);

/*
 * Writes a PACKET_FANOUT_CBPF program for Ethernet frames, and returns its length. It picks one of
 * the `count` workers as a table of 2^`index_bits` entries does that lists them over and over.
 */
unsigned short rss_program_build(struct sock_filter code[RSS_PROGRAM_MAX], unsigned index_bits,
				 const uint8_t *workers, unsigned count);

#endif
