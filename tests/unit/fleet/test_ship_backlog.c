/* What the shipper finds in a directory, what it remembers of it, and the keys that it makes. */
#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/guard/lock.h"
#include "base/hash.h"
#include "fleet/s3/s3.h"
#include "fleet/ship/backlog.h"
#include "fleet/ship/layout.h"

#include <cmocka.h>

#define ALL_WISHES (SCAN_STORED | SCAN_FAILED | SCAN_UNSEEN | SCAN_YOUNG_TOO)

static char root[64], *const roots[] = { root };
static struct ship_backlog backlog;

static int make_root(void **state)
{
	(void)state;
	strcpy(root, "/tmp/rcap-test-XXXXXX");
	backlog = (struct ship_backlog){ .roots = roots, .root_count = 1, .queue_max = 4 };
	return !mkdtemp(root) || chdir(root);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static int remove_root(void **state)
{
	(void)state;
	ship_backlog_clear(&backlog);
	return chdir("/") || nftw(root, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* A capture with no packets. Returns its descriptor. */
static int make_open(const char *name, time_t modified_s)
{
	static const uint32_t header[] = { 0xa1b2c3d4, 2 | 4 << 16, 0, 0, 65535, 1 };
	int fd = open(name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	assert_int_equal(write(fd, header, sizeof(header)), sizeof(header));
	assert_int_equal(futimens(fd, (struct timespec[2]){ { 1, 0 }, { modified_s, 0 } }), 0);
	return fd;
}

static void make(unsigned sequence, const char *suffix, time_t modified_s)
{
	char name[64];

	snprintf(name, sizeof(name), "all-20260102T030405Z-%08u.pcap%s", sequence, suffix);
	close(make_open(name, modified_s));
}

static size_t scan(unsigned wishes)
{
	struct error err;

	assert_int_equal(ship_backlog_scan(&backlog, wishes, &err), 0);
	return backlog.count;
}

static void note(size_t index, enum file_progress progress)
{
	ship_backlog_look_beside(backlog.queue[index]);
	ship_backlog_note(backlog.queue[index], progress, true);
}

static void test_a_long_backlog_comes_oldest_first_and_once(void **state)
{
	enum { FILES = 50 };
	unsigned shipped = 0;

	(void)state;
	for (unsigned i = 0; i < FILES; i++)
		make(i * 7 % FILES + 1, "", 1000 + i * 7 % FILES / 3);
	while (scan(ALL_WISHES)) {
		assert_true(backlog.count <= backlog.queue_max);
		assert_int_equal(ship_backlog_sum(&backlog).files, FILES - shipped);
		assert_int_equal(backlog.has_more, FILES - shipped > backlog.count);
		for (size_t i = 0; i < backlog.count; i++) {
			assert_int_equal(backlog.queue[i]->sequence, ++shipped);
			note(i, shipped % 2 ? PROGRESS_SETTLED : PROGRESS_DONE);
		}
	}
	assert_int_equal(shipped, FILES);
	assert_int_equal(ship_backlog_sum(&backlog).bytes, 0);
}

static void test_files_that_wait_for_something_let_the_others_pass(void **state)
{
	(void)state;
	for (unsigned i = 1; i <= 5; i++)
		make(i, "", i);
	assert_int_equal(scan(0), 4);
	for (size_t i = 0; i < 4; i++)
		note(i, i ? PROGRESS_STORED : PROGRESS_FAILED);
	assert_int_equal(scan(0), 1);
	assert_int_equal(backlog.queue[0]->sequence, 5);
	note(0, PROGRESS_SETTLED);
	assert_int_equal(scan(SCAN_STORED), 3);
	assert_int_equal(scan(SCAN_FAILED), 1);
	assert_int_equal(ship_backlog_sum(&backlog).files, 4);
	assert_int_equal(ship_backlog_sum(&backlog).failed_files, 1);
}

static void test_a_later_index_brings_its_capture_back(void **state)
{
	(void)state;
	make(1, "", 1);
	make(1, ".json", 1);
	assert_int_equal(scan(ALL_WISHES), 1);
	note(0, PROGRESS_SETTLED);
	for (unsigned i = 0; i < 3; i++)
		assert_int_equal(scan(ALL_WISHES), 0);
	make(1, ".rcapidx", 2);
	assert_int_equal(scan(ALL_WISHES), 1);
	assert_int_equal(ship_backlog_sum(&backlog).files, 0);
	note(0, PROGRESS_SETTLED);
	assert_int_equal(scan(ALL_WISHES), 0);
}

/* A search must know that it lacks the file for all of its time. */
static void test_a_file_of_any_name_waits_from_its_first_packet(void **state)
{
	static const uint32_t record[] = { 500, 0, 4, 4, 0 };
	int fd = make_open("tcpdump.pcap", 0);

	(void)state;
	assert_int_equal(write(fd, record, sizeof(record)), sizeof(record));
	close(fd);
	assert_int_equal(scan(ALL_WISHES), 1);
	assert_int_equal(ship_backlog_sum(&backlog).first_ns, 500 * NS_PER_S);
}

static void test_only_closed_files_wait(void **state)
{
	int ring = make_open("ring.pcap0", 1);

	(void)state;
	assert_true(guard_lock_file(ring));
	make(1, "", 1);
	make(1, ".gz", 2); /* a hook is at work */
	make(1, ".damaged", 1);
	make(2, ".part", 1);
	make(2, ".mending", 1);
	close(make_open("tcpdump.pcap", time(NULL) + 1));
	assert_int_equal(scan(ALL_WISHES), 2);
	assert_int_equal(backlog.queue[0]->sequence, 1);
	assert_string_equal(backlog.queue[1]->name, "tcpdump.pcap");
	note(0, PROGRESS_SETTLED);
	note(1, PROGRESS_DONE);
	close(ring);
	assert_int_equal(scan(ALL_WISHES), 1);
	note(0, PROGRESS_DONE);
	assert_int_equal(scan(ALL_WISHES), 0);
	close(make_open("ring.pcap0", 2));
	assert_int_equal(scan(ALL_WISHES), 1);
}

static void test_a_directory_is_followed_once_and_again_when_it_returns(void **state)
{
	(void)state;
	assert_int_equal(symlink("all", "link"), 0);
	for (unsigned i = 0; i < 2; i++) {
		assert_int_equal(mkdir("all", 0700), 0);
		close(make_open("all/a.pcap", 1));
		assert_int_equal(scan(ALL_WISHES), 1);
		assert_false(unlink("all/a.pcap") || rmdir("all"));
		assert_int_equal(scan(ALL_WISHES), 0);
	}
}

static void test_progress_equals_a_plain_array(void **state)
{
	enum { KEYS = 200 };
	enum file_progress twin[KEYS] = { 0 };
	struct progress_set set = { 0 };
	unsigned seed = 1;

	(void)state;
	for (unsigned pass = 0; pass < 100; pass++) {
		progress_begin_pass(&set);
		for (unsigned key = 0; key < KEYS; key++)
			if (rand_r(&seed) % 8)
				assert_int_equal(progress_find(&set, hash_mix(1, key)), twin[key]);
			else
				twin[key] = PROGRESS_NONE;
		progress_end_pass(&set);
		for (unsigned key = 0; key < KEYS; key++)
			if (rand_r(&seed) % 3 == 0)
				progress_note(&set, hash_mix(1, key),
					      twin[key] = rand_r(&seed) % (PROGRESS_SETTLED + 1));
		assert_true(set.count <= KEYS);
	}
	progress_clear(&set);
}

static void fill_randomly(char *text, unsigned *seed)
{
	size_t length = 1 + (size_t)rand_r(seed) % 70;

	for (size_t i = 0; i < length; i++)
		text[i] = (char)(rand_r(seed) % 2 ? "./=%+a"[rand_r(seed) % 6]
						  : 1 + rand_r(seed) % 255);
	text[length] = '\0';
}

static void test_any_name_makes_a_key_that_gives_it_back(void **state)
{
	struct object_key key = { "r 1", 5, 6, 0xab, "all.pcap" }, back;
	char url[LAYOUT_URL_MAX];
	struct error err;
	unsigned seed = 1;

	(void)state;
	assert_string_equal(layout_object_url(url, "s3://bucket/p/", &key),
			    "s3://bucket/p/v1/r=201/00000000000000000005-00000000000000000006-"
			    "00000000000000ab/all.pcap");
	for (unsigned i = 0; i < 2000; i++) {
		fill_randomly(key.recorder, &seed);
		fill_randomly(key.name, &seed);
		layout_object_url(url, "s3://bucket", &key);
		assert_int_equal(s3_url_check(url, &err), 0);
		assert_true(layout_parse(url, "s3://bucket/", &back));
		assert_string_equal(back.recorder, key.recorder);
		assert_string_equal(back.name, key.name);
		/* Whatever else is accepted is a key too. */
		url[(size_t)rand_r(&seed) % strlen(url)] = "/=-0\0"[rand_r(&seed) % 5];
		if (layout_parse(url, "s3://bucket", &back))
			assert_string_equal(layout_object_url((char[LAYOUT_URL_MAX]){ 0 },
							      "s3://bucket", &back),
					    url);
	}
	memset(key.name, ' ', NAME_MAX);
	assert_true(layout_may_be_cut(layout_object_url(url, "s3://bucket", &key)));
	assert_true(strlen(basename(url)) + strlen(".rcapidx") <= NAME_MAX);
}

#define IN_DIRECTORY(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(test_a_long_backlog_comes_oldest_first_and_once),
		IN_DIRECTORY(test_files_that_wait_for_something_let_the_others_pass),
		IN_DIRECTORY(test_a_later_index_brings_its_capture_back),
		IN_DIRECTORY(test_a_file_of_any_name_waits_from_its_first_packet),
		IN_DIRECTORY(test_only_closed_files_wait),
		IN_DIRECTORY(test_a_directory_is_followed_once_and_again_when_it_returns),
		cmocka_unit_test(test_progress_equals_a_plain_array),
		cmocka_unit_test(test_any_name_makes_a_key_that_gives_it_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
