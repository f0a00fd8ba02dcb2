/*
 * A writer takes the chunks of its lanes, decides when their order is certain, and hands them to
 * one sink. It runs on a thread of its own, so a sink that blocks holds up nothing else.
 */
#ifndef RCAP_WRITER_WRITER_H
#define RCAP_WRITER_WRITER_H

#include "writer/lane.h"
#include "writer/sink.h"
#include "writer/trigger.h"

struct writer_config {
	struct pool *pool;
	enum encoding encoding;
	uint32_t snaplen;
	bool shares_pool;
	bool finishes_checksums;
	bool replay;	    /* keep the order of arrival, and make workers wait rather than drop */
	uint64_t window_ns; /* how long a packet may trail its stamp and still be put in order */
	_Atomic uint64_t *packets_left; /* a quota that writers may share, or NULL */
	/* For a stripe, which rests once its sink loses packets: whether to try it again. Called on
	 * the writer's thread. NULL for any other writer. */
	bool (*can_resume)(void *context);
	void *context;
	struct trigger *trigger; /* whose memory replaces the pool, or NULL; borrowed */
	int event_fd;		 /* an eventfd, written when the state changes and at the end */
};

struct writer_counts {
	uint64_t matched, written, late, lost_buffer, lost_disk, bytes;
	uint64_t surplus; /* matched, but past a limit that ends the capture */
	/* Of a trigger output. Its packets count as matched only once a window has taken them. */
	uint64_t held, expired, fired;
};

void writer_counts_add(struct writer_counts *sum, const struct writer_counts *more);

struct writer;

/* It has one lane for each worker. Workers may fill them before the writer runs. */
struct writer *writer_new(const struct writer_config *config,
			  struct worker_lanes *const *worker_lanes, unsigned count,
			  struct error *err);
/* Frees the sink too. */
void writer_free(struct writer *writer);
struct lane *writer_lane(struct writer *writer, unsigned index);

/* Takes over the sink. Without one, the writer only counts. */
void writer_attach(struct writer *writer, struct sink *sink);
/* The thread's body. It returns after writer_finish(), with everything written or counted. */
void writer_run(struct writer *writer);

/* The rest is for the control thread. */

/* From now on it may hold only 1/peers of what the pool has free. */
void writer_set_peers(struct writer *writer, unsigned peers);
/* Every lane has been sealed for the last time. */
void writer_finish(struct writer *writer);
bool writer_has_ended(const struct writer *writer);
/* Makes a blocked sink give up at its next interruption. */
void writer_abandon(struct writer *writer);
/* Asks a sink with files to begin a new one. */
void writer_rotate(struct writer *writer);
/* Whether the sink has yet to do so. */
bool writer_is_rotating(const struct writer *writer);
/* With SINK_FAILED, err is filled in. */
enum sink_state writer_state(const struct writer *writer, struct error *err);
void writer_add_counts(const struct writer *writer, struct writer_counts *sum);

#endif
