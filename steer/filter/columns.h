/*
 * A batch's header fields as columns of 16-bit words, with a row for each packet, so that one
 * vector instruction tests 8 or 16 packets. All the filters that judge a batch share its columns.
 *
 * They hold plain, unfragmented IPv4 and IPv6 with up to two tags. Every other packet is "unusual",
 * and its row means nothing. Columns belong to one thread.
 */
#ifndef RCAP_STEER_FILTER_COLUMNS_H
#define RCAP_STEER_FILTER_COLUMNS_H

#include <stddef.h>

#include "base/net/layout.h"
#include "base/net/packet.h"
#include "base/vector/isa.h"

enum { IPV4_COLUMNS = 4, IPV6_COLUMNS = 16 };

/* The first eight follow the words of an IPv4 header from its TTL on, and so need one load. */
enum column {
	COLUMN_PROTOCOL, /* in its second byte */
	COLUMN_TAGS,
	COLUMN_IPV4, /* the source and then the destination, in network order */
	COLUMN_SRC_PORT = COLUMN_IPV4 + IPV4_COLUMNS,
	COLUMN_DST_PORT,
	COLUMN_IPV6, /* as COLUMN_IPV4 */
	COLUMN_COUNT = COLUMN_IPV6 + IPV6_COLUMNS,
};

/* The lowest bit of each field of COLUMN_TAGS. */
enum { TAGS_AT_OUTER_ID = 0, TAGS_AT_OUTER_KIND = 12, TAGS_AT_COUNT = 14 };

struct columns {
	bool gathered;		      /* to be cleared for each new batch */
	uint64_t ipv4, ipv6, unusual; /* each packet is in one of these masks */
	_Alignas(32) uint16_t of[COLUMN_COUNT][BATCH_MAX];
};

/* Holds if a row's word, under the mask, is from `low` to `low + span`. */
struct column_test {
	uint16_t column, mask, low, span;
};

/* Reads up to PACKET_SLACK bytes past a packet's end. */
void columns_gather(enum isa isa, struct columns *columns, const struct batch *batch,
		    const struct layout *layout);

static inline uint64_t columns_unusual(const struct columns *columns)
{
	return columns->gathered ? columns->unusual : 0;
}

/* Those of `rows` for which all the tests hold. */
uint64_t columns_select(enum isa isa, const struct columns *columns,
			const struct column_test *tests, size_t count, uint64_t rows);

#endif
