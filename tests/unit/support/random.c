#include "tests/unit/support/random.h"

#include <stdlib.h>
#include <string.h>

struct random random_seeded(uint64_t seed)
{
	const char *extra = getenv("RCAP_TEST_SEED");

	return (struct random){ seed + (extra ? strtoull(extra, NULL, 0) << 32 : 0) };
}

/* SplitMix64. */
uint64_t random_next(struct random *random)
{
	uint64_t mixed = random->state += UINT64_C(0x9e3779b97f4a7c15);

	mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
	return mixed ^ mixed >> 31;
}

uint32_t random_below(struct random *random, uint32_t limit)
{
	return random_next(random) % limit;
}

bool random_one_in(struct random *random, uint32_t odds)
{
	return !random_below(random, odds);
}

void random_fill(struct random *random, void *bytes, size_t count)
{
	for (size_t at = 0; at < count; at += sizeof(uint64_t)) {
		uint64_t word = random_next(random);

		memcpy((uint8_t *)bytes + at, &word, MIN(sizeof(word), count - at));
	}
}
