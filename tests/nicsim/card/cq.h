/* Completion queues. Entries gather during a batch, and are stamped and published together. */
#ifndef NICSIM_CARD_CQ_H
#define NICSIM_CARD_CQ_H

#include "tests/nicsim/verbs/context.h"

enum { CQE_RECEIVE = 2, CQE_RECEIVE_ERROR = 14, CQ_INDEX_MASK = 0xffffff };

#define CQE_FILLER 0x80000000u /* in byte_cnt */

/* struct mlx5_cqe64 and mlx5_err_cqe, with the fields that mlx5dv.h leaves unnamed. Big-endian. */
struct cqe {
	uint8_t unused0[2];
	uint16_t wqe_id;
	uint8_t unused4[8];
	uint32_t rss_hash;
	uint8_t rss_hash_type;
	uint8_t unused17[11];
	uint8_t hds_ip_ext, l4_hdr_type_etc;
	uint16_t vlan_info;
	uint32_t srqn_uidx;
	uint8_t unused36[8];
	uint32_t byte_cnt;
	uint64_t timestamp; /* in an error entry, the syndrome is its last byte */
	uint32_t sop_drop_qpn;
	uint16_t wqe_counter;
	uint8_t signature, op_own;
};

struct channel {
	struct object object;
	int fd;
	ino_t inode;
};

/* The batch's nth frame is stamped n gaps after first_ticks, but not after last_ticks. */
struct stamping {
	uint64_t first_ticks, last_ticks;
	uint64_t gap_microticks;
};

struct cq {
	struct object object;
	TAILQ_ENTRY(cq) link;
	struct channel *channel; /* or NULL */
	uint64_t buffer, cookie;
	uint32_t number, size;
	bool wants_ticks, wants_real_time, compresses;
	int node; /* that its creator preferred for new pages, or -1 */
	bool ignores_overrun, has_overrun, has_failed;
	bool is_caught_up; /* armed, with nothing to tell of until the next entry */
	uint64_t produced, consumed;
	uint64_t turns, blocks, block_cqes, block_fillers, blocks_wrapped; /* of compression */
	unsigned events, async_events;
	struct cqe *pending;
	size_t pending_count, pending_capacity;
};

/* Joins a filled-in CQ to the card. */
void cq_start(struct cq *cq);

/*
 * A zeroed entry for the frame at the current position in the batch, valid until the next call.
 * NULL if the CQ has failed, as it does on overrun.
 */
struct cqe *cq_add(struct cq *cq, unsigned opcode);

void cq_publish(struct cq *cq, const struct stamping *stamping);

/* Stops the CQ for good, and sends IBV_EVENT_CQ_ERR. */
void cq_fail(struct cq *cq);

/* Sends an event if the CQ is armed and holds entries past the armed index. */
void cq_notify(struct cq *cq);

/* How many entries its owner has yet to consume. */
uint64_t cq_count_unread(struct cq *cq);

#endif
