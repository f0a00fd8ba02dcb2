#include "fleet/clickhouse/attempt.h"

#include "fleet/clickhouse/schema.h"
#include "fleet/clickhouse/shards.h"
#include "fleet/http/http.h"

static int undo_setting(void *context, struct answer_row *row, struct error *err)
{
	struct clickhouse *db = context;
	char name[80];

	(void)err;
	answer_take_text(row, name, sizeof(name));
	if (!strcmp(name, "skip_unavailable_shards"))
		db->skips_by_default = true;
	else if (!name[strspn(name, "abcdefghijklmnopqrstuvwxyz_")])
		sql_add(&db->settings, "&%s=%s", name, strstr(name, "_mode") ? "throw" : "0");
	return 0;
}

/* With any of these in the user's profile, a part of an answer would look like all of it. */
static int find_settings(struct clickhouse *db, struct error *err)
{
	struct statement select = { .visit = undo_setting, .context = db };

	db->settings.length = 0;
	db->skips_by_default = db->skips_shards = false;
	sql_add(&select.sql,
		"SELECT hex(name) FROM system.settings WHERE changed AND ("
		"(name LIKE '%%overflow_mode%%' AND value != 'throw') OR "
		"(name IN ('skip_unavailable_shards', 'limit', 'offset') AND value != '0'))");
	return statement_run(db, &select, err);
}

static int get_ready(struct clickhouse *db, bool lacked_table, struct error *err)
{
	if (db->is_ready)
		return 0;
	db->is_announced = false;
	if (find_settings(db, err) || shards_find(db, err) || schema_prepare(db, lacked_table, err))
		return -1;
	return db->cluster && !db->is_shipper ? shards_probe(db, err) : 0;
}

int clickhouse_try(struct clickhouse *db,
		   int (*attempt)(struct clickhouse *db, void *context, struct error *err),
		   void *context, struct error *err)
{
	struct http_retry retry = { 0 };

	do {
		if (!get_ready(db, db->server_code == CODE_UNKNOWN_TABLE, err)) {
			db->is_ready = true;
			if (!attempt(db, context, err))
				return 0;
		}
		/* What a server itself refuses may be a sign that its tables or shards changed. */
		db->is_ready &= !db->server_code;
	} while (db->may_recover && http_retry_wait(&retry));
	return -1;
}
