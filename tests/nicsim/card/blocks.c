#include "tests/nicsim/card/blocks.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>

#include "tests/nicsim/card/nic.h"

enum { FORMAT_COMPRESSED = 3 << 2, ARRAY_ENTRIES = 8, TAG_MASK = 0xffffff };

/* struct mlx5_mini_cqe8, in the format CSUM_STRIDX. Big-endian. */
struct mini_cqe {
	uint16_t checksum, stride;
	uint32_t byte_cnt;
};

/* A card compresses as the bus lets it. These are the sizes at which the layout changes. */
static const size_t sizes_in_turn[] = { 2, 8, 1, 9, 17, 1, 1, BLOCK_CQES_MAX, BLOCK_CQES_MAX, 1 };

static bool is_plain_receive(const struct cqe *cqe)
{
	return (cqe->op_own & ~1) == CQE_RECEIVE << 4;
}

static bool is_filler(const struct cqe *cqe)
{
	return be32toh(cqe->byte_cnt) & CQE_FILLER;
}

/* An entry has no WQE, tag or drop count of its own. */
static bool can_join(const struct cqe *title, const struct cqe *cqe)
{
	uint32_t tag = is_filler(cqe) ? 0 : be32toh(title->sop_drop_qpn) & TAG_MASK;

	return is_plain_receive(title) && is_plain_receive(cqe) && cqe->wqe_id == title->wqe_id &&
	       be32toh(cqe->sop_drop_qpn) == tag;
}

static bool slots_read(struct cq *cq, uint64_t index, struct cqe *to, size_t count)
{
	size_t slot = index & (cq->size - 1), before_end = MIN(count, cq->size - slot);

	return dma_read(cq->object.context, to, cq->buffer + slot * sizeof(*to),
			before_end * sizeof(*to), "a CQ") &&
	       (count == before_end || dma_read(cq->object.context, to + before_end, cq->buffer,
						(count - before_end) * sizeof(*to), "a CQ"));
}

static bool block_make(struct cq *cq, uint64_t index, struct cqe *block, size_t count)
{
	bool shortens = cq->object.context->nic->switches[SW_WRONG_BLOCK_LENGTHS];
	struct mini_cqe minis[BLOCK_CQES_MAX];

	/* What no entry defines looks like the op_own of a good CQE of the next lap. */
	memset(minis, block->op_own ^ 1, sizeof(minis));
	for (size_t i = 0; i < count; i++) {
		minis[i].stride = block[i].wqe_counter;
		minis[i].byte_cnt = htobe32(be32toh(block[i].byte_cnt) - shortens);
		cq->block_fillers += is_filler(&block[i]);
	}
	/* The batch is written in one piece, so a hole is given the bytes that it has. */
	if (!slots_read(cq, index + 1, block + 1, count - 1))
		return false;
	for (size_t i = 0; i < count; i += ARRAY_ENTRIES)
		memcpy(&block[MAX(i, 1)], &minis[i], sizeof(*block));
	block->byte_cnt = htobe32(count);
	block->op_own |= FORMAT_COMPRESSED;
	cq->blocks++;
	cq->block_cqes += count;
	cq->blocks_wrapped += (index & (cq->size - 1)) + count > cq->size;
	return true;
}

bool blocks_compress(struct cq *cq, uint64_t index, struct cqe *entries, size_t count)
{
	for (size_t at = 0, size; at < count; at += size) {
		size_t wanted = sizes_in_turn[cq->turns++ % COUNT_OF(sizes_in_turn)];
		size_t most = MIN(wanted, count - at);

		for (size = 1; size < most && can_join(&entries[at], &entries[at + size]);)
			size++;
		if (size > 1 && !block_make(cq, index + at, entries + at, size))
			return false;
	}
	return true;
}
