#include <arpa/inet.h>
#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/flow/community_id.h"
#include "format/flow/line.h"
#include "tests/unit/support/random.h"

/* The IDs are the ones that tshark gives. */
static void test_community_ids_are_those_of_other_tools(void **state)
{
	static const struct {
		uint8_t protocol;
		uint16_t ports[2];
		const char *id;
	} cases[] = {
		{ IPPROTO_TCP, { 3344, 1122 }, "1:wCb3OG7yAFWelaUydu0D+125CLM=" },
		{ IPPROTO_ICMP, { 8, 0 }, "1:1vNr+cVw7bzZ+tGsh2H7voBwaaY=" },
		{ IPPROTO_ICMP, { 3, 3 }, "1:LpbcOkCI0tVP+aO3QtYxJ5CoMcY=" },
		{ 89, { 0, 0 }, "1:2WuCaznI774jg4weVVv85M9PCug=" },
	};
	char text[COMMUNITY_ID_LENGTH + 1];

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct flow_tuple tuple = { .addresses = { { 5, 6, 7, 8 }, { 1, 2, 3, 4 } },
					    .ports = { cases[i].ports[0], cases[i].ports[1] },
					    .ip_version = 4,
					    .protocol = cases[i].protocol };

		assert_string_equal(community_id_format(&tuple, text), cases[i].id);
	}
}

/* Of any length, up to what Jansson holds. */
static uint64_t any_number(struct random *random)
{
	return random_next(random) >> (1 + random_below(random, 63));
}

static void make_record(struct random *random, struct flow_record *record)
{
	struct flow_tuple *tuple = &record->tuple;

	memset(record, 0, sizeof(*record));
	tuple->ip_version = RANDOM_PICK(random, ((uint8_t[]){ 0, 4, 6 }));
	tuple->protocol = tuple->ip_version ? (uint8_t)any_number(random) : 0;
	tuple->lacks_ports = tuple->ip_version && random_one_in(random, 4);
	tuple->ethertype = (uint16_t)any_number(random);
	for (unsigned end = 0; end < 2; end++) {
		if (tuple->ip_version)
			random_fill(random, tuple->addresses[end], tuple->ip_version == 4 ? 4 : 16);
		tuple->ports[end] = (uint16_t)any_number(random);
		record->packets[end] = any_number(random);
		record->bytes[end] = any_number(random);
	}
	for (unsigned i = random_below(random, FLOW_VLANS_MAX + 1); i--;)
		tuple->vlans[i] = (uint16_t)(1 + random_below(random, 4095));
	while (tuple->tunnel_count < FLOW_TUNNELS_MAX && random_one_in(random, 2))
		tuple->tunnel_ids[tuple->tunnel_count++] = (uint32_t)any_number(random);
	record->first_ns = any_number(random);
	record->last_ns = any_number(random);
	record->first_ns = MIN(record->first_ns, record->last_ns);
	record->tcp_flags = (uint8_t)any_number(random);
}

static void check_with_jansson(const char *line, size_t bytes, const struct flow_record *record)
{
	const struct flow_tuple *tuple = &record->tuple;
	json_t *root = json_loadb(line, bytes, JSON_REJECT_DUPLICATES, NULL);
	json_int_t last_ns, port, reverse_bytes;
	char address[INET6_ADDRSTRLEN];

	assert_false(json_unpack(root, "{sI sI sI}", "last_ns", &last_ns, "dst_port", &port,
				 "reverse_bytes", &reverse_bytes));
	assert_int_equal(last_ns, record->last_ns);
	assert_int_equal(port, tuple->ports[FLOW_DST]);
	assert_int_equal(reverse_bytes, record->bytes[FLOW_DST]);
	if (tuple->ip_version)
		assert_string_equal(json_string_value(json_object_get(root, "src")),
				    inet_ntop(tuple->ip_version == 4 ? AF_INET : AF_INET6,
					      tuple->addresses[FLOW_SRC], address,
					      sizeof(address)));
	json_decref(root);
}

static void test_a_line_is_json_and_reads_back_only_when_whole(void **state)
{
	struct random random = random_seeded(1);
	struct flow_record record, again;
	char line[FLOW_LINE_MAX];

	(void)state;
	for (unsigned i = 0; i < 3000; i++) {
		char *end, *cut;

		make_record(&random, &record);
		end = flow_line_write(line, &record);
		check_with_jansson(line, (size_t)(end - line), &record);
		assert_true(flow_line_read(line, end - 1, &again));
		assert_memory_equal(&again, &record, offsetof(struct flow_record, tcp_flags) + 1);
		assert_int_equal(flow_line_first_ns(line), record.first_ns);
		cut = line + random_below(&random, (uint32_t)(end - 1 - line));
		*cut = '\n';
		assert_false(flow_line_read(line, cut, &again));
	}
}

/* Recovery would keep it, and no search could then read the file. */
static void test_a_record_that_ends_before_it_begins_is_refused(void **state)
{
	struct flow_record record = { .first_ns = 2, .last_ns = 2 }, again;
	char line[FLOW_LINE_MAX];

	(void)state;
	assert_true(flow_line_read(line, flow_line_write(line, &record) - 1, &again));
	record.last_ns = 1;
	assert_false(flow_line_read(line, flow_line_write(line, &record) - 1, &again));
}

static void test_the_longest_line_fits(void **state)
{
	struct flow_record record, again;
	char line[2 * FLOW_LINE_MAX] = "";

	(void)state;
	memset(&record, 0xff, sizeof(record));
	record.tuple.ip_version = 6;
	record.tuple.lacks_ports = false;
	record.tuple.tunnel_count = FLOW_TUNNELS_MAX;
	assert_true(flow_line_read(line, flow_line_write(line, &record) - 1, &again));
	assert_true(strlen(line) + 20 <= FLOW_LINE_MAX);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_community_ids_are_those_of_other_tools),
		cmocka_unit_test(test_a_line_is_json_and_reads_back_only_when_whole),
		cmocka_unit_test(test_a_record_that_ends_before_it_begins_is_refused),
		cmocka_unit_test(test_the_longest_line_fits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
