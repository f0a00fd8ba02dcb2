#include "writer/trigger.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"

/* Beside the output's own memory, for the merge to copy into. */
#define STAGING_BYTES (2 * POOL_BUFFER_MAX)

/* Open chunks and a window's ragged edges then take only a small part of the memory. */
enum { CHUNKS_PER_LANE_MIN = 16 };
/* Above this a replay waits for its writer. A batch can add a window for each packet. */
enum { REPLAY_WINDOWS_MAX = WINDOWS_MAX - BATCH_MAX - 2 };

/* A worker's firings that are not yet in a window. */
struct pending {
	_Alignas(CACHE_LINE) pthread_mutex_t lock;
	struct firings firings;
	atomic_bool has_some;
};

/* Oldest first, linked by `next`. */
struct chunk_queue {
	struct chunk *first, **end;
};

struct trigger {
	struct trigger_config config;
	const struct link *link;
	struct pool *pool;
	struct inbox *inbox;
	size_t history_bytes; /* the most that is held outside windows */
	uint64_t tick_ns;     /* of the records' stamps */
	struct pending *pending;
	unsigned workers;

	pthread_mutex_t lock; /* for the rest; taken before a worker's own */
	struct chunk_queue held, wanted;
	_Atomic size_t held_bytes;
	uint64_t latest_ns;
	uint64_t armed_ns;   /* since when it has been given packets */
	uint64_t reach_ns;   /* no packet from this time on has left the memory */
	uint64_t evicted_ns; /* the same, of those that left it for want of room */
	struct counter expired, times_fired;
	atomic_uint window_count;
	struct windows windows;
};

static void queue_clear(struct chunk_queue *queue)
{
	queue->first = NULL;
	queue->end = &queue->first;
}

static void queue_append(struct chunk_queue *queue, struct chunk *chunk)
{
	chunk->next = NULL;
	*queue->end = chunk;
	queue->end = &chunk->next;
}

/*
 * A part of the memory stays free for what comes after a firing, while the past is being written:
 * the share that `after` has of the window, but from a quarter to a half.
 */
static size_t history_bytes(const struct trigger_config *config)
{
	double share = (double)config->before_ns /
		       MAX((double)config->before_ns + (double)config->after_ns, 1);

	return (size_t)((double)config->memory_bytes * MIN(MAX(share, 0.5), 0.75));
}

struct trigger *trigger_new(const struct trigger_config *config, const struct link *link,
			    unsigned workers, int numa_node, struct error *err)
{
	struct trigger *trigger = calloc(1, sizeof(*trigger));

	if (!trigger ||
	    !(trigger->pending = array_new_unshared(workers, sizeof(*trigger->pending)))) {
		fail(err, ENOMEM, NULL, "cannot allocate an output");
		free(trigger);
		return NULL;
	}
	trigger->config = *config;
	trigger->link = link;
	trigger->history_bytes = history_bytes(config);
	trigger->workers = workers;
	pthread_mutex_init(&trigger->lock, NULL);
	for (unsigned i = 0; i < workers; i++)
		pthread_mutex_init(&trigger->pending[i].lock, NULL);
	queue_clear(&trigger->held);
	queue_clear(&trigger->wanted);
	if ((trigger->pool = pool_new(config->memory_bytes + STAGING_BYTES, numa_node, err)))
		return trigger;
	err->remedy = "give the output less `memory`";
	trigger_free(trigger);
	return NULL;
}

void trigger_free(struct trigger *trigger)
{
	if (!trigger)
		return;
	for (unsigned i = 0; i < trigger->workers; i++)
		pthread_mutex_destroy(&trigger->pending[i].lock);
	pthread_mutex_destroy(&trigger->lock);
	pool_free(trigger->pool);
	free(trigger->pending);
	free(trigger);
}

const struct trigger_config *trigger_config(const struct trigger *trigger)
{
	return &trigger->config;
}

uint64_t trigger_now_ns(const struct trigger *trigger)
{
	return clock_utc_ns() + (uint64_t)trigger->link->clock_lead_ns;
}

uint64_t trigger_expired(const struct trigger *trigger)
{
	return counter_read(&trigger->expired);
}

uint64_t trigger_times_fired(const struct trigger *trigger)
{
	return counter_read(&trigger->times_fired);
}

/* As a record holds it. */
static uint64_t stamp(const struct trigger *trigger, uint64_t time_ns)
{
	return trigger->tick_ns == 1 ? time_ns : time_ns - time_ns % NS_PER_US;
}

/* Puts each chunk of the list with the wanted or the held ones. */
static void sort_chunks(struct trigger *trigger, struct chunk *list)
{
	for (struct chunk *chunk = list, *next; chunk; chunk = next) {
		next = chunk->next;
		if (windows_overlap(&trigger->windows, stamp(trigger, chunk->oldest_ns),
				    stamp(trigger, chunk->newest_ns))) {
			queue_append(&trigger->wanted, chunk);
		} else {
			queue_append(&trigger->held, chunk);
			trigger->held_bytes += chunk->buffer_bytes;
		}
	}
}

