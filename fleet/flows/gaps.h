/*
 * Tells what a search of the fleet cannot find, by the shippers' reports and the list of files:
 * what was lost on the way, is still on its way, or is never shipped. It sends nothing, and any
 * thread may call.
 */
#ifndef RCAP_FLEET_FLOWS_GAPS_H
#define RCAP_FLEET_FLOWS_GAPS_H

#include "fleet/clickhouse/files.h"
#include "fleet/clickhouse/recorders.h"

/* Further back, a time with no file is likelier a quiet one than one in a file that is open. */
#define OPEN_FILE_NS (3600 * NS_PER_S)

struct gap_search {
	const struct recorder_list *recorders; /* read before the files, which can only be newer */
	const struct shipped_files *files;     /* SHIPPED_PRESENT and SHIPPED_LOST, of both kinds */
	struct time_window window; /* as it was asked; the files may be of a wider one */
	uint64_t now_ns;
	bool needs_packets;  /* or else flows */
	bool meters_packets; /* it makes its flows of them, as with --dedup */
	const struct notifier *notifier;
};

/*
 * Gives a notice for each gap, and returns how many are certain: the command then exits 1. Dead
 * shards are left to clickhouse_lacking_shard(), and missing objects to whoever reads them.
 */
unsigned gaps_tell(const struct gap_search *search);

#endif
