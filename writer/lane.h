/*
 * The workers' side of a writer. A lane carries one worker's records to one writer: the worker
 * copies packets into the lane's open chunk, and seals it into the writer's inbox when it is full
 * or old. The functions here are for the worker's thread unless they say otherwise.
 */
#ifndef RCAP_WRITER_LANE_H
#define RCAP_WRITER_LANE_H

#include "base/counter.h"
#include "base/vector/streaming.h"
#include "base/wakeup.h"
#include "writer/chunk.h"

/* For an inbox that has its pool to itself, and holds chunks there for long (trigger.h). */
struct own_memory {
	/* On a worker's thread: whether it may take a chunk. NULL for any other inbox. */
	bool (*make_room)(void *context);
	void *context;
	size_t chunk_max_bytes;
};

/* What the lanes of one writer share with it. */
struct inbox {
	struct pool *pool;
	enum encoding encoding;
	uint32_t snaplen;
	bool shares_pool; /* with other writers, so it may not take all of it */
	bool waits;	  /* for buffers, as a replay does; a live capture drops and counts */
	bool finishes_checksums; /* for a reader that checks them, such as an IDS */
	struct own_memory memory;

	atomic_uint peers; /* the writers, itself included, that divide one share of the pool */

	_Atomic(struct chunk *) newest; /* a stack of sealed chunks */
	_Atomic size_t pool_bytes;	/* held by its chunks, open or sealed */
	atomic_bool resting;		/* it has lost packets: a stripe to pass over */
	atomic_bool is_armed;		/* its writer has no use for chunks yet */
	struct wakeup wakeup;		/* the writer's */
};

/* What the lanes of one worker share. */
struct worker_lanes {
	/* Nothing older than this should be appended to any of its lanes. */
	_Atomic uint64_t watermark_ns;
	atomic_bool hurried;	/* a writer is waiting for one of its lanes */
	int wake_fd;		/* an eventfd that ends the worker's sleep */
	struct wakeup refilled; /* a writer has freed one of its chunks */
	struct counter lost;	/* by all its lanes */
	LIST_HEAD(, lane) open_lanes;
};

/* Whose turn it is among the stripes of one worker and one output. */
struct turn {
	struct lane *lane;
	uint64_t from_bytes; /* what that lane had filled when its turn began */
	uint64_t last_ns;    /* the stamp of the last packet dealt */
};

struct lane {
	_Alignas(CACHE_LINE) struct chunk *chunk; /* the open one, or NULL */
	struct counter matched, lost;
	struct inbox *inbox;
	struct worker_lanes *worker_lanes;
	struct lane *next_stripe; /* a ring, or NULL */
	struct turn turn;	  /* in the first lane of a ring */
	LIST_ENTRY(lane) open_link;
	uint64_t opened_ns;    /* of the open chunk, by the steady clock */
	uint64_t filled_bytes; /* in all the chunks that it has sealed */
	size_t next_chunk_bytes;
	bool streams; /* into the open chunk, past the cache */
	struct record_clock clock;
	struct stream_tail tail;

	/* Shared with the writer. */
	_Alignas(CACHE_LINE) _Atomic uint64_t open_oldest_ns; /* TIME_NEVER with no open chunk */
	_Atomic uint64_t file_skew; /* the writer's guess at file offset minus filled_bytes */
	atomic_bool hurried;	    /* the writer is waiting for the open chunk */
};

/* What lanes may still bring. */
struct time_bounds {
	uint64_t likely_ns;  /* nothing older, if every packet comes in the order of its stamp */
	uint64_t certain_ns; /* nothing older, if none trails its stamp by more than the window */
};

/* Before the worker uses it, from any thread. */
void lane_init(struct lane *lane, struct inbox *inbox, struct worker_lanes *worker_lanes);

/* Before the worker uses them: what is appended to `first` is now dealt to `lane` as well. */
void lane_add_stripe(struct lane *first, struct lane *lane);

/* Copies the packets whose bits are set in the mask. Those that find no buffer count as lost. */
void lane_append(struct lane *lane, const struct batch *batch, uint64_t mask);

/* Seals the chunks opened before this time of the steady clock, and those that a writer awaits. */
void worker_lanes_seal(struct worker_lanes *worker_lanes, uint64_t opened_before_ns);

static inline void worker_lanes_publish_watermark(struct worker_lanes *worker_lanes,
						  uint64_t watermark_ns)
{
	atomic_store_explicit(&worker_lanes->watermark_ns, watermark_ns, memory_order_release);
}

/* From any thread. */
void worker_lanes_wake(struct worker_lanes *worker_lanes);

/* For the writer: asks the worker to seal the lane and to publish its watermark. */
void lane_hurry(struct lane *lane);
/* For the writer: the sealed chunks, oldest first, linked by `next`. */
struct chunk *inbox_take(struct inbox *inbox);
/* For the writer: frees a chunk that a lane filled. */
void inbox_recycle(struct inbox *inbox, struct chunk *chunk);

#endif
