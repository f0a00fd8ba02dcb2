/*
 * The writer's loop: collect sealed chunks, pass on those whose order is settled, let the sink do
 * its timed work, and sleep.
 *
 * A chunk's order is settled when no lane can still bring an older record. Each lane gives two
 * limits on that: its worker's watermark, less the window by which packets may trail their stamps,
 * and the oldest stamp in its open chunk. first_is_due() waits less as memory runs short. A replay
 * comes in order already, and skips the merge. In a trigger output, dump.h decides what is due.
 *
 * A matched packet ends in exactly one count: written, lost_buffer (no chunk for it), lost_disk
 * (the sink lost it, or had ended) or surplus.
 */
#include "writer/writer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "writer/dump.h"
#include "writer/quota.h"

/* No chunk waits longer for a worker that has gone silent, or for a clock that was set back. */
#define HOLD_MAX_NS (500 * NS_PER_MS)
/* Trying a broken disk again costs packets, so each rest is twice as long as the last. */
#define REST_MIN_NS NS_PER_S
#define REST_MAX_NS (64 * NS_PER_S)

struct writer {
	struct inbox inbox;
	struct writer_config config;
	struct merge merge;
	struct dump dump;   /* with a trigger */
	struct sink *front; /* takes the calls */
	struct sink *sink;  /* has the counts: the same, or the one behind it */
	atomic_bool finishing, ended;
	_Atomic enum sink_state state;
	struct error error;
	struct counter passed;	/* to write_span() */
	struct counter counted; /* with no sink */
	struct counter refused; /* came after the sink had failed or lost its reader */
	struct counter surplus; /* came after a limit was reached */
	uint64_t lost_seen, rest_ns, rest_until_ns; /* see rest_after_loss() */
	unsigned lane_count;
	struct lane lanes[];
};

/* The first state other than SINK_OPEN stays, except that SINK_FAILED replaces any other. */
static void set_state(struct writer *writer, enum sink_state state, const struct error *err)
{
	if (state == SINK_OPEN || writer->state == SINK_FAILED ||
	    (writer->state != SINK_OPEN && state != SINK_FAILED))
		return;
	if (state == SINK_FAILED)
		writer->error = *err;
	writer->state = state;
	eventfd_write(writer->config.event_fd, 1);
}

/* Cuts the span down to the quota, and returns whether that is now used up. */
static bool apply_quota(struct writer *writer, struct span *span)
{
	_Atomic uint64_t *quota = writer->config.packets_left;
	struct span_limit limit = { quota_claim(quota, span->packets), UINT64_MAX, TIME_NEVER };
	struct span allowed = span_take(span, writer->config.encoding, limit);

	counter_add(&writer->surplus, span->packets);
	*span = allowed;
	return quota && !atomic_load(quota);
}

static void update_sink_losses(struct writer *writer)
{
	writer->sink->lost_in_buffers = 0;
	for (unsigned i = 0; i < writer->lane_count; i++)
		writer->sink->lost_in_buffers += counter_read(&writer->lanes[i].lost);
}

/* A stripe whose sink has lost packets rests: workers pass it over while another is usable. */
static void rest_after_loss(struct writer *writer)
{
	uint64_t lost = counter_read(&writer->sink->lost), now_ns;

	if (!writer->config.can_resume || lost == writer->lost_seen)
		return;
	writer->lost_seen = lost;
	if (atomic_exchange(&writer->inbox.resting, true))
		return;
	now_ns = clock_steady_ns();
	if (now_ns > writer->rest_until_ns + REST_MAX_NS)
		writer->rest_ns = 0;
	writer->rest_ns = MIN(MAX(2 * writer->rest_ns, REST_MIN_NS), REST_MAX_NS);
	writer->rest_until_ns = now_ns + writer->rest_ns;
}

static void tend_rest(struct writer *writer)
{
	rest_after_loss(writer);
	if (writer->inbox.resting && clock_steady_ns() >= writer->rest_until_ns &&
	    writer->config.can_resume(writer->config.context))
		writer->inbox.resting = false;
}

