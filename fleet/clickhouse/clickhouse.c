#include "fleet/clickhouse/clickhouse.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/escape.h"
#include "fleet/clickhouse/shards.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

static int name_database(struct clickhouse *db, struct error *err)
{
	const char *name = *db->url.path ? db->url.path + 1 : "rcap";
	size_t length = strspn(name, NAME_CHARACTERS);

	if (name[length] || length > DATABASE_NAME_MAX)
		return fail(err, 0, "end the URL with a name of up to 64 letters, digits, _ and -",
			    "--clickhouse: '%s' is no name for a database", ESCAPED(name));
	memcpy(db->database, name, length);
	sprintf(db->quoted, "`%.*s`", DATABASE_NAME_MAX, name);
	return 0;
}

struct clickhouse *clickhouse_open(const char *url, enum clickhouse_role role, struct error *err)
{
	struct clickhouse *db = calloc(1, sizeof(*db));

	if (!db) {
		error_set(err, errno, NULL, "cannot prepare for ClickHouse");
		return NULL;
	}
	db->is_shipper = role == CLICKHOUSE_SHIPPER;
	if (url_parse(&db->url, url, "--clickhouse", err) || name_database(db, err) ||
	    clickhouse_login_load(&db->login, err)) {
		clickhouse_close(db);
		return NULL;
	}
	return db;
}

void clickhouse_close(struct clickhouse *db)
{
	if (!db)
		return;
	shards_free(db);
	free(db->settings.text);
	free(db);
}

bool clickhouse_may_recover(const struct clickhouse *db)
{
	return db->may_recover;
}

const char *clickhouse_lacking_shard(const struct clickhouse *db, unsigned index)
{
	return shards_lacking(db, index);
}
