/* The shipped workers and writers, over filled rings. */
#ifndef TESTS_BENCH_DRAIN_PIPELINE_H
#define TESTS_BENCH_DRAIN_PIPELINE_H

#include <pthread.h>

#include "base/pool.h"
#include "capture/queue.h"
#include "steer/classify/classifier.h"
#include "tests/bench/drain/rings.h"

#define EPOCH_NS (1700000000 * NS_PER_S) /* of the first frame */

struct output;

struct pipeline_plan {
	/*
	 * A rules file that gives each frame to one output; or NULL for a command line with FILTER.
	 */
	const char *rules;
	unsigned (*output_of_flow)(
		unsigned flow); /* by the order of the rules; NULL for the first */
	/* If not NULL, returns the queue that a worker reads instead of a ring. */
	struct queue *(*wrap)(struct queue *ring, const struct classifier *classifier);
	/*
	 * If not NULL, called with the first output before the workers start, and after they end.
	 */
	void (*visit)(struct output *output, const struct rings *rings, bool after);
	bool per_queue;
};

struct pipeline_times {
	uint64_t drain_ns; /* by the clock, until every record is in a sealed chunk */
	uint64_t cpu_ns;   /* of workers and writers, without the check of the output */
};

/* The pool must hold the output three times. Exits if the output is not the stream, in order. */
struct pipeline_times pipeline_run(const struct rings *rings, struct pool *pool,
				   const struct pipeline_plan *plan);

pthread_t start_pinned(int cpu, void *(*run)(void *), void *argument);

#endif
