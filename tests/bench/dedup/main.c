/*
 * Times the drain loop with and without dedup, on a million flows. No frame is a copy, so each is
 * hashed, entered in the table and written. A first run, which is not timed, offers each batch
 * twice, and must give the same output.
 *
 *	dedup FRAME_BYTES LOG2_RING_BYTES RUNS
 *
 * Prints "CASE NS_PER_PACKET" for each run of each case.
 */
#include <err.h>
#include <stdio.h>

#include "tests/bench/drain/pipeline.h"

#define RULES "dedup 1ms\ncapture o: " FILTER "\n"

enum { HOSTS = 1024 };

struct mirror {
	struct queue queue, *ring;
	struct batch copy;
	bool owes_copy;
};

static enum receive_result mirror_receive(struct queue *queue, struct batch *batch,
					  struct error *error)
{
	struct mirror *mirror = CONTAINER_OF(queue, struct mirror, queue);
	enum receive_result result;

	if (mirror->owes_copy) {
		mirror->owes_copy = false;
		*batch = mirror->copy;
		return RECEIVE_MORE;
	}
	result = mirror->ring->ops->receive(mirror->ring, batch, error);
	mirror->owes_copy = result == RECEIVE_MORE;
	mirror->copy = *batch;
	return result;
}

static void mirror_release(struct queue *queue)
{
	struct mirror *mirror = CONTAINER_OF(queue, struct mirror, queue);

	if (!mirror->owes_copy)
		mirror->ring->ops->release(mirror->ring);
}

static int mirror_arm(struct queue *queue)
{
	(void)queue;
	return -1;
}

static struct queue *twice(struct queue *ring, const struct classifier *classifier)
{
	static const struct queue_ops ops = { .receive = mirror_receive,
					      .release = mirror_release,
					      .arm = mirror_arm };
	static struct mirror mirror;

	(void)classifier;
	mirror = (struct mirror){ .queue.ops = &ops, .ring = ring };
	return &mirror.queue;
}

static void run_case(const char *name, const struct rings *rings, struct pool *pool,
		     const char *rules)
{
	struct pipeline_plan plan = { .rules = rules, .per_queue = true };

	printf("%s %.3f\n", name,
	       (double)pipeline_run(rings, pool, &plan).drain_ns / (double)rings->stream.count);
}

int main(int argc, char **argv)
{
	static struct rings rings;
	struct error error;
	struct pool *pool;

	if (argc != 4)
		errx(2, "usage: dedup FRAME_BYTES LOG2_RING_BYTES RUNS");
	rings_fill_to_hosts(
		&rings, 1, (unsigned)option_number('2', argv[2], 23, 31),
		(unsigned)option_number('1', argv[1], STREAM_FRAME_MIN, STREAM_FRAME_MAX), HOSTS);
	if (!(pool = pool_new(3 * rings.record_bytes + 64 * MIB, -1, &error)))
		errx(1, "%s", error.what);
	pool_warm(pool, SIZE_MAX);
	pipeline_run(&rings, pool,
		     &(struct pipeline_plan){ .rules = RULES, .wrap = twice, .per_queue = true });
	for (uint64_t runs = option_number('3', argv[3], 1, 1000); runs; runs--) {
		run_case("plain", &rings, pool, NULL);
		run_case("dedup", &rings, pool, RULES);
	}
	return 0;
}
