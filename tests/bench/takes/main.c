/*
 * Times the drain loop on 64-byte frames: with a command line's filter, and with two rules files
 * that fill the adapter with 1,024 flow rules, whose takes have 256 masks.
 *
 *	takes LOG2_RING_BYTES RUNS
 *
 * Prints "CASE NS_PER_PACKET" for each run of each case, in turns.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "capture/mlx5/cqe.h"
#include "capture/mlx5/steering/overlap.h"
#include "format/pcap/record.h"
#include "steer/classify/classifier.h"
#include "tests/bench/drain/pipeline.h"

enum { FRAME_BYTES = 64, AT_ADDRESSES = 26, AT_PORTS = 34, PREFIX_LENGTHS = 16 };

enum bench_case { FILTER_ONLY, TAKEN, COPIED, NEAR_MISS, CASE_COUNT };

static struct rings rings;
static struct overlap overlap;
static enum bench_case running;

static void print_net(FILE *out, const char *side, uint32_t address, unsigned bits)
{
	address &= UINT32_MAX << (32 - bits);
	fprintf(out, " and %s net %u.%u.%u.%u/%u", side, address >> 24, address >> 16 & 0xff,
		address >> 8 & 0xff, address & 0xff, bits);
}

/*
 * TAKEN has a rule for each flow. In the other cases the last flow rule is a capture's, and no take
 * matches. For COPIED they name other source ports. For NEAR_MISS each has one of its other fields
 * wrong, so that no field alone turns a frame away.
 */
static char *write_rules(enum bench_case which)
{
	size_t bytes;
	char *text;
	FILE *out = open_memstream(&text, &bytes);

	if (!out)
		err(1, "open_memstream");
	for (unsigned i = 0; i < PLAN_RULES_MAX - (which != TAKEN); i++) {
		unsigned wrong = which == NEAR_MISS ? 1 + i % 3 : 0;
		uint8_t frame[STREAM_FRAME_MAX];

		stream_build_frame(&rings.stream, i, frame);
		fprintf(out, "take main: ip and udp src port %u and udp dst port %u",
			load_be16(frame + AT_PORTS) + (which == COPIED ? rings.stream.flows : 0),
			load_be16(frame + AT_PORTS + 2) + (wrong == 1));
		print_net(out, "src", load_be32(frame + AT_ADDRESSES) ^ (wrong == 2) << 16,
			  32 - i % PREFIX_LENGTHS);
		print_net(out, "dst", load_be32(frame + AT_ADDRESSES + 4) ^ (wrong == 3) << 16,
			  32 - i / PREFIX_LENGTHS % PREFIX_LENGTHS);
		fprintf(out, "\n");
	}
	if (which != TAKEN)
		fprintf(out, "capture main: %s\n", FILTER);
	if (fclose(out))
		err(1, "cannot write the rules");
	return text;
}

/* Exits unless the rules are as many as promised, and take just what the case says. */
static void check_rules(const struct rule_set *set)
{
	size_t copies = set->rules[0].action == MATCH_COPY;

	if (set->count != PLAN_RULES_MAX || copies != (running != TAKEN) ||
	    flow_rules_count_masks(set->rules + copies, set->count - copies) != PLAN_TRAP_MASKS_MAX)
		errx(1, "the plan is not the largest");
	for (unsigned flow = 0; flow < rings.stream.flows; flow++) {
		uint8_t data[STREAM_FRAME_MAX];
		struct batch batch = { .count = 1, .packets = { { .data = data } } };
		struct match_key key;
		struct match frame;
		bool taken = false;

		batch.packets[0].caplen = stream_build_frame(&rings.stream, flow, data);
		frame = match_of_frame(batch.packets);
		for (size_t i = copies; i < set->count; i++)
			taken |= match_contains(&set->rules[i], &frame);
		match_keys_read(&key, &batch, 1);
		if (taken != (running == TAKEN) ||
		    rule_set_match(set, TABLES_TRAP, &key, 1) != taken)
			errx(1, "the verdict on flow %u is wrong", flow);
	}
}

/* What the mlx5 back end puts between a ring and its worker. */
static struct queue *wrap_ring(struct queue *ring, const struct classifier *classifier)
{
	struct rule_set *set;
	struct error error;
	struct plan plan;

	if (overlap_init(&overlap, &error) ||
	    classifier_plan(&plan, classifier, &(struct plan_options){ .mirror = true }, &error) ||
	    !(set = rule_set_new(plan.rules, plan.rule_count, &error)) ||
	    overlap_begin(&overlap, set, &error))
		errx(1, "%s", error.what);
	plan_free(&plan);
	overlap_cut(&overlap, 0);
	overlap_end(&overlap, 0);
	check_rules(set);
	return overlap_wrap(&overlap, ring, WAY_COMMON_RING);
}

static void run_case(struct pool *pool, enum bench_case which)
{
	static const char *const names[] = { "filter", "taken", "copied", "near-miss" };
	char *rules = which == FILTER_ONLY ? NULL : write_rules(which);
	struct pipeline_plan plan = { .rules = rules,
				      .per_queue = true,
				      .wrap = rules ? wrap_ring : NULL };

	running = which;
	for (uint32_t i = 0; i < rings.each[0].cqe_count; i++)
		rings.each[0].cqes[i].sop_drop_qpn = htobe32(which == TAKEN ? FLOW_TAG_TRAPPED : 0);
	printf("%s %.3f\n", names[which],
	       (double)pipeline_run(&rings, pool, &plan).drain_ns / (double)rings.stream.count);
	overlap_destroy(&overlap);
	memset(&overlap, 0, sizeof(overlap));
	free(rules);
}

int main(int argc, char **argv)
{
	struct error error;
	struct pool *pool;
	unsigned runs;

	if (argc != 3)
		errx(2, "usage: takes LOG2_RING_BYTES RUNS");
	rings_fill(&rings, 1, (unsigned)option_number('1', argv[1], 23, 31), FRAME_BYTES);
	runs = (unsigned)option_number('2', argv[2], 1, 1000);
	pool = pool_new(3 * rings.stream.count * (PCAP_RECORD_HEAD + FRAME_BYTES) + 64 * MIB, -1,
			&error);
	if (!pool)
		errx(1, "%s", error.what);
	pool_warm(pool, SIZE_MAX);
	for (unsigned run = 0; run < runs; run++)
		for (unsigned i = 0; i < CASE_COUNT; i++)
			run_case(pool, (run + i) % CASE_COUNT);
	return 0;
}
