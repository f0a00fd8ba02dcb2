/*
 * Loads a flow file's records. Each attempt marks its records with a new number, and they count
 * only once a row of files.h names that number. So a load that is cut short or repeated adds
 * nothing.
 */
#ifndef RCAP_FLEET_CLICKHOUSE_LOAD_H
#define RCAP_FLEET_CLICKHOUSE_LOAD_H

#include "fleet/clickhouse/files.h"

struct flow_load {
	const char *path;
	/* If set, it is called after each batch of records, as for a watchdog. */
	void (*progress)(void *context);
	void *context;

	/* Results. The span is that of the records, and empty if there are none. */
	struct time_span span;
	bool is_damaged; /* or unreadable, or gone: see damage.code. What could be read is loaded */
	struct error damage;
};

/*
 * Reads `file->recorder`, and sets `file->load` and `file->records`. The caller then puts the file,
 * with a span that includes the records'. It fails only for the server's sake, or for want of
 * memory, of which it takes up to 24 MiB.
 */
int clickhouse_load(struct clickhouse *db, struct flow_load *load, struct shipped_file *file,
		    struct error *err);

#endif
