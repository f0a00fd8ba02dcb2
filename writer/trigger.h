/*
 * The memory of a trigger output, and what has fired it.
 *
 * The output's lanes fill chunks from a pool of its own. Sealed chunks are held as they are, unread
 * and unmerged, until they expire or a window wants them; dump.h writes those. A worker that needs
 * a chunk expires the oldest itself, so an armed output loses nothing when its writer is slow.
 *
 * Workers take a shared lock for each chunk, and one of their own for each batch that fires.
 */
#ifndef RCAP_WRITER_TRIGGER_H
#define RCAP_WRITER_TRIGGER_H

#include "base/net/link.h"
#include "writer/lane.h"
#include "writer/windows.h"

struct trigger_config {
	uint64_t before_ns, after_ns;
	uint64_t memory_bytes; /* 0 if the output is no trigger output */
};

struct trigger;

/* The link's clock stamps the packets. It is borrowed. */
struct trigger *trigger_new(const struct trigger_config *config, const struct link *link,
			    unsigned workers, int numa_node, struct error *err);
/* Frees the chunks with it. Accepts NULL. */
void trigger_free(struct trigger *trigger);

/* Before any lane is used: makes the inbox's lanes fill this memory. */
void trigger_attach(struct trigger *trigger, struct inbox *inbox);
/* The same: takes all its pages now, so that no worker has to. */
void trigger_warm(struct trigger *trigger);
/* Live packets are reaching its lanes. No window claims to reach further back than this. */
void trigger_arm(struct trigger *trigger);

/* For a worker, before it appends the batch: the packets of the mask have matched this rule. */
void trigger_fire(struct trigger *trigger, struct lane *lane, unsigned worker,
		  const struct batch *batch, uint64_t mask, unsigned line, const char *filter);
/* For the control thread, on `rcap trigger`. */
void trigger_fire_now(struct trigger *trigger);

/* From any thread. */
const struct trigger_config *trigger_config(const struct trigger *trigger);
uint64_t trigger_now_ns(const struct trigger *trigger);
uint64_t trigger_expired(const struct trigger *trigger);
uint64_t trigger_times_fired(const struct trigger *trigger);

/* The rest is for the writer's thread. */

struct trigger_news {
	struct chunk *wanted; /* now the caller's, linked by `next` */
	unsigned window_count;
	struct window first;
	uint64_t latest_ns; /* the newest stamp in the chunk that was sealed last */
};

/* Also expires the chunks that end before this time, unless a window wants them. */
void trigger_poll(struct trigger *trigger, uint64_t expire_before_ns, struct trigger_news *news);
/* Each returns false, and does nothing, if a firing has overtaken the poll. */
bool trigger_begin_window(struct trigger *trigger, const struct window *polled);
bool trigger_end_window(struct trigger *trigger, const struct window *polled);
/* The caller has dropped packets of wanted chunks, all of them from before this time. */
void trigger_note_expired(struct trigger *trigger, uint64_t packets, uint64_t before_ns);
/* The clock was set back, and nothing is held: what went before says nothing of what is to come. */
void trigger_restart(struct trigger *trigger);

#endif
