/* Turns a search of records into SQL, and the rows of its answer back into records. */
#ifndef RCAP_FLEET_CLICKHOUSE_RECORD_SQL_H
#define RCAP_FLEET_CLICKHOUSE_RECORD_SQL_H

#include "fleet/clickhouse/connection.h"
#include "fleet/clickhouse/record_query.h"

/* Some of the query's files. */
struct record_files {
	const struct shipped_file *const *files; /* by recorder */
	size_t count;
	bool names_loads; /* or else rows of these recorders' other loads come too */
};

void record_sql_write(struct sql *sql, const struct clickhouse *db,
		      const struct record_query *query, struct record_files files);
/* Whether the table's key finds the rows, so that the server reads few. */
bool record_sql_uses_key(const struct record_query *query);

/* Fills in all but the file, and returns its load. */
uint64_t record_sql_read(enum record_sum sum, struct answer_row *row, struct found_record *found);

#endif
