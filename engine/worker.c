/*
 * A worker runs one loop, which takes no lock and allocates nothing. In each round it:
 *
 *  1. takes any orders from the control thread: a new router, or more queues;
 *  2. borrows one batch from each of its queues, passes it through any stages, has the router copy
 *     the packets into the lanes of their outputs, and gives the batch back;
 *  3. publishes its watermark, the time before which it expects no more packets, so that the
 *     writers can merge its records with those of other workers in time order;
 *  4. seals the chunks that have been open too long, which passes them to their writers;
 *  5. waits, if no queue had more.
 *
 * It waits in two ways. Just after a burst it naps for as long as the rings can go unread, which is
 * cheaper than being woken. If the nap brings nothing, it arms the queues and sleeps until a packet
 * arrives. It ends when it has been dismissed and all its queues have ended.
 */
#include "engine/worker.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "engine/stage/stages.h"

/*
 * A worker with no traffic still wakes this often: writers hold the other workers' records until
 * its watermark moves, and a packet socket announces no frame before its block is full.
 */
#define IDLE_SLEEP_NS (50 * NS_PER_MS)

/* A busy round takes about a microsecond, and reading the clock would add a twentieth. */
enum { ROUNDS_PER_CLOCK = 16 };

int worker_init(struct worker *worker, unsigned number, struct error *err)
{
	*worker = (struct worker){ .number = number };
	worker->worker_lanes.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (worker->worker_lanes.wake_fd < 0)
		return fail(err, errno, NULL, "cannot make worker %u", number);
	return 0;
}

void worker_destroy(struct worker *worker)
{
	if (worker->worker_lanes.wake_fd >= 0)
		close(worker->worker_lanes.wake_fd);
}

static struct passage passage_of(struct worker *worker, struct error *err)
{
	return (struct passage){
		.worker = worker->number,
		.router = worker->router,
		.matched = &worker->matched,
		.unmatched = &worker->unmatched,
		.counts = worker->stage_counts,
		.result = worker->is_complete ? ROUTE_COMPLETE : ROUTE_MORE,
		.err = err,
	};
}

/* Routes what the stages hold, but for those that are kept. Only a replay can fail in that. */
static enum route_result flush_stages(struct worker *worker, struct stage *const *kept,
				      struct error *err)
{
	struct passage passage = passage_of(worker, err);

	if (worker->router && worker->router->stages)
		stages_flush(&passage, kept);
	return passage.result;
}

static void follow_orders(struct worker *worker)
{
	struct orders *orders = &worker->orders;

	if (LIKELY(!atomic_load_explicit(&worker->has_orders, memory_order_acquire)))
		return;
	if (orders->router) {
		struct error ignored;

		flush_stages(worker, orders->router->stages, &ignored);
		/* The new router may lack some outputs, so pass on all that their lanes hold. */
		worker_lanes_seal(&worker->worker_lanes, TIME_NEVER);
		worker->router = orders->router;
	}
	for (unsigned i = 0; i < orders->queue_count; i++)
		worker->queues[worker->queue_count++] = orders->queues[i];
	orders->router = NULL;
	orders->queue_count = 0;
	atomic_store(&worker->has_orders, false);
}

/*
 * Gives up a queue that has ended, or has failed if `failure` is not NULL. Several workers can see
 * one source fail, and only the first writes the error.
 */
static void release_queue(struct worker *worker, unsigned index, const struct error *failure)
{
	struct attachment *attachment = worker->queues[index].attachment;

	if (failure && !atomic_exchange(&attachment->failure_claimed, true)) {
		attachment->error = *failure;
		atomic_store(&attachment->failed, true);
	}
	worker->queues[index] = worker->queues[--worker->queue_count];
	attachment->open_queues--;
	eventfd_write(worker->event_fd, 1);
}

static __attribute__((noinline)) enum receive_result
serve_stages(struct worker *worker, struct queue *queue, struct batch *batch, struct error *err)
{
	struct passage passage = passage_of(worker, err);

	stages_run(&passage, batch);
	queue->ops->release(queue);
	worker->is_complete = passage.result != ROUTE_MORE;
	if (passage.result == ROUTE_FAILED)
		return RECEIVE_FAILED;
	return worker->is_complete ? RECEIVE_ENDED : RECEIVE_MORE;
}

/* Returns the watermark, which may not pass a packet that a stage holds. */
static __attribute__((noinline)) uint64_t tick_stages(struct worker *worker, uint64_t watermark_ns)
{
	struct error ignored; /* a replay has no watermark, so nothing is due */
	struct passage passage = passage_of(worker, &ignored);

	return stages_tick(&passage, watermark_ns);
}

/* Moves one batch from a queue to the lanes. */
static enum receive_result serve_queue(struct worker *worker, struct queue *queue,
				       struct batch *batch, struct error *err)
{
	enum receive_result result;
	enum route_result routed = ROUTE_MORE;
	uint64_t matched = 0;

