/*
 * Writes the windows of a trigger output, one after another: the chunks that they want go through
 * the writer's merge, which passes on the records inside a window and keeps those after it. For the
 * writer's thread.
 */
#ifndef RCAP_WRITER_DUMP_H
#define RCAP_WRITER_DUMP_H

#include "writer/merge.h"
#include "writer/trigger.h"

/* The rest starts as zeroes. */
struct dump {
	struct trigger *trigger;
	struct merge *merge;

	struct window window; /* the one that is being written */
	bool has_begun;
	bool is_rewinding;  /* the clock was set back, so all from before that must go */
	uint64_t clock_ns;  /* at the last step */
	uint64_t latest_ns; /* see struct trigger_news */
};

enum dump_result {
	DUMP_WAITS,
	DUMP_NEEDS_LANES, /* memory is short, and open chunks hold it up */
	DUMP_HAS_MORE,
	DUMP_ENDED_WINDOW, /* all of `window` has been passed on; there may be more */
};

/*
 * Passes on about one chunk. The bounds must have been read before the call. With `finishing` no
 * packet is still to come, and after DUMP_WAITS the memory is empty.
 */
enum dump_result dump_step(struct dump *dump, struct time_bounds bounds, bool finishing);

#endif
