/* Searches the flow records of shipped files. */
#ifndef RCAP_FLEET_CLICKHOUSE_RECORDS_H
#define RCAP_FLEET_CLICKHOUSE_RECORDS_H

#include "fleet/clickhouse/files.h"
#include "fleet/clickhouse/record_query.h"

/* Its memory does not grow with the answer. After a failure, what was visited is only a part. */
int clickhouse_records(struct clickhouse *db, const struct record_query *query, struct error *err);

#endif
