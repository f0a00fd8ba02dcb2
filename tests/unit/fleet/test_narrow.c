#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "fleet/flows/narrow.h"
#include "tests/unit/support/random.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { TEXT_BYTES = 8192, FILTERS = 400, RECORDS = 8 * BATCH_MAX };

static const char *const hosts[2][6] = {
	{ "10.0.0.1", "10.0.0.2", "10.1.0.1", "192.0.2.1", "0.0.0.0", "240.240.240.240" },
	{ "2001:db8::1", "2001:db8::2", "2001:db9::1", "::ffff:10.0.0.1", "::", "a00:1::" },
};
static const uint16_t ports[] = { 0, 8, 53, 80, 443, 1536, 0xf0f0 };
static const struct flow_ids any_flow;

static bool end_holds(const struct flow_box_end *end, const struct flow_tuple *tuple, unsigned at)
{
	if (end->has_addresses && (memcmp(tuple->addresses[at], end->first_address, 16) < 0 ||
				   memcmp(tuple->addresses[at], end->last_address, 16) > 0))
		return false;
	return !end->has_ports ||
	       (end->first_port <= tuple->ports[at] && tuple->ports[at] <= end->last_port);
}

/* As records.h defines it. */
static bool box_holds(const struct flow_box *box, const struct flow_tuple *tuple)
{
	if ((box->ip_version && box->ip_version != tuple->ip_version) ||
	    (box->only_not_ip && tuple->ip_version) ||
	    (box->only_lacks_ports && !tuple->lacks_ports) ||
	    (box->has_protocols &&
	     (tuple->protocol < box->first_protocol || tuple->protocol > box->last_protocol)))
		return false;
	return (end_holds(&box->ends[0], tuple, 0) && end_holds(&box->ends[1], tuple, 1)) ||
	       (end_holds(&box->ends[0], tuple, 1) && end_holds(&box->ends[1], tuple, 0));
}

static bool boxes_hold(const struct flow_boxes *boxes, const struct flow_tuple *tuple)
{
	for (size_t i = 0; i < boxes->count; i++)
		if (box_holds(&boxes->all[i], tuple))
			return true;
	return !boxes->count;
}

static struct flow_record make_record(struct random *random)
{
	static const uint16_t other_types[] = { 0, ETH_P_ARP, ETH_P_IP, ETH_P_IPV6, ETH_P_MPLS_UC };
	static const uint8_t protocols[] = { 1, 6, 6, 17, 17, 44, 47, 58, 132, 240 };
	struct flow_record record = { .packets = { 1, 1 } };
	struct flow_tuple *tuple = &record.tuple;
	bool is_v6 = random_one_in(random, 2);

	tuple->vlans[0] = random_one_in(random, 3) ? 5 : 0;
	if (random_one_in(random, 8)) {
		tuple->ethertype = RANDOM_PICK(random, other_types);
		return record;
	}
	tuple->ip_version = is_v6 ? 6 : 4;
	tuple->ethertype = random_one_in(random, 8) ? ETH_P_MPLS_UC : is_v6 ? ETH_P_IPV6 : ETH_P_IP;
	tuple->protocol = RANDOM_PICK(random, protocols);
	tuple->lacks_ports = random_one_in(random, 6);
	for (unsigned end = 0; end < 2; end++) {
		inet_pton(is_v6 ? AF_INET6 : AF_INET, RANDOM_PICK(random, hosts[is_v6]),
			  tuple->addresses[end]);
		tuple->ports[end] = tuple->lacks_ports ? 0 : RANDOM_PICK(random, ports);
	}
	return record;
}

static void write_filter(struct random *random, FILE *out, unsigned depth)
{
	static const char *const sides[] = { "", "", "src ", "dst " };
	static const char *const ranges[] = { "net 10.0.0.0/16", "net 224.0.0.0/3",
					      "net 2001:db8::/32", "net 10.0.0.1 mask 255.0.0.255",
					      "portrange 50-100" };
	static const char *const words[] = { "ip",	    "ip6",	    "arp",	 "tcp",
					     "udp",	    "icmp",	    "icmp6",	 "sctp",
					     "ip proto 47", "ip6 proto 44", "proto 240", "vlan 5" };
	unsigned kind = random_below(random, depth ? 8 : 4);

	fputs(random_one_in(random, 5) ? "not (" : "(", out);
	if (kind < 3)
		fputs(RANDOM_PICK(random, sides), out);
	if (kind == 0) {
		unsigned is_v6 = random_below(random, 2);

		fprintf(out, "host %s", RANDOM_PICK(random, hosts[is_v6]));
	} else if (kind == 1) {
		fprintf(out, "port %u", RANDOM_PICK(random, ports));
	} else if (kind < 4) {
		fputs(kind == 2 ? RANDOM_PICK(random, ranges) : RANDOM_PICK(random, words), out);
	} else {
		write_filter(random, out, depth - 1);
		fputs(random_one_in(random, 2) ? " and " : " or ", out);
		write_filter(random, out, depth - 1);
	}
	fputc(')', out);
}

