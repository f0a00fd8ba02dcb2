/*
 * The fleet's tables on a ClickHouse server, or on the shards of its cluster that has the name of
 * the database. files.h, recorders.h, load.h and records.h are what can be asked of them; no SQL is
 * written outside this folder. Each call retries what may pass, and returns 0 only for an answer
 * that is known to be whole. The caller owns the handle, which one thread at a time may use.
 */
#ifndef RCAP_FLEET_CLICKHOUSE_CLICKHOUSE_H
#define RCAP_FLEET_CLICKHOUSE_CLICKHOUSE_H

#include <stdbool.h>

#include "base/error.h"
#include "fleet/clickhouse/rows.h"

struct clickhouse;

enum clickhouse_role {
	CLICKHOUSE_READER,  /* asks all shards, and changes nothing */
	CLICKHOUSE_SHIPPER, /* makes the tables, and reads and writes only the server of the URL */
};

/*
 * The URL's path names the database, by default "rcap". It checks the URL and finds the login, but
 * sends nothing: the first call that needs the tables looks for them, and so does each after a
 * failure.
 */
struct clickhouse *clickhouse_open(const char *url, enum clickhouse_role role, struct error *err);
void clickhouse_close(struct clickhouse *db);

/* Whether the last failure may pass by itself, unlike a wrong password or a newer schema. */
bool clickhouse_may_recover(const struct clickhouse *db);

/*
 * A shard that does not answer fails no call. So after its last call, a reader reports each of
 * these and exits 1. Returns NULL after the last, and else a line that is safe to print, such as
 * "shard 2 (db2:9000) does not answer, so this lacks a, b".
 */
const char *clickhouse_lacking_shard(const struct clickhouse *db, unsigned index);

#endif