/* The merge's target. What the sink leaves in the span is counted here. */
static void write_span(void *context, struct span *span, const struct chunk *whole)
{
	struct writer *writer = context;
	struct sink *sink = writer->front;
	struct error err;

	counter_add(&writer->passed, span->packets);
	if (writer->state == SINK_OPEN) {
		bool last = apply_quota(writer, span);

		if (!sink) {
			counter_add(&writer->counted, span->packets);
			span->packets = 0;
		} else if (span->packets) {
			/* Tells the lane where to start its next chunks, so that none is moved. */
			if (whole)
				whole->lane->file_skew = sink->file_offset - whole->lane_offset;
			update_sink_losses(writer);
			set_state(writer, sink->ops->write(sink, span, &err), &err);
			rest_after_loss(writer);
		}
		if (last)
			set_state(writer, SINK_COMPLETE, NULL);
	}
	counter_add(writer->state == SINK_COMPLETE ? &writer->surplus : &writer->refused,
		    span->packets);
}

static uint64_t file_offset(void *context)
{
	const struct writer *writer = context;

	return writer->sink ? writer->sink->file_offset : 0;
}

struct writer *writer_new(const struct writer_config *config,
			  struct worker_lanes *const *worker_lanes, unsigned count,
			  struct error *err)
{
	size_t bytes = sizeof(struct writer) + count * sizeof(struct lane);
	struct writer *writer = aligned_alloc(CACHE_LINE, bytes);

	if (!writer) {
		fail(err, errno, NULL, "cannot allocate a writer");
		return NULL;
	}
	*writer = (struct writer){
		.inbox = { .pool = config->pool,
			   .encoding = config->encoding,
			   .snaplen = config->snaplen,
			   .shares_pool = config->shares_pool,
			   .peers = 1,
			   .finishes_checksums = config->finishes_checksums,
			   .waits = config->replay },
		.config = *config,
		.lane_count = count,
	};
	merge_init(&writer->merge, &writer->inbox,
		   (struct merge_target){ write_span, file_offset, writer });
	for (unsigned i = 0; i < count; i++)
		lane_init(&writer->lanes[i], &writer->inbox, worker_lanes[i]);
	writer->dump = (struct dump){ .trigger = config->trigger, .merge = &writer->merge };
	if (config->trigger)
		trigger_attach(config->trigger, &writer->inbox);
	return writer;
}

void writer_free(struct writer *writer)
{
	if (!writer)
		return;
	if (writer->front && writer->front->ops->free)
		writer->front->ops->free(writer->front);
	merge_destroy(&writer->merge);
	free(writer);
}

struct lane *writer_lane(struct writer *writer, unsigned index)
{
	return &writer->lanes[index];
}

void writer_attach(struct writer *writer, struct sink *sink)
{
	writer->front = sink;
	writer->sink = sink_last(sink);
	if (writer->config.trigger)
		sink->window = &writer->dump.window;
}

/*
 * Records move from the worker to the open chunk, and then to the inbox. Reading the watermark
 * first and the inbox last therefore cannot miss one that is on its way.
 */
static struct time_bounds lane_bounds(const struct lane *lane, uint64_t window_ns)
{
	uint64_t watermark_ns = atomic_load(&lane->worker_lanes->watermark_ns);
	uint64_t open_ns = atomic_load(&lane->open_oldest_ns);

	return (struct time_bounds){ MIN(watermark_ns, open_ns),
				     MIN(watermark_ns - MIN(window_ns, watermark_ns), open_ns) };
}

static struct time_bounds all_bounds(const struct writer *writer)
{
	struct time_bounds all = { TIME_NEVER, TIME_NEVER };

	for (unsigned i = 0; i < writer->lane_count; i++) {
		struct time_bounds one = lane_bounds(&writer->lanes[i], writer->config.window_ns);

		all.likely_ns = MIN(all.likely_ns, one.likely_ns);
		all.certain_ns = MIN(all.certain_ns, one.certain_ns);
	}
	return all;
}

static struct time_bounds collect_chunks(struct writer *writer, uint64_t now_ns)
{
	struct time_bounds all = all_bounds(writer);
	struct chunk *chunk, *next;

	for (chunk = inbox_take(&writer->inbox); chunk; chunk = next) {
		next = chunk->next;
		merge_add(&writer->merge, chunk, now_ns);
	}
	return all;
}

