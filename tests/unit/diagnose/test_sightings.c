/* The self-test must tell receive offload from loss, and leave out the edges of its window. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/bytes.h"
#include "diagnose/selftest.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

enum { HEADER_BYTES = 54, FROM_NS = 100, INSIDE_NS = 150, UNTIL_NS = 200 };

struct segment {
	enum observer observer;
	uint32_t sequence, payload_bytes; /* no payload ends a list */
	uint64_t seen_ns;
};

static const uint8_t host_mac[6] = { 2, 0, 0, 0, 0, 1 };

static void add_segment(struct sightings *sightings, const struct segment *segment)
{
	uint8_t frame[1500] = { [12] = 8, [14] = 0x45, [23] = 6, [35] = 80, [46] = 0x50 };
	uint32_t bytes = HEADER_BYTES + segment->payload_bytes;
	struct packet packet = { .data = frame, .caplen = bytes, .wirelen = bytes };

	memcpy(frame, host_mac, sizeof(host_mac));
	store_be16(frame + 16, (uint16_t)(bytes - 14));
	store_be32(frame + 38, segment->sequence);
	assert_true(sightings_add(sightings, segment->observer, 0, &packet, segment->seen_ns));
}

static enum check_verdict verdict_of(const struct selftest *selftest, const char *name)
{
	const struct check *check = selftest->checks;

	while (strcmp(check->name, name) != 0)
		assert_true(++check < selftest->checks + selftest->count);
	return check->verdict;
}

static void test_offload_and_edges_are_told_from_loss(void **state)
{
	static const struct {
		const char *why;
		enum check_verdict host_keeps, copies;
		struct segment segments[4];
	} cases[] = {
		{ "GRO merged two, within the MTU",
		  CHECK_PASSED,
		  CHECK_PASSED,
		  { { BY_ALL_RULE, 0, 100, INSIDE_NS },
		    { BY_ALL_RULE, 100, 100, INSIDE_NS },
		    { BY_HOST_IN, 0, 200, INSIDE_NS } } },
		{ "the merged one came after the window",
		  CHECK_PASSED,
		  CHECK_PASSED,
		  { { BY_ALL_RULE, 0, 100, INSIDE_NS }, { BY_HOST_IN, 0, 200, UNTIL_NS + 1 } } },
		{ "the host lost one",
		  CHECK_FAILED,
		  CHECK_PASSED,
		  { { BY_ALL_RULE, 0, 100, INSIDE_NS } } },
		{ "the rule lost one",
		  CHECK_PASSED,
		  CHECK_FAILED,
		  { { BY_HOST_IN, 0, 200, INSIDE_NS } } },
		{ "each lost one, and neither is longer",
		  CHECK_FAILED,
		  CHECK_FAILED,
		  { { BY_ALL_RULE, 0, 100, INSIDE_NS }, { BY_HOST_IN, 100, 100, INSIDE_NS } } },
		{ "a frame repeats one from before the rules",
		  CHECK_PASSED,
		  CHECK_PASSED,
		  { { BY_HOST_IN, 0, 100, FROM_NS - 1 },
		    { BY_HOST_IN, 0, 100, INSIDE_NS },
		    { BY_ALL_RULE, 0, 100, INSIDE_NS } } },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct survey survey = { 0 };
		struct selftest selftest;
		struct error err;

		for (enum observer observer = 0; observer < ADAPTER_OBSERVERS; observer++)
			survey.probes[observer].is_live = true;
		assert_int_equal(sightings_init(&survey.sightings, host_mac, 1500, &err), 0);
		add_segment(&survey.sightings,
			    &(struct segment){ BY_ALL_RULE, 9000, 10, INSIDE_NS });
		add_segment(&survey.sightings,
			    &(struct segment){ BY_HOST_IN, 9000, 10, INSIDE_NS });
		for (const struct segment *at = cases[i].segments; at->payload_bytes; at++)
			add_segment(&survey.sightings, at);
		sightings_finish(&survey.sightings, FROM_NS, UNTIL_NS, 1);
		selftest_judge(&selftest, &survey);
		sightings_free(&survey.sightings);
		if (verdict_of(&selftest, "host-keeps") != cases[i].host_keeps ||
		    verdict_of(&selftest, "copies") != cases[i].copies)
			fail_msg("%s", cases[i].why);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_offload_and_edges_are_told_from_loss),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
