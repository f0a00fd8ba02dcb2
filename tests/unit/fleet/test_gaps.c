#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "fleet/flows/gaps.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

#define NOW_NS (1800000000 * NS_PER_S)
#define AGO(minutes) (NOW_NS - (minutes)*FLOW_MINUTE_NS)
#define RUNNING .heard_ns = NOW_NS, .interval_ns = 10 * NS_PER_S, .ships_flows = true
#define ENDED(minutes) .heard_ns = AGO(minutes), .ships_flows = true
#define FILE_OF(first, last) .span = { AGO(first), AGO(last) }

enum { SAID_BYTES = 4096 };

static void keep_line(void *said, const char *line)
{
	snprintf(strchr(said, '\0'), SAID_BYTES - strlen(said), "%s\n", line);
}

static unsigned tell(struct gap_search search, char said[SAID_BYTES])
{
	struct notifier notifier = { keep_line, said };

	*said = '\0';
	search.now_ns = NOW_NS;
	search.notifier = &notifier;
	return gaps_tell(&search);
}

static void test_what_one_recorder_lacks(void **state)
{
	static const struct {
		const char *why, *said; /* "" for nothing */
		unsigned certain;
		struct recorder_report report;
		struct time_window window;
		struct shipped_file file, other; /* by default, whole */
		bool needs_packets;
	} cases[] = {
		{ "--once has just run", "", 0, .report = { ENDED(1) } },
		{ "it ended long ago", "warning: nothing has been heard from r", 0,
		  .report = { ENDED(60) } },
		{ "but after the window", "", 0, .report = { ENDED(60) },
		  .window = { 0, AGO(90) } },
		{ "it was killed", "warning: nothing has been heard from r", 0,
		  .report = { ENDED(5), .interval_ns = 10 * NS_PER_S } },
		{ "its last minutes are in an open file", "may not be shipped yet from r", 0,
		  .report = { RUNNING }, .file = { FILE_OF(9, 4), .has_flows = true } },
		{ "which is after the window", "", 0, .report = { RUNNING },
		  .window = { 0, AGO(5) }, .file = { FILE_OF(9, 4), .has_flows = true } },
		{ "a file has just been closed", "may not be shipped yet", 0,
		  .report = { RUNNING, .flows_waiting_ns = AGO(5) } },
		{ "which was asked for", "lacks files of recorder r", 1,
		  .report = { RUNNING, .flows_waiting_ns = AGO(5) }, .window = { 0, AGO(2) } },
		{ "and nothing is left to ship it", "lacks files of recorder r", 1,
		  .report = { ENDED(1), .flows_waiting_ns = AGO(5) } },
		{ "a dead recorder's backlog ends where it died", "warning: nothing has been heard",
		  0, .report = { ENDED(60), .flows_waiting_ns = AGO(70) },
		  .window = { AGO(30), 0 } },
		{ "captures wait that have more than the flow files", "lacks files of recorder r",
		  1, .report = { ENDED(1), .captures_waiting_ns = AGO(9) },
		  .file = { FILE_OF(9, 4), .has_flows = true, .has_sidecar = true } },
		{ "or no more", "", 0, .report = { ENDED(1), .captures_waiting_ns = AGO(9) },
		  .file = { FILE_OF(9, 4), .has_flows = true, .has_sidecar = true,
			    .sidecar.scope.every_packet = true } },
		{ "a backlog", "lacks files of recorder r", 1,
		  .report = { RUNNING, .flows_waiting_ns = AGO(100) } },
		{ "after the window", "", 0, .report = { RUNNING, .flows_waiting_ns = AGO(100) },
		  .window = { 0, AGO(100) } },
		{ "of the other kind of file", "", 0,
		  .report = { ENDED(1), .captures_waiting_ns = AGO(100) },
		  .file = { FILE_OF(100, 2), .has_flows = true } },
		{ "after the flow output was taken away", "lacks files of recorder r", 1,
		  .report = { ENDED(1), .captures_waiting_ns = AGO(100) } },
		{ "which a fetch needs", "lacks files of recorder r", 1,
		  .report = { ENDED(1), .captures_waiting_ns = AGO(100) }, .needs_packets = true },
		{ "and so does a recorder with no flows", "lacks files of recorder r", 1,
		  .report = { .heard_ns = NOW_NS, .captures_waiting_ns = AGO(100) } },
		{ "retention was quicker", "lacks 3 files of recorder r", 1, .report = { ENDED(1) },
		  .file = { FILE_OF(9, 4), .has_flows = true, .state = SHIPPED_LOST,
			    .lost_files = 3 } },
		{ "at another time", "", 0, .report = { ENDED(1) }, .window = { AGO(3), 0 },
		  .file = { FILE_OF(9, 4), .has_flows = true, .state = SHIPPED_LOST } },
		{ "for captures, which flow files stand for", "", 0, .report = { ENDED(1) },
		  .file = { FILE_OF(9, 4), .state = SHIPPED_LOST },
		  .other = { FILE_OF(9, 4), .has_flows = true } },
		{ "but not those of a later time", "lacks 1 file of recorder r", 1,
		  .report = { ENDED(1) }, .file = { FILE_OF(9, 4), .state = SHIPPED_LOST },
		  .other = { FILE_OF(3, 2), .has_flows = true } },
		{ "a capture is in no store",
		  "1 capture of recorder r, whose shipper had no --store", 1,
		  .report = { ENDED(1) }, .file = { FILE_OF(9, 4) }, .needs_packets = true },
		{ "there are only flows", "recorder r, which ships no captures", 1,
		  .report = { ENDED(1) }, .file = { FILE_OF(9, 4), .has_flows = true },
		  .needs_packets = true },
		{ "the window reaches past --keep", "warning: --keep may have removed", 0,
		  .report = { ENDED(1), .pruned_ns = AGO(60) }, .window = { AGO(61), 0 } },
		{ "no window asks for what is kept", "", 0,
		  .report = { ENDED(1), .pruned_ns = AGO(60) } },
		{ "it cannot ship a file", "warning: some files of r fail", 0,
		  .report = { ENDED(1), .unreadable_files = 1 } },
	};
	char said[SAID_BYTES];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct recorder_status recorder = { .name = "r", .report = cases[i].report };
		struct shipped_file files[] = { cases[i].file, cases[i].other };
		size_t count = 0;
		unsigned certain;

		for (; count < ARRAY_SIZE(files) && files[count].span.last_ns; count++) {
			files[count].recorder = "r";
			files[count].state = files[count].state ?: SHIPPED_WHOLE;
		}
		certain = tell(
			(struct gap_search){ .recorders =
						     &(struct recorder_list){ &recorder, 1, 1 },
					     .files = &(struct shipped_files){ files, count, 0 },
					     .window = cases[i].window,
					     .needs_packets = cases[i].needs_packets },
			said);
		if (certain != cases[i].certain || !strstr(said, cases[i].said) ||
		    (*said && !*cases[i].said))
			fail_msg("%s: %u certain, and it said: %s", cases[i].why, certain, said);
	}
}

static void test_many_silent_recorders_share_a_line(void **state)
{
	static struct recorder_status recorders[100];
	char said[SAID_BYTES];

	(void)state;
	for (unsigned i = 0; i < ARRAY_SIZE(recorders); i++) {
		memset(recorders[i].name, 'r', RECORDER_NAME_MAX);
		snprintf(recorders[i].name + RECORDER_NAME_MAX - 2, 3, "%02u", i);
		recorders[i].report = (struct recorder_report){ ENDED(60) };
	}
	assert_false(tell(
		(struct gap_search){
			.recorders = &(struct recorder_list){ recorders, ARRAY_SIZE(recorders), 0 },
			.files = &(struct shipped_files){ 0 } },
		said));
	assert_non_null(strstr(said, " more since "));
	assert_ptr_equal(strchr(said, '\n'), strrchr(said, '\n'));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_what_one_recorder_lacks),
		cmocka_unit_test(test_many_silent_recorders_share_a_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
