#include "fleet/clickhouse/shards.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/escape.h"
#include "fleet/clickhouse/schema.h"

#define USUAL_CLUSTER "rcap"

static int take_shard(void *context, struct answer_row *row, struct error *err)
{
	struct clickhouse *db = context;
	const char *cluster = answer_take_number(row) ? USUAL_CLUSTER : db->database;
	uint64_t number = answer_take_number(row), weight = answer_take_number(row);
	uint64_t is_local = answer_take_number(row), port = answer_take_number(row);
	char host[URL_HOST_MAX - 8];
	struct shard *shard;

	answer_take_text(row, host, sizeof(host));
	if (db->cluster && db->cluster != cluster)
		return 0;
	db->cluster = cluster;
	/* A search would ask any one of the replicas, and the tables do not replicate. */
	if (!number || number > db->shard_count + 1 ||
	    (number <= db->shard_count && db->shards[number - 1].is_configured))
		return fail(err, 0, "give each shard one replica in remote_servers",
			    "shard %" PRIu64 " of cluster %s has several replicas", number,
			    cluster);
	if (number > db->shard_count &&
	    !ARRAY_APPEND(db->shards, db->shard_count, db->shard_capacity, (struct shard){ 0 }))
		return fail(err, ENOMEM, NULL, "cannot list the shards");
	shard = &db->shards[number - 1];
	shard->is_configured = true;
	shard->weight = weight;
	snprintf(shard->address, sizeof(shard->address), "%s:%u", host, (uint16_t)port);
	if (is_local)
		db->own_shard = (unsigned)number;
	return 0;
}

/* What is known of a shard's lack stays, since an earlier answer was without it. */
int shards_find(struct clickhouse *db, struct error *err)
{
	struct statement select = { .visit = take_shard, .context = db };

	db->cluster = NULL;
	db->own_shard = 0;
	for (size_t i = 0; i < db->shard_count; i++)
		db->shards[i].is_configured = false;
	sql_add(&select.sql,
		"SELECT cluster != '%s' AS is_usual, shard_num, shard_weight, is_local, port, "
		"hex(host_name) FROM system.clusters WHERE cluster IN ('%s', '" USUAL_CLUSTER "') "
		"ORDER BY is_usual, shard_num",
		db->database, db->database);
	if (statement_run(db, &select, err))
		return -1;
	if (db->cluster && !db->own_shard)
		return fail(err, 0,
			    "in remote_servers, name it by an address of its own and its tcp_port",
			    "ClickHouse at %s does not find itself among the shards of cluster %s",
			    db->url.host, db->cluster);
	return 0;
}

static int take_answering(void *context, struct answer_row *row, struct error *err)
{
	struct clickhouse *db = context;
	uint64_t version = answer_take_number(row), number = answer_take_number(row);

	if (number && number <= db->shard_count)
		db->shards[number - 1].answers = true;
	return schema_check_version(db, version, err);
}

static int call_roll(struct clickhouse *db, struct error *err)
{
	struct statement select = { .visit = take_answering, .context = db };

	for (size_t i = 0; i < db->shard_count; i++)
		db->shards[i].answers = !db->shards[i].is_configured;
	sql_add(&select.sql, "SELECT version, shard FROM %s.schema_all FINAL", db->quoted);
	return statement_run(db, &select, err);
}

int shards_visit_lacking(struct clickhouse *db, answer_visitor *visit, void *context,
			 struct error *err)
{
	struct statement select = { .visit = visit, .context = context };

	if (!shards_lacking(db, 0))
		return 0;
	sql_add(&select.sql, "SELECT hex(recorder), shard FROM %s.members_all WHERE shard IN (0",
		db->quoted);
	for (size_t i = 0; i < db->shard_count; i++)
		if (db->shards[i].lack.length)
			sql_add(&select.sql, ", %zu", i + 1);
	sql_add(&select.sql, ") GROUP BY recorder, shard ORDER BY recorder");
	return statement_run(db, &select, err);
}