static void test_no_record_that_passes_lies_outside_the_boxes(void **state)
{
	struct random random = random_seeded(1);
	unsigned passed = 0, ruled_out = 0;
	static struct flow_boxes boxes;

	(void)state;
	for (unsigned i = 0; i < FILTERS; i++) {
		char text[TEXT_BYTES];
		FILE *out = fmemopen(text, sizeof(text), "w");
		struct record_filter filter;
		struct error err;

		write_filter(&random, out, 3);
		fclose(out);
		if (!filter_suits_records(text))
			continue;
		if (record_filter_open(&filter, text, &any_flow, &err)) {
			assert_int_equal(err.kind, ERROR_FILTER_REJECTS_ALL);
			continue;
		}
		assert_false(flow_boxes_derive(&boxes, &filter, &err));
		for (unsigned j = 0; j < RECORDS; j++) {
			struct flow_record record = make_record(&random);
			bool is_held = boxes_hold(&boxes, &record.tuple);
			bool passes = record_filter_select(&filter, &record, 1);

			if (passes && !is_held)
				fail_msg("'%s' loses a record of IP version %u and protocol %u",
					 text, record.tuple.ip_version, record.tuple.protocol);
			passed += passes && boxes.count;
			ruled_out += !is_held;
		}
		record_filter_close(&filter);
	}
	assert_true(passed > FILTERS * RECORDS / 50 && ruled_out > FILTERS * RECORDS / 5);
}

static void derive(struct flow_boxes *boxes, const char *text)
{
	struct record_filter filter;
	struct error err;

	assert_false(record_filter_open(&filter, text, &any_flow, &err));
	assert_false(flow_boxes_derive(boxes, &filter, &err));
	record_filter_close(&filter);
}

static void test_a_host_is_looked_up_by_its_address(void **state)
{
	static const struct {
		const char *filter;
		size_t boxes; /* 0 for any number */
		bool names_hosts;
	} cases[] = {
		{ "host 192.0.2.7", 1, true },
		{ "dst host 2001:db8::1", 1, true },
		{ "host 192.0.2.7 or 192.0.2.9", 2, true },
		{ "host 192.0.2.7 and net 10.0.0.0/8 and tcp port 443", 0, true },
		{ "host 2001:db8::1 and not port 53", 0, true },
		{ "net 192.0.2.0/24", 1, false },
		{ "host 192.0.2.7 or port 53", 0, false },
		{ "not host 192.0.2.7", 0, false },
	};
	static struct flow_boxes boxes;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		derive(&boxes, cases[i].filter);
		if (flow_boxes_name_hosts(&boxes) != cases[i].names_hosts ||
		    (cases[i].boxes && boxes.count != cases[i].boxes))
			fail_msg("'%s' gives %zu boxes", cases[i].filter, boxes.count);
	}
}

static void test_more_hosts_than_boxes_are_widened(void **state)
{
	struct flow_tuple tuple = { .addresses = { { 192, 0, 2, 1 }, { 10, 0, 0, 7 } },
				    .ip_version = 4 };
	static struct flow_boxes boxes;
	char text[TEXT_BYTES], *at = text;

	(void)state;
	for (unsigned i = 0; i < 300; i++)
		at += sprintf(at, "%shost 10.%u.%u.7", i ? " or " : "", i / 100, i % 100 * 2);
	derive(&boxes, text);
	assert_false(boxes_hold(&boxes, &(struct flow_tuple){ .ip_version = 6 }));
	for (unsigned i = 0; i < 300; i++) {
		tuple.addresses[1][1] = (uint8_t)(i / 100);
		tuple.addresses[1][2] = (uint8_t)(i % 100 * 2);
		assert_true(boxes_hold(&boxes, &tuple));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_no_record_that_passes_lies_outside_the_boxes),
		cmocka_unit_test(test_a_host_is_looked_up_by_its_address),
		cmocka_unit_test(test_more_hosts_than_boxes_are_widened),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
