/*
 * The tables, which are a stored format: rcap-fleet(8) describes them. The two large ones have a
 * partition for each day and recorder. So pruning drops whole partitions, and cannot touch another
 * recorder's rows.
 */
#ifndef RCAP_FLEET_CLICKHOUSE_SCHEMA_H
#define RCAP_FLEET_CLICKHOUSE_SCHEMA_H

#include "base/clock.h"
#include "fleet/clickhouse/columns.h"
#include "fleet/clickhouse/connection.h"
#include "fleet/clickhouse/rows.h"

enum { SCHEMA_VERSION = 1 };

#define PARTITION_NS (86400 * NS_PER_S)

/* Of struct shipped_file and struct recorder_status. `files` also has recorder_id. */
extern const struct table_column file_columns[], recorder_columns[];

/* Refuses a newer version. A shipper makes what is missing. */
int schema_prepare(struct clickhouse *db, struct error *err);
int schema_check_version(struct clickhouse *db, uint64_t version, struct error *err);

uint64_t schema_recorder_id(const char *recorder);

/* The days of an insert's rows. A server refuses an insert into more than 100 partitions. */
struct insert_days {
	uint64_t days[64];
	unsigned count;
};

/* False if that would be one day too many. */
bool insert_days_add(struct insert_days *days, uint64_t time_ns);

#endif
