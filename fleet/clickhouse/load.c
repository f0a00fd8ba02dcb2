#include "fleet/clickhouse/load.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

#include "fleet/clickhouse/attempt.h"
#include "fleet/clickhouse/flow_end.h"
#include "fleet/clickhouse/schema.h"
#include "fleet/http/http.h"
#include "format/flow/reader.h"

enum {
	/* Each insert makes a part, which the server must merge: it wants few and large ones. */
	INSERT_BYTES = 20 << 20,
	RECORD_BYTES_MAX = 2 * (RECORDER_NAME_MAX + 160),
};

/* In the order of add_record(). */
#define COLUMNS \
	"recorder, recorder_id, load, first_ns, last_ns, id_start, ip_version, protocol, " \
	"lacks_ports, tcp_flags, ethertype, vlan1, vlan2, tunnel_count, tunnel_id1, tunnel_id2, " \
	"side, address, port, packets, bytes, peer, peer_port, peer_packets, peer_bytes"

struct loader {
	struct clickhouse *db;
	struct flow_load *load;
	struct shipped_file *file;
	struct sql start; /* of each row */
	struct sql rows;  /* its text never moves */
	struct insert_days days;
	uint64_t rows_made, rows_sent, rows_found;
	bool has_failed, may_still_arrive; /* of the batch */
	struct error failure;
	bool must_restart;
	int result;
	struct error *err;
};

static int take_count(void *context, struct answer_row *row, struct error *err)
{
	struct loader *loader = context;

	(void)err;
	loader->rows_found = answer_take_number(row);
	return 0;
}

static int count_rows(struct clickhouse *db, void *context, struct error *err)
{
	struct loader *loader = context;
	struct statement select = { .visit = take_count, .context = loader };

	loader->rows_found = 0;
	sql_add(&select.sql,
		"SELECT count() FROM %s.flow_ends PREWHERE load = %" PRIu64
		" WHERE recorder_id = %" PRIu64 " AND first_ns BETWEEN %" PRIu64 " AND %" PRIu64,
		db->quoted, loader->file->load, schema_recorder_id(loader->file->recorder),
		loader->load->span.first_ns, loader->load->span.last_ns);
	return statement_run(db, &select, err);
}

/*
 * After a failure, the batch goes again only if none of it is there and none can still come.
 * Otherwise the whole file must, under a new number.
 */
static int insert_batch(struct clickhouse *db, void *context, struct error *err)
{
	struct loader *loader = context;
	char query_id[64];
	struct statement insert = { .rows = &loader->rows, .settings = query_id };

	if (loader->has_failed) {
		if (count_rows(db, loader, err))
			return -1;
		if (loader->rows_found == loader->rows_made)
			return 0;
		if (loader->rows_found != loader->rows_sent || loader->may_still_arrive) {
			loader->must_restart = true;
			*err = loader->failure;
			return -1;
		}
	}
	/* A server refuses an ID that is still running. */
	sprintf(query_id, "&query_id=rcap-%" PRIx64 "-%" PRIu64, loader->file->load,
		loader->rows_sent);
	sql_add(&insert.sql, "INSERT INTO %s.flow_ends (" COLUMNS ")", db->quoted);
	if (!statement_run(db, &insert, err))
		return 0;
	loader->has_failed = true;
	loader->may_still_arrive = db->may_still_run;
	loader->failure = *err;
	return -1;
}

static int send_rows(struct loader *loader)
{
	if (!loader->rows.length)
		return 0;
	loader->has_failed = false;
	if (clickhouse_try(loader->db, insert_batch, loader, loader->err))
		return -1;
	loader->rows_sent = loader->rows_made;
	loader->rows.length = loader->days.count = 0;
	if (loader->load->progress)
		loader->load->progress(loader->load->context);
	return 0;
}

/* A 200 is no proof: a proxy may repeat an insert, and a server may only have queued it. */
static int check_count(struct loader *loader, struct error *err)
{
	if (clickhouse_try(loader->db, count_rows, loader, err))
		return -1;
	if (loader->rows_found == loader->rows_sent)
		return 0;
	loader->must_restart = true;
	return fail(err, 0,
		    "give the URL of one server, not of a load balancer, and leave "
		    "wait_for_async_insert on",
		    "ClickHouse at %s has %" PRIu64 " rows of the %" PRIu64 " that it was sent",
		    loader->db->url.host, loader->rows_found, loader->rows_sent);
}

static uint8_t *put_number(uint8_t *at, uint64_t value, size_t bytes)
{
	value = htole64(value);
	return mempcpy(at, &value, bytes);
}