static void note_windows(struct trigger *trigger)
{
	trigger->window_count = trigger->windows.count;
	trigger->inbox->is_armed = !trigger->windows.count && !trigger->inbox->waits;
}

static void add_window(struct trigger *trigger, const struct firings *fired)
{
	struct window window = {
		.fired = *fired,
		.from_ns = fired->first_ns - MIN(trigger->config.before_ns, fired->first_ns),
		.to_ns = fired->last_ns + trigger->config.after_ns,
	};
	struct chunk *held = trigger->held.first;

	window.reached_ns = MAX(window.from_ns, trigger->reach_ns);
	window.memory_was_short = trigger->evicted_ns > window.from_ns;
	/* Further back only some queues' packets are left, and a file with holes would mislead. */
	window.start_ns = MIN(window.reached_ns, fired->first_ns);
	window.reached_ns = MAX(window.reached_ns, MIN(trigger->armed_ns, fired->first_ns));
	windows_add(&trigger->windows, window);
	counter_add(&trigger->times_fired, fired->times);
	note_windows(trigger);
	queue_clear(&trigger->held);
	trigger->held_bytes = 0;
	sort_chunks(trigger, held);
}

/* Brings the windows and the chunks up to date. Firings come first, since they save chunks. */
static void collect(struct trigger *trigger)
{
	struct chunk *sealed = inbox_take(trigger->inbox);

	for (struct pending *pending = trigger->pending;
	     pending < trigger->pending + trigger->workers; pending++) {
		struct firings fired;

		if (!pending->has_some)
			continue;
		pthread_mutex_lock(&pending->lock);
		fired = pending->firings;
		pending->has_some = false;
		pthread_mutex_unlock(&pending->lock);
		add_window(trigger, &fired);
	}
	for (const struct chunk *chunk = sealed; chunk; chunk = chunk->next)
		trigger->latest_ns = chunk->newest_ns;
	sort_chunks(trigger, sealed);
}

/* Returns the time after its last packet. */
static uint64_t expire_oldest(struct trigger *trigger)
{
	struct chunk *chunk = trigger->held.first;
	uint64_t end_ns = stamp(trigger, chunk->newest_ns) + trigger->tick_ns;

	if (!(trigger->held.first = chunk->next))
		queue_clear(&trigger->held);
	trigger->held_bytes -= chunk->buffer_bytes;
	trigger->reach_ns = MAX(trigger->reach_ns, end_ns);
	counter_add(&trigger->expired, chunk->packets);
	inbox_recycle(trigger->inbox, chunk);
	return end_ns;
}

static bool is_full(const struct trigger *trigger)
{
	return trigger->inbox->pool_bytes >= trigger->config.memory_bytes;
}

/* A replay waits for its writer instead, so that its files do not depend on the disk's speed. */
static bool must_evict(const struct trigger *trigger)
{
	return trigger->held_bytes > trigger->history_bytes ||
	       (trigger->held_bytes && is_full(trigger) && !trigger->inbox->waits);
}

static bool make_room(void *context)
{
	struct trigger *trigger = context;

	/* Behind a slow disk every batch comes here, and there is nothing to take the lock for. */
	if (is_full(trigger) && !trigger->held_bytes && !trigger->inbox->newest)
		return false;
	pthread_mutex_lock(&trigger->lock);
	collect(trigger);
	while (must_evict(trigger)) {
		uint64_t end_ns = expire_oldest(trigger);

		trigger->evicted_ns = MAX(trigger->evicted_ns, end_ns);
	}
	pthread_mutex_unlock(&trigger->lock);
	return !is_full(trigger);
}

void trigger_attach(struct trigger *trigger, struct inbox *inbox)
{
	size_t share = trigger->config.memory_bytes / trigger->workers / CHUNKS_PER_LANE_MIN;

	trigger->inbox = inbox;
	trigger->tick_ns = encoding_tick_ns(inbox->encoding);
	inbox->pool = trigger->pool;
	inbox->memory = (struct own_memory){ make_room, trigger, pool_buffer_size(share / 2 + 1) };
	note_windows(trigger);
}

void trigger_warm(struct trigger *trigger)
{
	pool_warm(trigger->pool, SIZE_MAX);
	trigger_arm(trigger);
}

void trigger_arm(struct trigger *trigger)
{
	pthread_mutex_lock(&trigger->lock);
	trigger->armed_ns = trigger_now_ns(trigger);
	pthread_mutex_unlock(&trigger->lock);
}

static void collect_now(struct trigger *trigger)
{
	pthread_mutex_lock(&trigger->lock);
	collect(trigger);
	pthread_mutex_unlock(&trigger->lock);
}

