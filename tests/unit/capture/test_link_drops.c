/* The count of an interface's own drops, over counters that reset. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "base/macros.h"
#include "capture/netdev/link_drops.h"

#include <cmocka.h>

static void test_total_never_wraps_or_falls(void **state)
{
	static const struct {
		const char *why;
		uint64_t readings[4], total;
	} cases[] = {
		{ "earlier drops are not this capture's", { 900, 900, 900, 900 }, 0 },
		{ "a steady rise", { 900, 901, 905, 905 }, 5 },
		{ "a reset just before the stop", { 900, 900, 900, 0 }, 0 },
		{ "drops on both sides of a reset", { 900, 910, 3, 7 }, 17 },
		{ "a 32-bit counter that wraps", { UINT32_MAX - 1, UINT32_MAX, 2, 2 }, 3 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct link_drops drops = { 0 };
		struct link_counters before = { .kind = DEVICE_PLAIN }, now = before;

		for (size_t j = 1; j < ARRAY_SIZE(cases[i].readings); j++) {
			before.values[CAUSE_CRC] = cases[i].readings[j - 1];
			now.values[CAUSE_CRC] = cases[i].readings[j];
			link_drops_note(&drops, &before, &now);
		}
		if (missed_by_cause(&drops.missed, CAUSE_CRC) != cases[i].total)
			fail_msg("%s", cases[i].why);
	}
}

static void test_frame_that_a_driver_counts_twice_is_missed_once(void **state)
{
	const struct link_counters before = { .kind = DEVICE_PLAIN };
	const struct link_counters igb = {
		.kind = DEVICE_PLAIN,
		.values = { [CAUSE_MISSED] = 5, [COUNTER_FIFO] = 7, [COUNTER_RX_DROPPED] = 100 },
	};
	struct link_drops drops = { 0 };

	(void)state;
	link_drops_note(&drops, &before, &igb);
	assert_int_equal(loss_count_shown(missed_dropped(&drops.missed)), 7);
	assert_int_equal(drops.rx_dropped, 100);
}

static void test_unwanted_frame_that_comes_during_a_reading_is_no_drop(void **state)
{
	(void)state;
	for (uint64_t in_first = 0; in_first <= 3; in_first++) {
		struct unwanted unwanted = { 0 };
		struct loss_count real = unwanted_subtract(&unwanted, 10 + in_first, 10, 3);

		loss_count_add(&real, unwanted_subtract(&unwanted, 3 - in_first, 0, 0));
		assert_int_equal(loss_count_shown(real), 0);
		assert_int_equal(unwanted_subtract(&unwanted, 4, 0, 0).packets, 4);
	}
}

static void test_kernel_knows_loopback_and_not_a_missing_interface(void **state)
{
	enum { LOOPBACK_INDEX = 1 };
	struct link_drops drops = { 0 };

	(void)state;
	errno = 0;
	/* A kernel refuses in its reply, and never the sending itself. */
	if (!link_counters_read(&(struct link_counters){ .index = LOOPBACK_INDEX }) &&
	    errno == EOPNOTSUPP) {
		print_message("skipped: this emulator does not pass RTM_GETSTATS on\n");
		skip();
	}
	link_drops_update(&drops, INT32_MAX);
	assert_int_equal(loss_count_shown(missed_dropped(&drops.missed)), LOSS_UNKNOWN);
	drops = (struct link_drops){ 0 };
	link_drops_update(&drops, LOOPBACK_INDEX);
	assert_int_equal(loss_count_shown(missed_dropped(&drops.missed)), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_total_never_wraps_or_falls),
		cmocka_unit_test(test_frame_that_a_driver_counts_twice_is_missed_once),
		cmocka_unit_test(test_unwanted_frame_that_comes_during_a_reading_is_no_drop),
		cmocka_unit_test(test_kernel_knows_loopback_and_not_a_missing_interface),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
