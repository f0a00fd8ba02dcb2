/* The sums of the accounts. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/accounts.h"

#include <cmocka.h>

static void test_adapter_that_cannot_count_hides_no_loss_of_another(void **state)
{
	const struct source_account sources[] = {
		{ .lost = { .adapter = LOSS_UNKNOWN, .kernel = 1 } },
		{ .lost = { .adapter = 20, .kernel = 300 } },
	};
	struct accounts accounts = { .sources = sources, .source_count = ARRAY_SIZE(sources) };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++)
		losses_add(&accounts.lost, &sources[i].lost);
	assert_int_equal(accounts_lost(&accounts), 321);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_adapter_that_cannot_count_hides_no_loss_of_another),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