static int name_recorder(void *context, struct answer_row *row, struct error *err)
{
	struct clickhouse *db = context;
	char name[RECORDER_NAME_MAX + 1];
	struct shard *shard;
	uint64_t number;

	(void)err;
	answer_take_text(row, name, sizeof(name));
	number = answer_take_number(row);
	if (!number || number > db->shard_count || !(shard = &db->shards[number - 1])->lack.length)
		return 0;
	sql_add(&shard->lack, "%s%s", shard->has_recorders ? ", " : ", so this lacks ",
		ESCAPED(name));
	shard->has_recorders = true;
	return 0;
}

static int describe_lacking(struct clickhouse *db, struct error *err)
{
	for (struct shard *it = db->shards; it < db->shards + db->shard_count; it++) {
		if (it->answers && !it->lack.length)
			continue;
		it->lack.length = 0;
		it->has_recorders = false;
		sql_add(&it->lack, "shard %td (%s) does not answer", it - db->shards + 1,
			ESCAPED(it->address));
		if (it->lack.lacks_memory)
			return fail(err, ENOMEM, NULL, "cannot list the shards");
	}
	if (shards_visit_lacking(db, name_recorder, db, err))
		return -1;
	for (struct shard *it = db->shards; it < db->shards + db->shard_count; it++)
		if (it->lack.length && !it->has_recorders)
			sql_add(&it->lack, ", or no shipper has made its tables yet");
	return 0;
}

int shards_probe(struct clickhouse *db, struct error *err)
{
	struct error second;

	if (call_roll(db, err)) {
		if (!db->server_code || !db->may_recover)
			return -1;
		db->skips_shards = true;
		/* If the user may not ask for that, the first error is the one that names the
		 * shard. */
		if (call_roll(db, &second)) {
			if (db->server_code != CODE_READONLY)
				*err = second;
			return -1;
		}
	}
	if (describe_lacking(db, err))
		return -1;
	db->skips_shards &= !!shards_lacking(db, 0);
	return 0;
}

const char *shards_lacking(const struct clickhouse *db, unsigned index)
{
	for (size_t i = 0; i < db->shard_count; i++)
		if (db->shards[i].lack.length && !index--)
			return db->shards[i].lack.text;
	return NULL;
}

/* A row goes to the shard whose share of the weights has its slot. */
static int tell_shards(struct clickhouse *db, const char *recorder, const char *settings,
		       struct error *err)
{
	struct sql rows = { 0 };
	struct statement insert = { .rows = &rows, .settings = settings };
	uint64_t slot = 0;
	int result;

	for (size_t i = 0; i < db->shard_count; slot += db->shards[i++].weight) {
		sql_add_binary_text(&rows, recorder);
		sql_add_binary_number(&rows, db->own_shard, sizeof(uint32_t));
		sql_add_binary_number(&rows, slot, sizeof(slot));
	}
	sql_add(&insert.sql, "INSERT INTO %s.members_all (recorder, shard, slot)", db->quoted);
	result = statement_run(db, &insert, err);
	free(rows.text);
	return result;
}

int shards_announce(struct clickhouse *db, const char *recorder, struct error *err)
{
	int result;

	if (!db->cluster || db->shards_told == db->shard_count)
		return 0;
	/* Without the setting, the server keeps the row for a shard until that can take it. */
	if (tell_shards(db, recorder, "&insert_distributed_sync=1", err) &&
	    (!db->server_code || tell_shards(db, recorder, NULL, err)))
		return -1;
	db->skips_shards = true;
	result = statement_run_text(db, err,
				    "INSERT INTO %s.members (recorder, shard) SELECT DISTINCT "
				    "recorder, shard FROM %s.members_all",
				    db->quoted, db->quoted);
	db->skips_shards = false;
	/* Another shard's trouble must not stop this one's shipping. */
	if (result && !db->server_code)
		return -1;
	db->shards_told = db->shard_count;
	return 0;
}

void shards_free(struct clickhouse *db)
{
	for (size_t i = 0; i < db->shard_count; i++)
		free(db->shards[i].lack.text);
	free(db->shards);
}
