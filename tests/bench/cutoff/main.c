/*
 * Times the drain loop at 64 bytes with and without a cut-off, when both directions of a million
 * flows are live and no two packets in a row share a flow. No flow reaches the limit, so each
 * packet is both looked up and copied.
 *
 *	cutoff LOG2_RING_BYTES RUNS
 *
 * Prints "CASE NS_PER_PACKET" for each run of each case, and "state BYTES_PER_FLOW".
 */
#include <err.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/resource.h>

#include "engine/output/output.h"
#include "tests/bench/drain/pipeline.h"

enum { FRAME_BYTES = 64, HOSTS = 1954, DIRECTIONS = HOSTS * 1024 };

/* Offers the first frame of each direction, and returns how many this limit cuts off. */
static uint64_t offer_each(struct output_stages *stages, const struct stream *stream,
			   uint32_t limit)
{
	struct batch batch = { .count = BATCH_MAX, .linktype = LINK_ETHERNET };
	static uint8_t frames[BATCH_MAX][FRAME_BYTES];
	uint64_t cut = 0;

	for (uint64_t n = 0; n < DIRECTIONS; n += BATCH_MAX) {
		for (unsigned i = 0; i < BATCH_MAX; i++) {
			stream_build_frame(stream, n + i, frames[i]);
			batch.packets[i] = (struct packet){ .data = frames[i],
							    .time_ns = EPOCH_NS,
							    .caplen = FRAME_BYTES,
							    .wirelen = FRAME_BYTES };
		}
		stages->shared->batch->parsed = 0;
		cut += mask_count(
			cutoff_judge(stages->shared->cutoff,
				     (struct cutoff_limit){ stages->limit.name_hash, limit },
				     stages->shared->batch, &batch, UINT64_MAX)
				.cut);
	}
	return cut;
}

static double peak_resident_bytes(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (double)usage.ru_maxrss * KIB;
}

static void visit(struct output *output, const struct rings *rings, bool after)
{
	struct output_stages *stages = output_stages(output, 0);

	if (!after) {
		offer_each(stages, &rings->stream, 1);
		return;
	}
	/* Only a flow that was live, and had a packet in the rings too, has two frames. */
	if (counter_read(&stages->untracked) ||
	    offer_each(stages, &rings->stream, 2 * FRAME_BYTES) !=
		    MIN(rings->stream.count, (uint64_t)DIRECTIONS))
		errx(1, "the table has lost count");
}

static void run_case(const char *name, const struct rings *rings, struct pool *pool,
		     const struct pipeline_plan *plan)
{
	printf("%s %.3f\n", name,
	       (double)pipeline_run(rings, pool, plan).drain_ns / (double)rings->stream.count);
}

int main(int argc, char **argv)
{
	static const struct pipeline_plan plain = { .per_queue = true }, cutoff = {
		.rules = "output o cutoff 20kB\ncapture o: " FILTER "\n",
		.visit = visit,
		.per_queue = true,
	};
	static struct rings rings;
	struct error error;
	struct pool *pool;
	uint64_t runs;

	if (argc != 3)
		errx(2, "usage: cutoff LOG2_RING_BYTES RUNS");
	rings_fill_to_hosts(&rings, 1, (unsigned)option_number('1', argv[1], 23, 31), FRAME_BYTES,
			    HOSTS);
	runs = option_number('2', argv[2], 1, 1000);
	if (!(pool = pool_new(3 * rings.record_bytes + 64 * MIB, -1, &error)))
		errx(1, "%s", error.what);
	pool_warm(pool, SIZE_MAX);
	/* Or the second run would clear, and so touch, tables that the first left untouched. */
	mallopt(M_MMAP_THRESHOLD, 128 * KIB);
	for (uint64_t run = 0; run < runs; run++) {
		double before;

		run_case("plain", &rings, pool, &plain);
		before = peak_resident_bytes();
		run_case("cutoff", &rings, pool, &cutoff);
		if (!run)
			printf("state %.1f\n", (peak_resident_bytes() - before) * 2 / DIRECTIONS);
	}
	return 0;
}
