#include "fleet/clickhouse/connection.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/escape.h"
#include "fleet/http/http.h"

enum {
	/* A server says nothing while it adds up. */
	SLOW_STALL_S = 600,
	/* Up to this length, a statement is within the server's default limits. */
	USUAL_SQL_MAX = 200 << 10,
	QUOTED_MAX = 400,
};

#define CHECK_LOGIN "check CLICKHOUSE_USER and CLICKHOUSE_PASSWORD"
#define CHECK_RIGHTS "see rcap-fleet(8) for the rights that the user needs"
#define RAISE_DROP_LIMIT "raise the server's max_partition_size_to_drop, or set it to 0"
#define CHECK_URL "give the URL of ClickHouse's HTTP port, usually 8123 or 8443"

/* Old servers answer nearly all errors with a 500, so their codes must tell which will stay. */
static const struct {
	int code;
	const char *remedy;
} lasting_errors[] = {
	{ 47, NULL },		   /* UNKNOWN_IDENTIFIER */
	{ 62, NULL },		   /* SYNTAX_ERROR */
	{ 164, CHECK_RIGHTS },	   /* READONLY */
	{ 192, CHECK_LOGIN },	   /* UNKNOWN_USER */
	{ 193, CHECK_LOGIN },	   /* WRONG_PASSWORD */
	{ 194, CHECK_LOGIN },	   /* REQUIRED_PASSWORD */
	{ 195, CHECK_RIGHTS },	   /* IP_ADDRESS_NOT_ALLOWED */
	{ 291, CHECK_RIGHTS },	   /* DATABASE_ACCESS_DENIED */
	{ 359, RAISE_DROP_LIMIT }, /* TABLE_SIZE_EXCEEDS_MAX_DROP_SIZE_LIMIT */
	{ 452, CHECK_RIGHTS },	   /* SETTING_CONSTRAINT_VIOLATION */
	{ 497, CHECK_RIGHTS },	   /* ACCESS_DENIED */
	{ 516, CHECK_LOGIN },	   /* AUTHENTICATION_FAILED */
};

/* A proxy's error page may repeat the request's headers. */
static const char *quote(const struct clickhouse *db, char *text, char quoted[QUOTED_MAX])
{
	size_t secret_length = strlen(db->login.password);

	for (char *at = text; secret_length && (at = strstr(at, db->login.password));
	     at += secret_length)
		memset(at, '*', secret_length);
	text += strspn(text, " \t\r\n");
	text[strcspn(text, "\r\n")] = '\0';
	return escape_text(text, quoted, QUOTED_MAX);
}

/* The text is the body of a refusal, or what stood in the place of rows. */
static int explain(struct clickhouse *db, const struct http_response *response, char *text,
		   struct error *err)
{
	char *exception = strstr(text, "Code: "), quoted[QUOTED_MAX];
	bool is_login = response->status == 401 || response->status == 403;
	const char *remedy = NULL;

	if (!exception && response->status == 200) {
		db->may_recover = true;
		return fail(err, 0, CHECK_URL, "ClickHouse at %s: unexpected answer: %s",
			    db->url.host, quote(db, text, quoted));
	}
	if (!exception) {
		db->may_recover = response->is_transient;
		remedy = is_login ? CHECK_LOGIN : response->is_transient ? NULL : CHECK_URL;
		return fail(err, 0, remedy, "ClickHouse at %s: HTTP status %d%s%s", db->url.host,
			    response->status, *text ? ": " : "", quote(db, text, quoted));
	}
	db->server_code = (int)(strtoul(exception + strlen("Code: "), NULL, 10) & 0xffff);
	db->may_recover = true;
	for (size_t i = 0; i < ARRAY_SIZE(lasting_errors); i++) {
		if (lasting_errors[i].code == db->server_code) {
			db->may_recover = false;
			remedy = lasting_errors[i].remedy;
		}
	}
	return fail(err, 0, remedy, "ClickHouse at %s: %s", db->url.host,
		    quote(db, exception, quoted));
}

