/*
 * Where a writer's records end up, in time order: files, a FIFO, an interface or the terminal.
 *
 * A sink embeds struct sink in a struct of its own, and the writer owns it from writer_attach() on.
 * The writer's thread calls the operations unless their comments say otherwise. The sink must add
 * every packet that it takes from a span to `written` or to `lost`. span_take_packet() decodes
 * records.
 */
#ifndef RCAP_WRITER_SINK_H
#define RCAP_WRITER_SINK_H

#include <errno.h>
#include <stdlib.h>

#include "base/counter.h"
#include "base/error.h"
#include "writer/span.h"
#include "writer/windows.h"

/* After any state but SINK_OPEN, only finish() and free() are called. */
enum sink_state {
	SINK_OPEN,
	SINK_COMPLETE,	  /* it has reached a limit that the user set */
	SINK_READER_GONE, /* a pipe was closed, or given up on */
	SINK_FAILED,	  /* the error says why */
};

struct sink {
	const struct sink_ops *ops;
	/* If this one only turns packets into other records: the sink that it hands them to. That
	 * one's fields are then used in place of those below. */
	struct sink *behind;
	uint64_t file_offset;	  /* where the next record will land, if that matters to it */
	uint64_t lost_in_buffers; /* the writer's count, for a sink that reports losses */
	/* In a trigger output, the window that the records belong to; or NULL. */
	const struct window *window;
	bool window_has_ended; /* tells the next tick to finish that window's file */

	/* Any thread may read these. A packet that it took ends up written or lost. */
	struct counter written, lost;
	struct counter bytes; /* moves whenever the sink makes progress */
	/* Any thread may set this, and then interrupt the writer's thread with a signal. */
	atomic_bool abandoned;
	/* Any thread may set this in a sink with files, which starts a new one and clears it. */
	atomic_bool rotate_requested;
};

/* All but write() may be NULL. */
struct sink_ops {
	/* Takes records off the front of the span: all, unless its state changes. May block. */
	enum sink_state (*write)(struct sink *sink, struct span *span, struct error *err);
	/* Called between writes and at least every SINK_TICK_MS. No record from before
	 * complete_ns is still to come. */
	enum sink_state (*tick)(struct sink *sink, uint64_t complete_ns, struct error *err);
	/* Completes and closes what is open. */
	enum sink_state (*finish)(struct sink *sink, struct error *err);
	/* From any thread, once the writer has ended or if it never ran. */
	void (*free)(struct sink *sink);
	/* Before the others, on the control thread. A sink changes no recording before this. */
	int (*start)(struct sink *sink, struct error *err);
};

static inline struct sink *sink_last(struct sink *sink)
{
	return sink && sink->behind ? sink->behind : sink;
}

enum { SINK_TICK_MS = 200 };

/* calloc() for a sink or any other part of an output. With NULL, err is filled in. */
static inline void *output_calloc(size_t bytes, struct error *err)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		fail(err, errno, NULL, "cannot allocate an output");
	return memory;
}

#endif