/*
 * Whether to pass on the chunk that ends first. Held chunks use up the buffers that should ride out
 * a slow disk, so the more of this writer's share they take, the less it waits: above a sixth it
 * drops the window and asks slow lanes to seal, and above three quarters it does not wait at all.
 */
static bool first_is_due(struct writer *writer, struct time_bounds bounds, uint64_t now_ns)
{
	const struct merge *merge = &writer->merge;
	const struct pool *pool = writer->config.pool;
	size_t share_bytes = merge->held_bytes + pool_available_bytes(pool);
	uint64_t newest_ns = merge_first(merge)->newest_ns;
	const struct chunk *chunk;

	if (writer->config.shares_pool)
		share_bytes /= 1 + writer->inbox.peers;
	if (newest_ns <= bounds.certain_ns || merge->held_bytes > share_bytes / 4 * 3)
		return true;
	if (merge->held_bytes > share_bytes / 6) {
		if (newest_ns <= bounds.likely_ns)
			return true;
		for (unsigned i = 0; i < writer->lane_count; i++)
			if (lane_bounds(&writer->lanes[i], 0).likely_ns < newest_ns)
				lane_hurry(&writer->lanes[i]);
	}
	TAILQ_FOREACH(chunk, &merge->held, held)
		if (now_ns - chunk->arrival_ns > HOLD_MAX_NS)
			return true;
	return false;
}

/* Writes what is due, and returns the time before which nothing is left or still to come. */
static uint64_t write_in_time_order(struct writer *writer, bool finishing)
{
	const struct chunk *chunk;
	struct time_bounds bounds;

	for (;;) {
		uint64_t now_ns = clock_steady_ns();

		bounds = collect_chunks(writer, now_ns);
		if (!merge_first(&writer->merge) ||
		    (!finishing && !first_is_due(writer, bounds, now_ns)))
			break;
		merge_retire_first(&writer->merge);
	}
	merge_flush(&writer->merge);
	TAILQ_FOREACH(chunk, &writer->merge.held, held)
		bounds.certain_ns = MIN(bounds.certain_ns, chunk->oldest_ns);
	return bounds.certain_ns;
}

/* For a replay. */
static void write_as_they_came(struct writer *writer)
{
	struct chunk *chunk, *next;

	for (chunk = inbox_take(&writer->inbox); chunk; chunk = next) {
		struct span span = chunk_span(chunk);

		next = chunk->next;
		write_span(writer, &span, chunk);
		inbox_recycle(&writer->inbox, chunk);
	}
}

/* A replay has one lane and no watermark: its packets are its clock. */
static struct time_bounds replay_bounds(const struct writer *writer)
{
	uint64_t open_ns = atomic_load(&writer->lanes[0].open_oldest_ns);
	uint64_t latest_ns = writer->dump.latest_ns;

	return (struct time_bounds){
		open_ns, MIN(open_ns, latest_ns - MIN(latest_ns, writer->config.window_ns))
	};
}

static void tick_sink(struct writer *writer, uint64_t complete_ns)
{
	struct sink *sink = writer->front;
	struct error err;

	if (writer->state == SINK_OPEN && sink->ops->tick)
		set_state(writer, sink->ops->tick(sink, complete_ns, &err), &err);
}

/* For a trigger output. Returns what write_in_time_order() does. */
static uint64_t write_windows(struct writer *writer, bool finishing)
{
	for (;;) {
		struct time_bounds bounds =
			writer->config.replay ? replay_bounds(writer) : all_bounds(writer);

		switch (dump_step(&writer->dump, bounds, finishing)) {
		case DUMP_HAS_MORE:
			break;
		case DUMP_ENDED_WINDOW:
			update_sink_losses(writer);
			writer->sink->window_has_ended = true;
			tick_sink(writer, 0);
			break;
		case DUMP_NEEDS_LANES:
			for (unsigned i = 0; i < writer->lane_count; i++)
				lane_hurry(&writer->lanes[i]);
			return bounds.certain_ns;
		default:
			return bounds.certain_ns;
		}
	}
}

