/*
 * Times the drain loop at 64 bytes, and again with the same frames in VXLAN and `decap all`. The
 * inner frames are of a million flows, and both cases must write the same records.
 *
 *	decap LOG2_RING_BYTES RUNS
 *
 * Prints "CASE NS_PER_PACKET" for each run of each case.
 */
#include <err.h>
#include <stdio.h>

#include "tests/bench/drain/pipeline.h"

enum { FRAME_BYTES = 64, HOSTS = 977 };

int main(int argc, char **argv)
{
	static const struct pipeline_plan plans[] = {
		{ .per_queue = true },
		{ .rules = "interface a decap all\ncapture o: " FILTER "\n", .per_queue = true },
	};
	static struct rings rings[2];
	unsigned log_bytes;
	struct error error;
	struct pool *pool;

	if (argc != 3)
		errx(2, "usage: decap LOG2_RING_BYTES RUNS");
	log_bytes = (unsigned)option_number('1', argv[1], 23, 31);
	rings_fill_to_hosts(&rings[0], 1, log_bytes, FRAME_BYTES, HOSTS);
	rings_fill_in_vxlan(&rings[1], log_bytes, FRAME_BYTES, HOSTS);
	if (!(pool = pool_new(3 * rings->record_bytes + 64 * MIB, -1, &error)))
		errx(1, "%s", error.what);
	pool_warm(pool, SIZE_MAX);
	for (uint64_t runs = option_number('2', argv[2], 1, 1000); runs--;)
		for (unsigned i = 0; i < 2; i++)
			printf("%s %.3f\n", i ? "decap" : "plain",
			       (double)pipeline_run(&rings[i], pool, &plans[i]).drain_ns /
				       (double)rings[i].stream.count);
	return 0;
}