static int judge(struct clickhouse *db, const struct http_response *response,
		 struct select_answer *answer, int result, struct error *err)
{
	if (answer) {
		answer_end(answer);
		if (answer->stage == ANSWER_TROUBLE)
			return explain(db, response, answer->line, err);
		if (answer->stage == ANSWER_REFUSED)
			return -1;
	}
	if (result) {
		db->may_recover = response->is_transient;
		return -1;
	}
	if (response->status != 200 || (!answer && response->body_bytes))
		return explain(db, response, response->body ?: (char[1]){ 0 }, err);
	if (!answer || answer->stage == ANSWER_WHOLE || answer->stage == ANSWER_UNWANTED)
		return 0;
	db->may_recover = true;
	return fail(err, 0, NULL, "ClickHouse at %s: the answer was cut short", db->url.host);
}

/* A read-only user may send no settings, so only those go that are needed. */
static void make_url(const struct clickhouse *db, const struct statement *statement,
		     struct sql *url)
{
	size_t length = statement->sql.length;
	char *query;

	sql_add(url, "%s://%s/?wait_end_of_query=%d%s%s", db->url.scheme, db->url.host,
		!statement->visit, db->settings.length ? db->settings.text : "",
		statement->settings ?: "");
	if (db->skips_shards != db->skips_by_default)
		sql_add(url, "&skip_unavailable_shards=%d", db->skips_shards);
	if (length > USUAL_SQL_MAX)
		sql_add(url,
			"&max_query_size=%zu&max_ast_elements=%zu&max_expanded_ast_elements=%zu",
			2 * length, length, 2 * length);
	if (!statement->rows || statement->sql.lacks_memory)
		return;
	if ((query = url_encode(statement->sql.text, false)))
		sql_add(url, "&query=%s", query);
	url->lacks_memory |= !query;
	free(query);
}

static int take_body(void *answer, const struct http_response *response, const void *data,
		     size_t bytes, struct error *err)
{
	(void)response;
	return answer_feed(answer, data, bytes, err);
}

static int perform(struct clickhouse *db, const struct statement *statement, const char *url,
		   struct select_answer *answer, struct error *err)
{
	const struct sql *body = statement->rows ?: &statement->sql;
	char user[CREDENTIAL_MAX + 32], key[CREDENTIAL_MAX + 32];
	const char *headers[] = { "Content-Type: application/octet-stream", user,
				  *db->login.password ? key : NULL, NULL };
	struct http_request request = {
		.method = "POST",
		.url = url,
		.headers = headers,
		.body = body->text,
		.body_bytes = body->length,
		.write_body = answer ? take_body : NULL,
		.context = answer,
		.stall_s = statement->may_be_slow ? SLOW_STALL_S : 0,
	};
	struct http_response response = { 0 };
	int result;

	sprintf(user, "X-ClickHouse-User: %s", *db->login.user ? db->login.user : "default");
	sprintf(key, "X-ClickHouse-Key: %s", db->login.password);
	result = http_perform(&request, &response, err);
	result = judge(db, &response, answer, result, err);
	if (db->server_code)
		db->may_still_run = db->server_code == CODE_TIMEOUT;
	else
		db->may_still_run =
			response.sent_bytes && response.status != 429 && response.status != 503;
	http_response_free(&response);
	return result;
}

int statement_run(struct clickhouse *db, struct statement *statement, struct error *err)
{
	struct select_answer *answer = statement->visit ? calloc(1, sizeof(*answer)) : NULL;
	struct sql url = { 0 };
	int result;

	db->may_recover = false;
	db->server_code = 0;
	if (answer) {
		answer->visit = statement->visit;
		answer->context = statement->context;
	}
	if (statement->visit || statement->rows)
		sql_add(&statement->sql, " FORMAT %s", answer ? "JSONCompact" : "RowBinary");
	make_url(db, statement, &url);
	if (url.lacks_memory || statement->sql.lacks_memory || (statement->visit && !answer) ||
	    (statement->rows && statement->rows->lacks_memory))
		result = fail(err, ENOMEM, NULL, "cannot make a request to ClickHouse");
	else
		result = perform(db, statement, url.text, answer, err);
	free(answer);
	free(url.text);
	free(statement->sql.text);
	statement->sql = (struct sql){ 0 };
	return result;
}

int statement_run_text(struct clickhouse *db, struct error *err, const char *fmt, ...)
{
	struct statement statement = { 0 };
	va_list arguments;
	char *text;

	va_start(arguments, fmt);
	if (vasprintf(&text, fmt, arguments) < 0) {
		statement.sql.lacks_memory = true;
	} else {
		sql_add(&statement.sql, "%s", text);
		free(text);
	}
	va_end(arguments);
	return statement_run(db, &statement, err);
}
