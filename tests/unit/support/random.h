/* Seeded random numbers, so that a failing property test fails the same way each time. */
#ifndef RCAP_TESTS_RANDOM_H
#define RCAP_TESTS_RANDOM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

struct random {
	uint64_t state;
};

/* RCAP_TEST_SEED in the environment is added to the seed, to explore other cases. */
struct random random_seeded(uint64_t seed);

uint64_t random_next(struct random *random);
uint32_t random_below(struct random *random, uint32_t limit);
bool random_one_in(struct random *random, uint32_t odds);
void random_fill(struct random *random, void *bytes, size_t count);

#define RANDOM_PICK(random, array) ((array)[random_below(random, ARRAY_SIZE(array))])

#endif
