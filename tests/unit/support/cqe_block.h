/*
 * Compresses CQEs as a card does, by offsets that are written out to check the product's structs.
 */
#ifndef RCAP_TESTS_CQE_BLOCK_H
#define RCAP_TESTS_CQE_BLOCK_H

#include <stdint.h>

/*
 * Writes the `count` plain CQEs that start at `index` in one CQ into the same slots of another, as
 * a block; or as it is, if there is just one. Holes keep what they held, and op_own comes last.
 */
void cqe_block_write(uint8_t *cq, const uint8_t *plain_cq, uint32_t cq_size, uint64_t index,
		     uint32_t count);

#endif
