/*
 * The index against libpcap, with one odd frame in each block, so that no other can cover for it.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/input/filter_query.h"
#include "format/index/builder.h"
#include "format/index/search.h"
#include "tests/unit/support/trial.h"

#include <cmocka.h>

enum { FRAMES = SEGMENT_BLOCKS + 100, RECORD_BYTES = 16384, FILTERS = 150 };

/* The capture is never read, so it is an empty file. */
static void write_index(const struct input *input, const struct frame *frames)
{
	struct index_builder *builder;
	char path[PATH_MAX];
	struct stat status;
	struct error err;
	uint64_t promised;

	assert_non_null(builder = index_builder_new(&err));
	assert_int_equal(index_builder_start(builder, input->name, input->handle.fd, &err), 0);
	promised = index_builder_bytes_max(builder, FRAMES, FRAMES * RECORD_BYTES);
	for (uint64_t i = 0; i < FRAMES; i++) {
		struct packet packet = frame_packet(&frames[i]);

		index_builder_add(builder, &packet, frames[i].linktype, (i + 1) * RECORD_BYTES);
	}
	assert_int_equal(fstat(input->handle.fd, &status), 0);
	assert_int_equal(index_builder_finish(builder, &status, true, &err), 0);
	index_builder_free(builder);
	assert_true(index_path(path, input->name) && !stat(path, &status));
	assert_in_range(status.st_size, promised * 3 / 4, promised);
}

/* Returns how many frames the index ruled out. */
static unsigned check_filter(const struct input *input, const struct frame *frames,
			     const struct trial *trial)
{
	struct index_query query = { 0 };
	struct excerpt excerpt = { 0 };
	unsigned ruled_out = 0;
	size_t next = 0;

	assert_int_equal(query_add_covers(&query, filter_linktype(trial->filter),
					  filter_cover(trial->filter), &(struct cover){ 0 }),
			 0);
	assert_int_equal(excerpt_narrow(&excerpt, input, &query), INDEX_SOUND);
	for (uint64_t i = 0; i < FRAMES; i++) {
		next += next < excerpt.count && excerpt.extents[next].end <= i * RECORD_BYTES;
		if (next < excerpt.count && excerpt.extents[next].start <= i * RECORD_BYTES)
			continue;
		trial_check(trial, &frames[i], !trial_accepts(trial, &frames[i]),
			    "the index rules out only what the filter rejects");
		ruled_out++;
	}
	excerpt_destroy(&excerpt);
	index_query_destroy(&query);
	return ruled_out;
}

static void test_index_never_loses_a_match(void **state)
{
	static const uint32_t linktypes[] = { LINK_ETHERNET, LINK_RAW, LINK_SLL, LINK_SLL2 };
	struct frame *frames = calloc(FRAMES, sizeof(*frames));
	char name[] = "/tmp/rcap-index-XXXXXX", path[PATH_MAX];
	struct input input = { .name = name,
			       .handle = { .ops = &local_input_ops, .fd = mkstemp(name) } };
	struct random random = random_seeded(1);

	(void)state;
	assert_true(frames && input.handle.fd >= 0 && index_path(path, name));
	for (size_t link = 0; link < ARRAY_SIZE(linktypes); link++) {
		unsigned ruled_out = 0;

		for (size_t i = 0; i < FRAMES; i++)
			frames[i] = frame_random(&random, linktypes[link]);
		write_index(&input, frames);
		for (unsigned i = 0; i < FILTERS; i++) {
			struct trial trial;

			trial_start_random(&trial, &random, linktypes[link]);
			ruled_out += check_filter(&input, frames, &trial);
			trial_end(&trial);
		}
		assert_true(ruled_out > FRAMES * FILTERS / 10);
	}
	unlink(path);
	unlink(name);
	close(input.handle.fd);
	free(frames);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_index_never_loses_a_match) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
