/* A packet socket's ring, as far as it needs no interface and no privilege. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "capture/packet_ring.h"

/* Last, because it has a macro named fail. */
#include <cmocka.h>

static void test_more_blocks_than_the_kernel_can_number_are_refused(void **state)
{
	static const struct live_config config = { .interface.name = "if0" };
	struct packet_ring ring;
	struct error err;

	(void)state;
	assert_int_equal(packet_ring_open(&ring, &config, (size_t)32769 * MIB, &err), -1);
	packet_ring_close(&ring);
	assert_non_null(strstr(err.what, "at most 32768 MiB, not 32769"));
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_more_blocks_than_the_kernel_can_number_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
