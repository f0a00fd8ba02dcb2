/*
 * Follows RoCE and iWARP connections through a capture, and finds their troubles: loss,
 * retransmission, congestion and requests that get no answer.
 *
 * The caller owns the analysis, and one thread at a time may use it. All memory is reserved at the
 * start, and its pages are taken as they are needed.
 */
#ifndef RCAP_DECODE_RDMA_RDMA_H
#define RCAP_DECODE_RDMA_RDMA_H

#include <stddef.h>

#include "base/error.h"
#include "base/net/link.h"
#include "decode/rdma/findings.h"

enum {
	RDMA_CONNECTIONS_MAX = 1000000,
	RDMA_HEADER_BYTES = 256, /* hold all that is read of a RoCE frame */
};

struct rdma;

/* The seed varies the hashing, so that no traffic can be made to collide. */
struct rdma *rdma_new(uint32_t connections_max, uint64_t seed, struct error *err);
void rdma_free(struct rdma *rdma);

/*
 * The time paused depends on a link's speed: this one if it is not 0, and else what the table
 * states. Call these before the first packet. The table must outlive the analysis.
 */
void rdma_set_link_speed(struct rdma *rdma, uint64_t bits_per_s);
void rdma_set_links(struct rdma *rdma, const struct link_table *links);

/* In time order. */
void rdma_add(struct rdma *rdma, uint32_t linktype, const struct packet *packet);

/*
 * The capture states that it lost `packets` more, somewhere between the two times: 0 and UINT64_MAX
 * if it does not say when. In any order, and before or after the packets of that time.
 */
void rdma_note_loss(struct rdma *rdma, uint64_t packets, uint64_t from_ns, uint64_t to_ns);

/*
 * Call it once, before the functions below. The capture went on until `end_ns`, or with 0 until
 * its last packet. `lossy`: it lost packets, and cannot say how many.
 */
void rdma_finish(struct rdma *rdma, uint64_t end_ns, bool lossy);

const struct rdma_totals *rdma_totals(const struct rdma *rdma);
const struct rdma_timeline *rdma_timeline(const struct rdma *rdma);
/* Rank 0 is in the most trouble, and the ranks end at the totals' `connections`. */
void rdma_connection(const struct rdma *rdma, size_t rank, struct rdma_connection *connection);

typedef bool rdma_suspect_test(const struct rdma_connection *connection, const void *context);
/* Ranks the suspects, slowest first, above the connections that are healthy or only congested. */
void rdma_promote(struct rdma *rdma, rdma_suspect_test *is_suspect, const void *context);

#endif
