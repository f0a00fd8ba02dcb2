#include "capture/mlx5/bus/compressed.h"

#include <endian.h>
#include <stdbool.h>
#include <string.h>

#include "base/macros.h"
#include "capture/mlx5/barrier.h"
#include "capture/mlx5/cqe.h"

enum { TITLE = PLAIN_RECEIVE | 3 << 2, ARRAY_MINIS = 8 };
/* A plain byte_cnt is higher, because it has at least one stride above its length. */
enum { BLOCK_CQES_MAX = (1 << COUNT_STRIDES_SHIFT) - 1 };

/* In the format CSUM_STRIDX (Linux mlx5/device.h, struct mlx5_mini_cqe8). */
struct mini_cqe {
	__be16 checksum, first_stride;
	__be32 byte_cnt;
};

uint32_t cqe_slots(const struct mlx5_cqe64 *cqe, uint32_t cq_size)
{
	uint32_t count;

	if ((__atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE) & OPCODE_AND_FORMAT) != TITLE)
		return 1;
	barrier_after_ownership();
	count = be32toh(__atomic_load_n(&cqe->byte_cnt, __ATOMIC_ACQUIRE));
	return count && count <= MIN(cq_size, BLOCK_CQES_MAX) ? count : 1;
}

/* Writes the fields that cqe.h lists. The last two are those that cqe_slots() reads. */
static inline void write_plain(struct mlx5_cqe64 *cqe, const struct mlx5_cqe64 *shared,
			       const struct mini_cqe *mini, bool odd_lap)
{
	cqe->wqe_id = shared->wqe_id;
	cqe->timestamp = shared->timestamp;
	cqe->sop_drop_qpn = shared->sop_drop_qpn;
	cqe->wqe_counter = mini->first_stride;
	__atomic_store_n(&cqe->byte_cnt, mini->byte_cnt, __ATOMIC_RELEASE);
	__atomic_store_n(&cqe->op_own, PLAIN_RECEIVE | odd_lap, __ATOMIC_RELEASE);
}

/* It goes backwards, so the title stands until all the slots that it spans are plain. */
void cqe_block_expand(struct mlx5_cqe64 *cqes, uint32_t cq_size, uint64_t index, uint32_t count)
{
	const uint32_t mask = cq_size - 1;
	const struct mlx5_cqe64 title = cqes[index & mask];
	struct mlx5_cqe64 follower = title;
	struct mini_cqe minis[ARRAY_MINIS];

	/* The title's drop count is of frames before the block, and must be counted once. */
	follower.sop_drop_qpn &= htobe32(FLOW_TAG_MASK);
	do {
		uint32_t first = (count - 1) / ARRAY_MINIS * ARRAY_MINIS;

		memcpy(minis, &cqes[(index + MAX(first, 1)) & mask], sizeof(minis));
		while (count > MAX(first, 1)) {
			uint64_t at = index + --count;

			write_plain(&cqes[at & mask], &follower, &minis[count - first],
				    at & cq_size);
		}
		count = first;
	} while (count);
	write_plain(&cqes[index & mask], &title, minis, index & cq_size);
}
