/* A trapped packet that no filter accepts goes to the first rule whose flow rule matches it. */
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "tests/unit/support/rule_trial.h"

#include <cmocka.h>

/* Rule i takes port i + 1, and the last takes all these ports and the next one. */
enum { TAKES = 500, LAST = TAKES };

static struct classifier *many_takes(struct rules_text *files)
{
	struct classifier *classifier;
	size_t bytes;
	char *text;
	FILE *out = open_memstream(&text, &bytes);

	for (unsigned i = 0; i < TAKES; i++)
		fprintf(out, "take t: ip6 and udp dst port %u\n", i + 1);
	fprintf(out, "take t: ip6 and udp dst portrange 0-511\n");
	fclose(out);
	classifier = classifier_of_text(files, text);
	free(text);
	assert_non_null(classifier);
	return classifier;
}

/* Fills one row, and notes it under each rule that should get it. */
static void add_frame(struct batch *batch, struct frame *frame, uint64_t *expected,
		      struct random *random)
{
	/* Few ports, so that several packets of a batch go to one rule, by either way. */
	static const uint16_t ports[] = { 1, 2, 64, 65, 256, 257, TAKES, TAKES + 1, 512 };
	struct frame_recipe recipe = { .ethertype = ETH_P_IPV6,
				       .extended = random_one_in(random, 2),
				       .extension = IPPROTO_DSTOPTS,
				       .dst_port = RANDOM_PICK(random, ports) };
	unsigned row = batch->count++, first = MIN(recipe.dst_port - 1, LAST);
	bool trapped = !random_one_in(random, 4);

	*frame = frame_make(&recipe);
	batch->packets[row] = frame_packet(frame);
	batch->packets[row].trapped = trapped;
	if (recipe.dst_port > 511)
		return;
	if (trapped || !recipe.extended)
		expected[first] |= UINT64_C(1) << row;
	if (!recipe.extended)
		expected[LAST] |= UINT64_C(1) << row;
}

static void test_each_packet_goes_to_the_rule_that_trapped_it(void **state)
{
	struct classifier *classifier = many_takes(*state);
	struct classifier_scratch *scratch = classifier_scratch_new(classifier);
	struct random random = random_seeded(1);

	for (unsigned round = 0; round < 200; round++) {
		struct batch batch = { .linktype = LINK_ETHERNET };
		uint64_t expected[TAKES + 1] = { 0 }, found[TAKES + 1] = { 0 };
		struct frame frames[BATCH_MAX];
		const struct rule_hit *hits;

		while (batch.count <= round % BATCH_MAX)
			add_frame(&batch, &frames[batch.count], expected, &random);
		for (size_t i = classifier_run(classifier, scratch, &batch, &hits); i--;) {
			assert_true(hits[i].packets && !found[hits[i].rule]);
			found[hits[i].rule] = hits[i].packets;
		}
		assert_memory_equal(found, expected, sizeof(found));
	}
	classifier_scratch_free(scratch);
	classifier_free(classifier);
}

int main(void)
{
	static const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_packet_goes_to_the_rule_that_trapped_it),
	};

	return cmocka_run_group_tests(tests, rules_text_open, rules_text_close);
}
