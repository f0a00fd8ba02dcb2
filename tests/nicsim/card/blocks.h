/*
 * CQE compression. A block of n CQEs takes n slots: a title, which is the first CQE with n for its
 * byte_cnt, and arrays of eight short entries in slot 1 and in every eighth slot. The other slots
 * are holes, and keep what they held (Linux en_rx.c:mlx5e_decompress_cqes_start).
 */
#ifndef NICSIM_CARD_BLOCKS_H
#define NICSIM_CARD_BLOCKS_H

#include "tests/nicsim/card/cq.h"

enum { BLOCK_CQES_MAX = 64 };

/*
 * Turns some runs of the stamped entries into blocks. They are bound for the slots from `index` on,
 * and are at most a ring. False if the client's ring is gone.
 */
bool blocks_compress(struct cq *cq, uint64_t index, struct cqe *entries, size_t count);

#endif
