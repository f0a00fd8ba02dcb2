/* What a series of files makes of the writer's ticks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "writer/file/path_sink.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

static void count_and_remove(void *context, const struct closed_file *file)
{
	++*(unsigned *)context;
	unlink(file->path);
}

/* Once the workers have ended, no record is still to come from before the end of time. */
static void test_stopping_opens_no_file_in_the_future(void **state)
{
	static struct link_table links = { .count = 1, .links = { { .linktype = LINK_ETHERNET } } };
	char directory[] = "/tmp/rcap-test-XXXXXX", path[64];
	unsigned files = 0;
	struct file_sink_config config = {
		.path = path,
		.fd = -1,
		.format = { .encoding = PCAP_NANO, .snaplen = SNAPLEN_MAX, .links = &links },
		.rotation.period_ns = 3600 * NS_PER_S,
		.closed = count_and_remove,
		.context = &files,
	};
	struct error err;
	struct sink *sink;

	(void)state;
	assert_non_null(mkdtemp(directory));
	snprintf(path, sizeof(path), "%s/%%s.pcap", directory);
	sink = path_sink_open(&config, &err);
	assert_non_null(sink);
	assert_int_equal(sink->ops->tick(sink, TIME_NEVER - NS_PER_S, &err), SINK_OPEN);
	assert_int_equal(sink->ops->finish(sink, &err), SINK_OPEN);
	sink->ops->free(sink);
	assert_int_equal(rmdir(directory), 0);
	assert_int_equal(files, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_stopping_opens_no_file_in_the_future),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
