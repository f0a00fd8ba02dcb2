#include "tests/unit/support/cqe_block.h"

#include <string.h>

#include "base/bytes.h"

enum { AT_COUNT = 44, AT_STRIDE = 60, AT_OP = 63, CQE_BYTES = 64, COMPRESSED = 0x0c };
enum { MINI_AT_STRIDE = 2, MINI_AT_COUNT = 4, MINI_BYTES = 8, MINIS = 8 };

static size_t slot_offset(uint32_t cq_size, uint64_t index)
{
	return index % cq_size * CQE_BYTES;
}

void cqe_block_write(uint8_t *cq, const uint8_t *plain_cq, uint32_t cq_size, uint64_t index,
		     uint32_t count)
{
	const uint8_t *first = plain_cq + slot_offset(cq_size, index);
	uint8_t *title = cq + slot_offset(cq_size, index), op = first[AT_OP];

	memcpy(title, first, AT_OP);
	for (uint32_t i = 0; count > 1 && i < count; i++) {
		const uint8_t *plain = plain_cq + slot_offset(cq_size, index + i);
		uint8_t *array = cq + slot_offset(cq_size, index + (i < MINIS ? 1 : i - i % MINIS));
		uint8_t *mini = array + i % MINIS * MINI_BYTES;

		/* What is left of an array looks like a good CQE of the next lap. */
		if (i % MINIS == 0)
			memset(array, op ^ 1, CQE_BYTES);
		memcpy(mini + MINI_AT_STRIDE, plain + AT_STRIDE, 2);
		memcpy(mini + MINI_AT_COUNT, plain + AT_COUNT, 4);
	}
	if (count > 1) {
		store_be32(title + AT_COUNT, count);
		op |= COMPRESSED;
	}
	__atomic_store_n(title + AT_OP, op, __ATOMIC_RELEASE);
}
