/* What the files of this folder share: the handle, and single requests to its server. */
#ifndef RCAP_FLEET_CLICKHOUSE_CONNECTION_H
#define RCAP_FLEET_CLICKHOUSE_CONNECTION_H

#include "fleet/clickhouse/answer.h"
#include "fleet/clickhouse/sql.h"
#include "fleet/http/credentials.h"

enum { DATABASE_NAME_MAX = 64 };

/* Those of ClickHouse's error codes that we act on. */
enum {
	CODE_BAD_ARGUMENTS = 36,
	CODE_UNKNOWN_TABLE = 60,
	CODE_UNKNOWN_DATABASE = 81,
	CODE_UNKNOWN_SETTING = 115,
	CODE_TIMEOUT = 159,
	CODE_READONLY = 164,
};

struct shard {
	char address[URL_HOST_MAX];
	uint64_t weight;
	bool is_configured, answers, has_recorders;
	struct sql lack; /* set once it has failed to answer: the line for the user */
};

struct clickhouse {
	bool is_shipper;
	struct http_url url;
	char database[DATABASE_NAME_MAX + 1];
	char quoted[DATABASE_NAME_MAX + 3]; /* the same, as statements have it */
	struct clickhouse_login login;

	/* Found by the first call, and again after a failure or a while. */
	uint64_t ready_until_ns;
	bool lacks_table;
	unsigned schema_steps; /* that are done, while the tables are being made */
	struct sql settings;   /* "&name=value" for each that the user's profile must not have */
	bool skips_by_default, skips_shards;
	const char *cluster; /* NULL with none, and then there are no shards */
	struct shard *shards;
	size_t shard_count, shard_capacity;
	unsigned own_shard; /* from 1 */
	size_t shards_told; /* of this shipper's recorder */

	/* Of the last request. */
	bool may_recover;
	bool may_still_run; /* it was sent, and nobody has said that it ended */
	int server_code;    /* 0 unless ClickHouse itself refused it */
};

struct statement {
	struct sql sql;
	answer_visitor *visit; /* for a SELECT */
	void *context;
	const struct sql *rows; /* for an INSERT, as RowBinary */
	const char *settings;	/* "&name=value", or NULL */
	bool may_be_slow;
};

/* Makes one attempt, and frees the statement's text. */
int statement_run(struct clickhouse *db, struct statement *statement, struct error *err);
/* The same, for one with no rows either way. */
int statement_run_text(struct clickhouse *db, struct error *err, const char *fmt, ...)
	PRINTF_LIKE(3, 4);

/* What a reader adds to a table's name, to ask all shards. */
static inline const char *clickhouse_suffix(const struct clickhouse *db)
{
	return db->cluster && !db->is_shipper ? "_all" : "";
}

#endif
