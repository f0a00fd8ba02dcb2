/* The buddy allocator, beside a plain map of which pages are in use. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "base/pool.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { UNITS = 2 * POOL_BUFFER_MAX / POOL_BUFFER_MIN };

struct model {
	uint8_t *base;
	bool used[UNITS];
	size_t taken_bytes[UNITS]; /* at the first unit of each buffer */
};

/* The largest aligned free stretch, of at most `wanted`. */
static size_t largest_free(const struct model *model, size_t wanted)
{
	for (size_t units = wanted / POOL_BUFFER_MIN; units; units /= 2)
		for (size_t at = 0; at < UNITS; at += units)
			if (!memchr(model->used + at, true, units))
				return units * POOL_BUFFER_MIN;
	return 0;
}

static void take(struct pool *pool, struct model *model, struct random *random)
{
	size_t least = POOL_BUFFER_MIN << random_below(random, 5);
	size_t bytes = least << random_below(random, 5), expected = largest_free(model, bytes),
	       first;
	uint8_t *buffer = pool_take(pool, &bytes, least);

	if (expected < least) {
		assert_null(buffer);
		return;
	}
	assert_non_null(buffer);
	assert_int_equal(bytes, expected);
	first = (size_t)(buffer - model->base) / POOL_BUFFER_MIN;
	assert_in_range(first + bytes / POOL_BUFFER_MIN, 1, UNITS);
	assert_null(memchr(model->used + first, true, bytes / POOL_BUFFER_MIN));
	memset(model->used + first, true, bytes / POOL_BUFFER_MIN);
	model->taken_bytes[first] = bytes;
}

static void give(struct pool *pool, struct model *model, size_t from)
{
	while (from < UNITS && !model->taken_bytes[from])
		from++;
	if (from == UNITS)
		return;
	pool_give(pool, model->base + from * POOL_BUFFER_MIN, model->taken_bytes[from]);
	memset(model->used + from, false, model->taken_bytes[from] / POOL_BUFFER_MIN);
	model->taken_bytes[from] = 0;
}

static void test_buffers_never_overlap_and_free_space_is_always_found(void **state)
{
	struct random random = random_seeded(1);
	size_t bytes = POOL_BUFFER_MAX;
	struct error err;
	struct pool *pool = pool_new(POOL_BUFFER_MAX + 1, -1, &err);
	struct model model = { .base = pool_take(pool, &bytes, bytes) };

	(void)state;
	pool_give(pool, model.base, bytes);
	for (int step = 0; step < 20000; step++) {
		size_t free_units = 0;

		if (random_one_in(&random, 2))
			take(pool, &model, &random);
		else
			give(pool, &model, random_below(&random, UNITS));
		for (size_t i = 0; i < UNITS; i++)
			free_units += !model.used[i];
		assert_int_equal(pool_available_bytes(pool), free_units * POOL_BUFFER_MIN);
	}
	pool_free(pool);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_buffers_never_overlap_and_free_space_is_always_found),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
