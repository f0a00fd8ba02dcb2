#include "fleet/clickhouse/attempt.h"

#include "fleet/clickhouse/schema.h"
#include "fleet/clickhouse/shards.h"
#include "fleet/http/http.h"

/* A shipper runs for months, in which the tables may be upgraded and shards added. */
#define READY_NS (300 * NS_PER_S)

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

/*
 * With some settings in the user's profile, a part of an answer would look like all of it. And
 * async_insert, the default since 26.2, joins the inserts of many shippers, which then all fail if
 * they touch over 100 partitions between them.
 */
static int find_settings(struct clickhouse *db, struct error *err)
{
	struct statement select = { .visit = undo_setting, .context = db };

	db->settings.length = 0;
	db->skips_by_default = db->skips_shards = false;
	sql_add(&select.sql,
		"SELECT hex(name) FROM system.settings WHERE changed AND ("
		"(name LIKE '%%overflow_mode%%' AND value != 'throw') OR "
		"(name IN ('skip_unavailable_shards', 'limit', 'offset') AND value != '0'))");
	if (db->is_shipper)
		sql_add(&select.sql, " OR (name = 'async_insert' AND value != '0')");
	return statement_run(db, &select, err);
}

static int retry(struct clickhouse *db, int (*step)(struct clickhouse *db, struct error *err),
		 struct error *err)
{
	struct http_retry waits = { 0 };
	int result;

	while ((result = step(db, err)) && db->may_recover && http_retry_wait(&waits))
		;
	return result;
}

static int get_ready(struct clickhouse *db, struct error *err)
{
	if (clock_steady_ns() < db->ready_until_ns)
		return 0;
	if (retry(db, find_settings, err) || retry(db, shards_find, err) ||
	    retry(db, schema_prepare, err) ||
	    (db->cluster && !db->is_shipper && retry(db, shards_probe, err)))
		return -1;
	db->ready_until_ns = clock_steady_ns() + READY_NS;
	return 0;
}

int clickhouse_try(struct clickhouse *db,
		   int (*attempt)(struct clickhouse *db, void *context, struct error *err),
		   void *context, struct error *err)
{
	struct http_retry waits = { 0 };

	do {
		if (get_ready(db, err))
			return -1;
		if (!attempt(db, context, err))
			return 0;
		/* What a server itself refuses may be a sign that its tables or shards changed. */
		if (db->server_code)
			db->ready_until_ns = 0;
		db->lacks_table |= db->server_code == CODE_UNKNOWN_TABLE;
	} while (db->may_recover && http_retry_wait(&waits));
	return -1;
}