void writer_run(struct writer *writer)
{
	struct sink *sink = writer->front;
	struct error err;

	/* The file's header comes first. Without this, all that is held at first would be moved. */
	for (unsigned i = 0; i < writer->lane_count; i++)
		writer->lanes[i].file_skew = file_offset(writer);
	for (;;) {
		/* Read first, so that the last round sees every chunk that was sealed. */
		bool finishing = atomic_load(&writer->finishing);
		uint64_t complete_ns = 0;

		if (writer->config.trigger)
			complete_ns = write_windows(writer, finishing);
		else if (writer->config.replay)
			write_as_they_came(writer);
		else
			complete_ns = write_in_time_order(writer, finishing);
		if (sink)
			update_sink_losses(writer);
		if (finishing)
			break;
		if (sink && writer->state == SINK_OPEN) {
			tick_sink(writer, complete_ns);
			tend_rest(writer);
		}
		wakeup_wait(&writer->inbox.wakeup, merge_first(&writer->merge)
							   ? writer->config.window_ns
							   : SINK_TICK_MS * NS_PER_MS);
	}
	if (sink && sink->ops->finish)
		set_state(writer, sink->ops->finish(sink, &err), &err);
	atomic_store(&writer->ended, true);
	eventfd_write(writer->config.event_fd, 1);
}

void writer_set_peers(struct writer *writer, unsigned peers)
{
	writer->inbox.peers = peers;
}

void writer_finish(struct writer *writer)
{
	atomic_store(&writer->finishing, true);
	wakeup_signal(&writer->inbox.wakeup);
}

bool writer_has_ended(const struct writer *writer)
{
	return atomic_load(&writer->ended);
}

void writer_abandon(struct writer *writer)
{
	if (writer->sink)
		atomic_store(&writer->sink->abandoned, true);
}

void writer_rotate(struct writer *writer)
{
	if (writer->sink)
		atomic_store(&writer->sink->rotate_requested, true);
	wakeup_signal(&writer->inbox.wakeup);
}

bool writer_is_rotating(const struct writer *writer)
{
	return writer->sink && atomic_load(&writer->sink->rotate_requested);
}

enum sink_state writer_state(const struct writer *writer, struct error *err)
{
	enum sink_state state = writer->state;

	if (state == SINK_FAILED)
		*err = writer->error;
	return state;
}

void writer_counts_add(struct writer_counts *sum, const struct writer_counts *more)
{
	sum->matched += more->matched;
	sum->written += more->written;
	sum->late += more->late;
	sum->lost_buffer += more->lost_buffer;
	sum->lost_disk += more->lost_disk;
	sum->bytes += more->bytes;
	sum->surplus += more->surplus;
	sum->held += more->held;
	sum->expired += more->expired;
	sum->fired += more->fired;
}

/* Each count is read before the one that a packet enters earlier, so none is seen twice. */
static void add_trigger_counts(const struct writer *writer, struct writer_counts *sum)
{
	uint64_t expired = trigger_expired(writer->config.trigger);
	uint64_t matched = counter_read(&writer->passed), lost = 0, appended = 0;

	for (unsigned i = 0; i < writer->lane_count; i++) {
		lost += counter_read(&writer->lanes[i].lost);
		appended += counter_read(&writer->lanes[i].matched);
	}
	matched += lost;
	sum->matched += matched;
	sum->lost_buffer += lost;
	sum->expired += expired;
	sum->held += appended - MIN(appended, matched + expired);
	sum->fired += trigger_times_fired(writer->config.trigger);
}

void writer_add_counts(const struct writer *writer, struct writer_counts *sum)
{
	const struct sink *sink = writer->sink;
	uint64_t written = counter_read(sink ? &sink->written : &writer->counted);

	sum->written += written;
	sum->late += MIN(counter_read(&writer->merge.late), written);
	sum->surplus += counter_read(&writer->surplus);
	sum->lost_disk += counter_read(&writer->refused) + (sink ? counter_read(&sink->lost) : 0);
	sum->bytes += sink ? counter_read(&sink->bytes) : 0;
	if (writer->config.trigger) {
		add_trigger_counts(writer, sum);
		return;
	}
	for (unsigned i = 0; i < writer->lane_count; i++) {
		sum->matched += counter_read(&writer->lanes[i].matched);
		sum->lost_buffer += counter_read(&writer->lanes[i].lost);
	}
}
