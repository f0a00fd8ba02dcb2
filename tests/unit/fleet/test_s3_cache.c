/* Whatever the cache is told to expect, it reads as the object's bytes in memory do. */
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "fleet/s3/cache.h"
#include "tests/unit/support/random.h"

#include <cmocka.h>

enum { OBJECT_BYTES = 6 << 20, READ_BYTES = 256 << 10, READERS = 4 };

static uint8_t contents[OBJECT_BYTES];
static _Atomic uint64_t requests, moved_bytes;
static uint64_t fails_from;

/* The object "N" is the contents from N on. */
static ssize_t get(const char *url, struct s3_object *object, void *to, size_t bytes,
		   uint64_t offset, struct error *err)
{
	size_t skipped = (size_t)(*url - '0');

	requests++;
	if (offset + bytes > fails_from) {
		error_set(err, ESTALE, NULL, "%s was replaced", url);
		return -1;
	}
	*object = (struct s3_object){ .size_bytes = OBJECT_BYTES - skipped, .etag = "e" };
	bytes = MIN(bytes, object->size_bytes - offset);
	memcpy(to, contents + skipped + offset, bytes);
	moved_bytes += bytes;
	return (ssize_t)bytes;
}

static struct object_cache *cache;

static struct cached_object *open_new(size_t cache_bytes)
{
	struct s3_object facts;

	cache_free(cache);
	requests = moved_bytes = 0;
	fails_from = UINT64_MAX;
	cache = cache_new(get, cache_bytes);
	assert_int_equal(cache_open(cache, cache_object(cache, "0"), &facts), 0);
	return cache_object(cache, "0");
}

static bool reads_right(const char *url, struct byte_range range, size_t step)
{
	size_t skipped = (size_t)(*url - '0');
	uint8_t buffer[READ_BYTES];

	while (range.start < range.end) {
		size_t bytes = MIN(step, range.end - range.start);
		size_t left = OBJECT_BYTES - MIN(skipped + range.start, OBJECT_BYTES);
		ssize_t got =
			cache_read(cache, cache_object(cache, url), buffer, bytes, range.start);

		if (!left)
			return !got;
		if (got <= 0 || (size_t)got > MIN(bytes, left) ||
		    (bytes <= INPUT_WHOLE_READ_MAX && (size_t)got != MIN(bytes, left)) ||
		    memcmp(buffer, contents + skipped + range.start, (size_t)got) != 0)
			return false;
		range.start += (uint64_t)got;
	}
	return true;
}

/* Returns NULL if a read was wrong. */
static void *read_at_random(void *context)
{
	static const char *const urls[] = { "0", "1", "2" };
	static const uint32_t lengths[] = { 600, 5000, 40000, 400000 };
	struct random *random = context;

	for (unsigned round = 0; round < 150; round++) {
		const char *url = RANDOM_PICK(random, urls);
		struct cached_object *object = cache_object(cache, url);
		size_t count = random_below(random, 8);
		struct byte_range ranges[8];
		struct s3_object facts;

		for (size_t i = 0; i < count; i++) {
			ranges[i].start = random_below(random, OBJECT_BYTES + 10000);
			ranges[i].end = ranges[i].start +
					random_below(random, RANDOM_PICK(random, lengths));
		}
		cache_prefetch(cache, object);
		if (cache_open(cache, object, &facts))
			return NULL;
		if (!random_one_in(random, 3))
			cache_expect(cache, object, ranges, count,
				     random_one_in(random, 2) ? EXPECT_STREAM : EXPECT_LOOKUPS);
		for (size_t i = 0; i < count; i++)
			if (!random_one_in(random, 4) &&
			    !reads_right(url, ranges[i],
					 random_one_in(random, 2) ? 4000 : READ_BYTES))
				return NULL;
	}
	return context;
}

static void test_threads_read_the_right_bytes_in_any_room(void **state)
{
	static const size_t sizes[] = { 1, 1 * MIB, 64 * MIB };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct random randoms[READERS];
		pthread_t threads[READERS];
		void *results[READERS];

		open_new(sizes[i]);
		for (size_t j = 0; j < READERS; j++) {
			randoms[j] = random_seeded(i * READERS + j);
			assert_false(
				pthread_create(&threads[j], NULL, read_at_random, &randoms[j]));
		}
		for (size_t j = 0; j < READERS; j++)
			pthread_join(threads[j], &results[j]);
		for (size_t j = 0; j < READERS; j++)
			assert_non_null(results[j]);
	}
}

static void test_stream_moves_its_ranges_once_and_no_more(void **state)
{
	struct cached_object *object = open_new(16 * MIB);
	struct byte_range ranges[50];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		ranges[i] = (struct byte_range){ (i + 1) * 100000, (i + 1) * 100000 + 17000 };
	cache_expect(cache, object, ranges, ARRAY_SIZE(ranges), EXPECT_STREAM);
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
		assert_true(reads_right("0", ranges[i], 16 * KIB));
	assert_int_equal(requests, 1 + ARRAY_SIZE(ranges));
	assert_int_equal(moved_bytes, 16 * KIB + ARRAY_SIZE(ranges) * 17000);
}

static void test_whole_object_comes_once_in_large_requests(void **state)
{
	static const struct byte_range all = { 0, UINT64_MAX };

	(void)state;
	for (size_t expected = 0; expected < 2; expected++) {
		struct cached_object *object = open_new(64 * MIB);

		cache_expect(cache, object, &all, expected, EXPECT_STREAM);
		assert_true(reads_right("0", all, 16 * KIB));
		assert_in_range(requests, 2, expected ? 3 : 10);
		assert_int_equal(moved_bytes, OBJECT_BYTES);
	}
}

static void test_close_lookups_share_a_request_and_are_kept(void **state)
{
	static const struct byte_range pages[] = { { 902000, 902516 },
						   { 100000, 100516 },
						   { 900000, 900516 } };
	struct cached_object *object = open_new(MIB);

	(void)state;
	for (int again = 0; again < 2; again++) {
		cache_expect(cache, object, pages, ARRAY_SIZE(pages), EXPECT_LOOKUPS);
		for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
			assert_true(reads_right("0", pages[i], 516));
		assert_int_equal(requests, 3);
	}
}

static void test_failure_is_no_end_of_file_and_is_not_asked_again(void **state)
{
	struct cached_object *object = open_new(MIB), *missing = cache_object(cache, "1");
	struct s3_object facts;
	struct error err;
	uint8_t page[516];

	(void)state;
	assert_false(cache_explain(cache, object, &err));
	fails_from = 16 * KIB;
	for (int again = 0; again < 2; again++) {
		assert_int_equal(cache_read(cache, object, page, sizeof(page), fails_from - 1), -1);
		assert_int_equal(errno, ESTALE);
	}
	assert_true(cache_explain(cache, object, &err));
	assert_string_equal(err.what, "0 was replaced");
	cache_note_missing(cache, missing);
	assert_int_equal(cache_open(cache, missing, &facts), -1);
	assert_int_equal(errno, ENOENT);
	assert_int_equal(requests, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_threads_read_the_right_bytes_in_any_room),
		cmocka_unit_test(test_stream_moves_its_ranges_once_and_no_more),
		cmocka_unit_test(test_whole_object_comes_once_in_large_requests),
		cmocka_unit_test(test_close_lookups_share_a_request_and_are_kept),
		cmocka_unit_test(test_failure_is_no_end_of_file_and_is_not_asked_again),
	};
	struct random random = random_seeded(1);
	int failures;

	random_fill(&random, contents, sizeof(contents));
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	cache_free(cache);
	return failures;
}