	batch->has_backlog = batch->has_gaps = false;
	batch->stripped = NULL;
	result = queue->ops->receive(queue, batch, err);
	if (result != RECEIVE_MORE)
		return result;
	if (UNLIKELY(worker->router->stages))
		return serve_stages(worker, queue, batch, err);
	if (batch->count)
		routed =
			worker->router->route(worker->router, worker->number, batch, &matched, err);
	queue->ops->release(queue);
	if (routed == ROUTE_FAILED)
		return RECEIVE_FAILED;
	counter_add(&worker->matched, mask_count(matched));
	counter_add(&worker->unmatched, batch->count - mask_count(matched));
	return routed == ROUTE_COMPLETE ? RECEIVE_ENDED : RECEIVE_MORE;
}

/* One batch from each queue. Returns whether any has more. */
static bool serve_queues(struct worker *worker)
{
	uint64_t watermark_ns = TIME_NEVER;
	bool busy = false;
	_Alignas(CACHE_LINE) struct batch batch;
	struct error err;

	/* Backwards, since release_queue() moves the last queue into the gap. */
	for (unsigned i = worker->queue_count; i--;) {
		struct queue *queue = worker->queues[i].queue;
		enum receive_result result = serve_queue(worker, queue, &batch, &err);

		if (result == RECEIVE_FAILED || result == RECEIVE_ENDED) {
			if (worker->queue_count == 1 &&
			    flush_stages(worker, NULL, &err) == ROUTE_FAILED)
				result = RECEIVE_FAILED;
			release_queue(worker, i, result == RECEIVE_FAILED ? &err : NULL);
			continue;
		}
		watermark_ns = MIN(watermark_ns, batch.watermark_ns);
		busy |= result == RECEIVE_MORE;
	}
	if (UNLIKELY(worker->queue_count && worker->router->stages))
		watermark_ns = tick_stages(worker, watermark_ns);
	/* A worker whose interface is absent has no queue, and must not hold the writers back. */
	worker_lanes_publish_watermark(&worker->worker_lanes,
				       worker->queue_count ? watermark_ns : clock_utc_ns());
	return busy;
}

/* `waits` has room for the worker's own descriptor after those of the queues. */
static void wait_on(struct worker *worker, struct pollfd *waits, unsigned queues, uint64_t most_ns)
{
	struct timespec timeout = timespec_from_ns(most_ns);
	eventfd_t wakes;

	waits[queues] = (struct pollfd){ worker->worker_lanes.wake_fd, POLLIN, 0 };
	if (ppoll(waits, queues + 1, &timeout, NULL) > 0 && waits[queues].revents)
		eventfd_read(worker->worker_lanes.wake_fd, &wakes);
}

/* Sleeps for as long as every queue can go unread. Returns false if one cannot at all. */
static bool nap(struct worker *worker, uint64_t most_ns)
{
	for (unsigned i = 0; i < worker->queue_count; i++)
		most_ns = MIN(most_ns, worker->queues[i].queue->nap_ns);
	if (most_ns)
		wait_on(worker, &(struct pollfd){ 0 }, 0, most_ns);
	return most_ns;
}

static void sleep_until_traffic(struct worker *worker, uint64_t most_ns)
{
	struct pollfd waits[WORKER_QUEUES_MAX + 1];

	for (unsigned i = 0; i < worker->queue_count; i++) {
		struct queue *queue = worker->queues[i].queue;

		waits[i] = (struct pollfd){ queue->ops->arm(queue), POLLIN, 0 };
		if (waits[i].fd < 0) /* packets have come meanwhile */
			return;
		most_ns = MIN(most_ns, queue->sleep_max_ns ?: most_ns);
	}
	wait_on(worker, waits, worker->queue_count, most_ns);
}

void worker_run(void *argument)
{
	struct worker *worker = argument;
	struct worker_lanes *worker_lanes = &worker->worker_lanes;
	uint64_t rounds = 0, now_ns = clock_steady_ns(), sealed_ns = 0,
		 check_ns = worker->seal_after_ns / 2;
	bool was_busy = false;

	/* The default slack of 50 us (prctl(2)) would double a short nap. */
	prctl(PR_SET_TIMERSLACK, 1000, 0, 0, 0);
	for (;;) {
		bool busy;

		follow_orders(worker);
		busy = serve_queues(worker);
		if (!worker->queue_count && atomic_load(&worker->dismissed))
			break;
		counter_add(&worker->rounds, 1);
		if (!busy || ++rounds % ROUNDS_PER_CLOCK == 0)
			now_ns = clock_steady_ns();
		if (now_ns - sealed_ns >= check_ns ||
		    atomic_load_explicit(&worker_lanes->hurried, memory_order_relaxed)) {
			worker_lanes_seal(worker_lanes, now_ns - worker->seal_after_ns);
			sealed_ns = now_ns;
		}
		if (!busy && !(was_busy && nap(worker, check_ns)))
			sleep_until_traffic(worker,
					    MIN(IDLE_SLEEP_NS, LIST_EMPTY(&worker_lanes->open_lanes)
								       ? worker->seal_after_ns
								       : check_ns));
		was_busy = busy;
	}
	worker_lanes_seal(worker_lanes, TIME_NEVER);
	worker_lanes_publish_watermark(worker_lanes, TIME_NEVER);
	atomic_store(&worker->ended, true);
	eventfd_write(worker->event_fd, 1);
}
