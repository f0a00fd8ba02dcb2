/*
 * A cluster's shards. Each shipper writes to the one that its URL names, and a reader asks all of
 * them through any one. Every shard knows which recorders the others have, so that it can name
 * those of one that is down. These make one attempt.
 */
#ifndef RCAP_FLEET_CLICKHOUSE_SHARDS_H
#define RCAP_FLEET_CLICKHOUSE_SHARDS_H

#include "fleet/clickhouse/connection.h"

/* Looks in the server's configuration for the cluster. */
int shards_find(struct clickhouse *db, struct error *err);
/* For a reader: notes which shards do not answer. Only then may the server leave any out. */
int shards_probe(struct clickhouse *db, struct error *err);
/* For a shipper: tells the other shards of its recorder, and learns of theirs. */
int shards_announce(struct clickhouse *db, const char *recorder, struct error *err);

/* As clickhouse_lacking_shard(). */
const char *shards_lacking(const struct clickhouse *db, unsigned index);
/* The rows are the recorder's name and its shard's number, for the shards that are lacking. */
int shards_visit_lacking(struct clickhouse *db, answer_visitor *visit, void *context,
			 struct error *err);
void shards_free(struct clickhouse *db);

#endif
