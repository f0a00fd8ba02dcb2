/*
 * The flags of the commands that capture, and which of those commands takes each. It uses getopt's
 * global state, so it is for the main thread.
 */
#ifndef RCAP_CLI_ARGS_FLAGS_H
#define RCAP_CLI_ARGS_FLAGS_H

#include <stdbool.h>

#include "base/error.h"

/* The commands that capture share one list of flags, and each takes a part of it. */
enum flag_set { FOR_CAPTURE, FOR_RUN, FOR_RDMA, FOR_FLOWS, FOR_FLEET_FLOWS, FOR_FLEET_FETCH };

static inline bool is_for_fleet(enum flag_set command)
{
	return command == FOR_FLEET_FLOWS || command == FOR_FLEET_FETCH;
}

/* A flag that has a letter is that letter. */
enum {
	FLAGS_END,
	FLAG_WORD, /* as getopt numbers what is no flag */
	FLAG_ALIGN = 256,
	FLAG_ANNOUNCE,
	FLAG_BACKEND,
	FLAG_BY,
	FLAG_CLICKHOUSE,
	FLAG_CONTROL,
	FLAG_COUNT,
	FLAG_CPUS,
	FLAG_CQE_COMPRESSION,
	FLAG_CSV,
	FLAG_CUTOFF,
	FLAG_DECAP,
	FLAG_DEDUP,
	FLAG_DIRECTORY,
	FLAG_DISSECTION,
	FLAG_DURATION,
	FLAG_FAIL_ON_LOSS,
	FLAG_FLOW,
	FLAG_FORMAT,
	FLAG_FROM,
	FLAG_HTML,
	FLAG_IMMEDIATE,
	FLAG_JSON,
	FLAG_INDEX,
	FLAG_KEEP,
	FLAG_LINK_SPEED,
	FLAG_LITERAL,
	FLAG_LITERAL_VLAN,
	FLAG_MAX_SIZE,
	FLAG_MICRO,
	FLAG_NANO,
	FLAG_NETNS,
	FLAG_NO_END_PADDING,
	FLAG_NO_RELAXED_ORDERING,
	FLAG_PER_QUEUE,
	FLAG_PRECISION,
	FLAG_QUEUES,
	FLAG_STATS,
	FLAG_STORE,
	FLAG_STRIPE,
	FLAG_TAP,
	FLAG_TO,
	FLAG_TOP,
	FLAG_VERSION,
	FLAG_WAIT,
	FLAG_WATCH,
};

/* Whether it shapes the files of -w: rotation, format, limits, hooks and the like. */
bool flag_is_about_files(int flag);

/*
 * The next flag or word, with its value in optarg. FLAGS_END leaves optind at any words that
 * follow "--". -1 for a flag that is unknown, malformed or not for this command.
 */
int flag_next(enum flag_set command, int argc, char **argv, struct error *err);

#endif