static uint8_t *put_common(uint8_t *at, const struct flow_record *record)
{
	const struct flow_tuple *tuple = &record->tuple;
	char id[COMMUNITY_ID_LENGTH + 1] = "";

	if (flow_has_community_id(tuple))
		community_id_format(tuple, id);
	at = put_number(at, record->first_ns, 8);
	at = put_number(at, record->last_ns, 8);
	at = put_number(at, community_id_start(id), 8);
	*at++ = tuple->ip_version;
	*at++ = tuple->protocol;
	*at++ = tuple->lacks_ports;
	*at++ = record->tcp_flags;
	at = put_number(at, tuple->ethertype, 2);
	at = put_number(at, tuple->vlans[0], 2);
	at = put_number(at, tuple->vlans[1], 2);
	*at++ = tuple->tunnel_count;
	at = put_number(at, tuple->tunnel_ids[0], 4);
	return put_number(at, tuple->tunnel_ids[1], 4);
}

static uint8_t *put_end(uint8_t *at, const struct flow_record *record, unsigned end)
{
	address_to_stored(at, record->tuple.addresses[end], record->tuple.ip_version);
	at = put_number(at + STORED_ADDRESS_BYTES, record->tuple.ports[end], 2);
	at = put_number(at, record->packets[end], 8);
	return put_number(at, record->bytes[end], 8);
}

/* What is not IP has no ends, and so only the row of side 0. */
static bool add_record(void *context, const struct flow_record *record)
{
	struct loader *loader = context;
	struct time_span *span = &loader->load->span;
	uint8_t *row, *at;
	size_t common_bytes;

	if (loader->rows.length > INSERT_BYTES ||
	    !insert_days_add(&loader->days, record->first_ns)) {
		if ((loader->result = send_rows(loader)))
			return false;
		insert_days_add(&loader->days, record->first_ns);
	}
	row = (uint8_t *)loader->rows.text + loader->rows.length;
	at = put_common(mempcpy(row, loader->start.text, loader->start.length), record);
	common_bytes = (size_t)(at - row);
	for (unsigned side = 0; side < (record->tuple.ip_version ? 2 : 1); side++) {
		if (side)
			at = mempcpy(at, row, common_bytes);
		*at++ = (uint8_t)side;
		at = put_end(put_end(at, record, side), record, !side);
		loader->rows_made++;
	}
	loader->rows.length += (size_t)(at - row);
	loader->file->records++;
	span->first_ns = MIN(span->first_ns, record->first_ns);
	span->last_ns = MAX(span->last_ns, record->last_ns);
	return true;
}

static int start_attempt(struct loader *loader, struct error *err)
{
	struct shipped_file *file = loader->file;

	if (getrandom(&file->load, sizeof(file->load), 0) != sizeof(file->load))
		return fail(err, errno, NULL, "cannot get a random number");
	file->load |= 1;
	file->records = loader->rows_made = loader->rows_sent = 0;
	loader->must_restart = false;
	loader->start.length = loader->rows.length = loader->days.count = 0;
	loader->result = 0;
	loader->load->span = (struct time_span){ TIME_NEVER, 0 };
	sql_add_binary_text(&loader->start, file->recorder);
	sql_add_binary_number(&loader->start, schema_recorder_id(file->recorder), 8);
	sql_add_binary_number(&loader->start, file->load, 8);
	return loader->start.lacks_memory ? fail(err, ENOMEM, NULL, "cannot load flows") : 0;
}

static int load_once(struct loader *loader, struct error *err)
{
	struct flow_load *load = loader->load;
	struct flow_file_part whole = { .path = load->path, .end = UINT64_MAX };
	struct flow_reading reading = { .visit = add_record, .context = loader };

	if (start_attempt(loader, err))
		return -1;
	load->is_damaged = flow_file_read(&whole, &reading, &load->damage);
	if (loader->result || send_rows(loader))
		return -1;
	return loader->rows_sent ? check_count(loader, err) : 0;
}

int clickhouse_load(struct clickhouse *db, struct flow_load *load, struct shipped_file *file,
		    struct error *err)
{
	struct loader loader = { .db = db, .load = load, .file = file, .err = err };
	struct http_retry retry = { 0 };
	int result;

	db->may_recover = false;
	if (strlen(file->recorder) > RECORDER_NAME_MAX)
		return fail(err, 0, NULL, "a recorder's name has at most %d bytes",
			    RECORDER_NAME_MAX);
	if (!(loader.rows.text = malloc(INSERT_BYTES + RECORD_BYTES_MAX)))
		return fail(err, errno, NULL, "cannot load flows");
	while ((result = load_once(&loader, err)) && loader.must_restart && http_retry_wait(&retry))
		;
	db->may_recover |= loader.must_restart;
	free(loader.rows.text);
	free(loader.start.text);
	return result;
}
