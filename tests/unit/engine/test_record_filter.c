#include <setjmp.h>
#include <stdarg.h>

#include "engine/flows/record_filter.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

/*
 * Without these a search still gives the right rows, but parses every line and reads every packet.
 */
static void test_an_address_narrows_the_lines_and_the_packets(void **state)
{
	static const struct {
		const char *filter, *needle, *for_packets;
	} cases[] = {
		{ "host 192.0.2.7", "\"192.0.2.7\"", "ip net 192.0.2.7/32" },
		{ "src net 10.1.0.0/16 and tcp", "\"10.1.", "ip net 10.1.0.0/16" },
		{ "vlan 5 and dst host 192.0.2.7", "\"192.0.2.7\"", "ip net 192.0.2.7/32" },
		{ "host 2001:db8::1", "\"2001:db8::1\"", "ip6 net 2001:db8::1/128" },
		{ "host 192.0.2.7 or port 53", NULL, "" },
		{ "not host 192.0.2.7", NULL, "" },
	};
	static const struct flow_ids any;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct flow_reading reading = { 0 };
		char text[PACKET_FILTER_BYTES];
		struct record_filter filter;
		struct error err;

		assert_false(record_filter_open(&filter, cases[i].filter, &any, &err));
		record_filter_needles(&filter, &reading);
		record_filter_for_packets(&filter, text);
		record_filter_close(&filter);
		assert_string_equal(text, cases[i].for_packets);
		assert_int_equal(reading.needle_count, !!cases[i].needle);
		if (cases[i].needle)
			assert_string_equal(reading.needles[0], cases[i].needle);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_an_address_narrows_the_lines_and_the_packets),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