/* Whether a firing at this time has a window that overlaps theirs. */
static bool belongs(const struct trigger *trigger, const struct firings *fired, uint64_t time_ns)
{
	uint64_t length_ns = trigger->config.before_ns + trigger->config.after_ns;

	return time_ns > fired->last_ns ? time_ns - fired->last_ns <= length_ns
					: time_ns >= fired->first_ns;
}

static void await_writer(struct trigger *trigger, struct worker_lanes *worker_lanes)
{
	while (trigger->window_count > REPLAY_WINDOWS_MAX) {
		worker_lanes_seal(worker_lanes, TIME_NEVER);
		wakeup_signal(&trigger->inbox->wakeup);
		wakeup_wait(&worker_lanes->refilled, NS_PER_MS);
	}
}

void trigger_fire(struct trigger *trigger, struct lane *lane, unsigned worker,
		  const struct batch *batch, uint64_t mask, unsigned line, const char *filter)
{
	struct pending *pending = &trigger->pending[worker];
	struct firings *fired = &pending->firings;

	if (trigger->inbox->waits)
		await_writer(trigger, lane->worker_lanes);
	pthread_mutex_lock(&pending->lock);
	for (; mask; mask &= mask - 1) {
		uint64_t time_ns = stamp(trigger, batch->packets[__builtin_ctzll(mask)].time_ns);

		if (pending->has_some && !belongs(trigger, fired, time_ns)) {
			pthread_mutex_unlock(&pending->lock);
			collect_now(trigger);
			pthread_mutex_lock(&pending->lock);
		}
		if (!pending->has_some) {
			*fired = (struct firings){ .first_ns = time_ns, .line = line };
			snprintf(fired->filter, sizeof(fired->filter), "%s", filter);
			pending->has_some = true;
		}
		fired->last_ns = MAX(fired->last_ns, time_ns);
		fired->times++;
	}
	pthread_mutex_unlock(&pending->lock);
	if (trigger->inbox->is_armed)
		wakeup_signal(&trigger->inbox->wakeup);
}

void trigger_fire_now(struct trigger *trigger)
{
	uint64_t now_ns = stamp(trigger, trigger_now_ns(trigger));

	pthread_mutex_lock(&trigger->lock);
	add_window(trigger,
		   &(struct firings){
			   .first_ns = now_ns, .last_ns = now_ns, .times = 1, .commands = 1 });
	pthread_mutex_unlock(&trigger->lock);
	wakeup_signal(&trigger->inbox->wakeup);
}

void trigger_poll(struct trigger *trigger, uint64_t expire_before_ns, struct trigger_news *news)
{
	pthread_mutex_lock(&trigger->lock);
	collect(trigger);
	while (trigger->held.first && trigger->held.first->newest_ns < expire_before_ns)
		expire_oldest(trigger);
	*news = (struct trigger_news){ trigger->wanted.first, trigger->windows.count,
				       trigger->windows.all[0], trigger->latest_ns };
	queue_clear(&trigger->wanted);
	pthread_mutex_unlock(&trigger->lock);
}

/* Every firing that joins a window adds to its count. */
static bool is_unchanged(const struct trigger *trigger, const struct window *polled)
{
	const struct window *first = trigger->windows.all;

	return first->start_ns == polled->start_ns && first->fired.times == polled->fired.times;
}

bool trigger_begin_window(struct trigger *trigger, const struct window *polled)
{
	bool begins;

	pthread_mutex_lock(&trigger->lock);
	begins = trigger->windows.has_begun = trigger->windows.all[0].start_ns == polled->start_ns;
	pthread_mutex_unlock(&trigger->lock);
	return begins;
}

bool trigger_end_window(struct trigger *trigger, const struct window *polled)
{
	bool ends;

	pthread_mutex_lock(&trigger->lock);
	if ((ends = is_unchanged(trigger, polled))) {
		trigger->reach_ns = MAX(trigger->reach_ns, polled->to_ns + 1);
		windows_remove_first(&trigger->windows);
		note_windows(trigger);
	}
	pthread_mutex_unlock(&trigger->lock);
	return ends;
}

void trigger_note_expired(struct trigger *trigger, uint64_t packets, uint64_t before_ns)
{
	if (!packets)
		return;
	pthread_mutex_lock(&trigger->lock);
	counter_add(&trigger->expired, packets);
	trigger->reach_ns = MAX(trigger->reach_ns, before_ns);
	pthread_mutex_unlock(&trigger->lock);
}

void trigger_restart(struct trigger *trigger)
{
	pthread_mutex_lock(&trigger->lock);
	trigger->armed_ns = trigger_now_ns(trigger);
	trigger->reach_ns = trigger->evicted_ns = 0;
	pthread_mutex_unlock(&trigger->lock);
}
