#include "fleet/clickhouse/schema.h"

#include "format/compress/xxh64.h"

#define OF_FILE(name, kind, field) TABLE_COLUMN(name, COLUMN_##kind, struct shipped_file, field)
#define OF_REPORT(name, kind) \
	TABLE_COLUMN(#name, COLUMN_##kind, struct recorder_status, report.name)

const struct table_column file_columns[] = {
	OF_FILE("recorder", STRING, recorder),
	OF_FILE("name", STRING, name),
	OF_FILE("identity", NUMBER, identity),
	OF_FILE("series", STRING, series),
	OF_FILE("sequence", NUMBER, sequence),
	OF_FILE("first_ns", NUMBER, span.first_ns),
	OF_FILE("last_ns", NUMBER, span.last_ns),
	OF_FILE("state", NUMBER, state),
	OF_FILE("has_flows", FLAG, has_flows),
	OF_FILE("bytes", NUMBER, bytes),
	OF_FILE("lost_files", NUMBER, lost_files),
	OF_FILE("url", STRING, url),
	OF_FILE("index_bytes", NUMBER, index_bytes),
	OF_FILE("modified_ns", NUMBER, modified_ns),
	OF_FILE("load", NUMBER, load),
	OF_FILE("records", NUMBER, records),
	OF_FILE("listed_ns", NUMBER, listed_ns),
	OF_FILE("has_sidecar", FLAG, has_sidecar),
	OF_FILE("packets", NUMBER, sidecar.packets),
	OF_FILE("sidecar_bytes", NUMBER, sidecar.bytes),
	OF_FILE("sidecar_first_ns", NUMBER, sidecar.first_ns),
	OF_FILE("sidecar_last_ns", NUMBER, sidecar.last_ns),
	OF_FILE("sidecar_has_flows", FLAG, sidecar.has_flows),
	OF_FILE("lost", NUMBER, sidecar.lost),
	OF_FILE("may_lack_more", FLAG, sidecar.may_lack_more),
	OF_FILE("cutoff_bytes", NUMBER, sidecar.cutoff_bytes),
	OF_FILE("every_packet", FLAG, sidecar.scope.every_packet),
	OF_FILE("decap", FLAG, sidecar.scope.decap),
	OF_FILE("continues", FLAG, sidecar.scope.continues),
	OF_FILE("is_continued", FLAG, sidecar.scope.is_continued),
	OF_FILE("recovered", FLAG, sidecar.recovered),
	OF_FILE("replay", FLAG, sidecar.replay),
	OF_FILE("has_trigger", FLAG, sidecar.has_window),
	OF_FILE("previous", NUMBER, sidecar.previous),
	OF_FILE("holes", NUMBER, sidecar.holes),
	OF_FILE("damaged_bytes", NUMBER, sidecar.damaged_bytes),
	{ 0 },
};

const struct table_column recorder_columns[] = {
	TABLE_COLUMN("recorder", COLUMN_TEXT, struct recorder_status, name),
	TABLE_COLUMN("shard", COLUMN_NUMBER, struct recorder_status, shard),
	OF_REPORT(host, TEXT),
	OF_REPORT(instance, NUMBER),
	OF_REPORT(heard_ns, NUMBER),
	OF_REPORT(interval_ns, NUMBER),
	OF_REPORT(ships_flows, FLAG),
	OF_REPORT(ships_packets, FLAG),
	OF_REPORT(backlog_files, NUMBER),
	OF_REPORT(backlog_bytes, NUMBER),
	OF_REPORT(backlog_first_ns, NUMBER),
	OF_REPORT(flows_waiting_ns, NUMBER),
	OF_REPORT(captures_waiting_ns, NUMBER),
	OF_REPORT(unreadable_files, NUMBER),
	OF_REPORT(keep_ns, NUMBER),
	OF_REPORT(pruned_ns, NUMBER),
	OF_REPORT(last_error, TEXT),
	{ 0 },
};

static const struct {
	const char *name;
	const struct table_column *columns;
	const char *more_columns, *engine, *order;
	const char *day_column; /* if it has partitions */
} tables[] = {
	/*
	 * A record has a row for each end, so that either address finds it by the key. See load.c.
	 */
	{ "flow_ends", NULL,
	  "recorder String, recorder_id UInt64, load UInt64, first_ns UInt64, last_ns UInt64, "
	  "id_start UInt64, ip_version UInt8, protocol UInt8, lacks_ports UInt8, tcp_flags UInt8, "
	  "ethertype UInt16, vlan1 UInt16, vlan2 UInt16, tunnel_count UInt8, tunnel_id1 UInt32, "
	  "tunnel_id2 UInt32, side UInt8, address FixedString(16), port UInt16, packets UInt64, "
	  "bytes UInt64, peer FixedString(16), peer_port UInt16, peer_packets UInt64, "
	  "peer_bytes UInt64",
	  "MergeTree", "address, first_ns", "first_ns" },
	{ "files", file_columns, ", recorder_id UInt64", "ReplacingMergeTree",
	  "recorder, name, identity", "last_ns" },
	{ "recorders", recorder_columns, "", "ReplacingMergeTree", "recorder", NULL },
	{ "members", NULL, "recorder String, shard UInt32, slot UInt64", "ReplacingMergeTree",
	  "recorder, shard", NULL },
	{ "schema", NULL, "version UInt32, shard UInt32", "ReplacingMergeTree", "version", NULL },
};

static int create_table(struct clickhouse *db, size_t index, const char *settings,
			struct error *err)
{
	struct statement create = { 0 };

	sql_add(&create.sql, "CREATE TABLE IF NOT EXISTS %s.%s (", db->quoted, tables[index].name);
	if (tables[index].columns)
		columns_list(tables[index].columns, COLUMNS_TO_CREATE, &create.sql);
	sql_add(&create.sql, "%s) ENGINE = %s", tables[index].more_columns, tables[index].engine);
	if (tables[index].day_column)
		sql_add(&create.sql, " PARTITION BY (intDiv(%s, %" PRIu64 "), recorder_id)",
			tables[index].day_column, PARTITION_NS);
	sql_add(&create.sql, " ORDER BY (%s)%s", tables[index].order, settings);
	return statement_run(db, &create, err);
}

/*
 * A power cut must not take records whose file is listed. Old servers know no way to see to that.
 */
static int make_table(struct clickhouse *db, size_t index, struct error *err)
{
	if (!tables[index].day_column)
		return create_table(db, index, "", err);
	if (!create_table(db, index, " SETTINGS fsync_after_insert = 1, fsync_part_directory = 1",
			  err))
		return 0;
	if (db->server_code != CODE_BAD_ARGUMENTS && db->server_code != CODE_UNKNOWN_SETTING)
		return -1;
	return create_table(db, index, "", err);
}

#define ADDRESS_TEXT(column) \
	"if(ip_version = 0, '', if(ip_version = 4, substring(IPv6NumToString(" column "), 8), " \
	"IPv6NumToString(" column ")))"

/* For people's own queries: each record that counts, once, with the keys of a flow file. */
static int make_view(struct clickhouse *db, struct error *err)
{
	return statement_run_text(
		db, err,
		"CREATE VIEW IF NOT EXISTS %s.flows AS SELECT recorder, first_ns, last_ns, "
		"protocol, "
		"%s AS src, port AS src_port, %s AS dst, peer_port AS dst_port, packets, bytes, "
		"peer_packets AS reverse_packets, peer_bytes AS reverse_bytes, tcp_flags, "
		"ethertype, "
		"arrayFilter(x -> x != 0, [vlan1, vlan2]) AS vlans, "
		"arraySlice([tunnel_id1, tunnel_id2], 1, tunnel_count) "
		"AS tunnel_ids FROM %s.flow_ends WHERE side = 0 AND "
		"load IN (SELECT load FROM %s.files FINAL WHERE bitAnd(state, %d) != 0)",
		db->quoted, ADDRESS_TEXT("address"), ADDRESS_TEXT("peer"), db->quoted, db->quoted,
		SHIPPED_PRESENT);
}

/* Only `members` is written through its table for all shards. */
static int make_distributed(struct clickhouse *db, const char *name, struct error *err)
{
	return statement_run_text(db, err,
				  "CREATE TABLE IF NOT EXISTS %s.%s_all AS %s.%s "
				  "ENGINE = Distributed('%s', '%s', '%s'%s)",
				  db->quoted, name, db->quoted, name, db->cluster, db->database,
				  name, strcmp(name, "members") != 0 ? "" : ", slot");
}

/* The version comes last, so whoever finds it finds the rest. */
static int make_part(struct clickhouse *db, unsigned step, struct error *err)
{
	size_t table = step / 2;

	if (table > ARRAY_SIZE(tables))
		return statement_run_text(db, err,
					  "INSERT INTO %s.schema SELECT toUInt32(%d), toUInt32(%u)",
					  db->quoted, SCHEMA_VERSION, db->own_shard);
	if (step % 2 == 0)
		return table < ARRAY_SIZE(tables) ? make_table(db, table, err) : make_view(db, err);
	if (!db->cluster)
		return 0;
	return make_distributed(db, table < ARRAY_SIZE(tables) ? tables[table].name : "flows", err);
}

/* Another attempt goes on where this one failed, unless the server has lost what it had. */
static int make_all(struct clickhouse *db, bool lacks_database, struct error *err)
{
	db->shards_told = 0;
	if (lacks_database) {
		db->schema_steps = 0;
		if (statement_run_text(db, err, "CREATE DATABASE IF NOT EXISTS %s", db->quoted))
			return -1;
	}
	for (; db->schema_steps <= 2 * (ARRAY_SIZE(tables) + 1); db->schema_steps++) {
		if (!make_part(db, db->schema_steps, err))
			continue;
		if (db->server_code == CODE_UNKNOWN_TABLE)
			db->schema_steps = 0;
		return -1;
	}
	db->schema_steps = 0;
	db->lacks_table = false;
	return 0;
}

int schema_check_version(struct clickhouse *db, uint64_t version, struct error *err)
{
	if (version <= SCHEMA_VERSION)
		return 0;
	db->may_recover = false;
	return fail(err, 0, "upgrade rcap-fleet",
		    "the tables in database %s at %s are of version %" PRIu64
		    ", and this program knows only version %d",
		    db->database, db->url.host, version, SCHEMA_VERSION);
}

struct schema_row {
	uint64_t version, shard;
};

static int take_version(void *context, struct answer_row *row, struct error *err)
{
	struct schema_row *found = context;

	(void)err;
	found->version = answer_take_number(row);
	found->shard = answer_take_number(row);
	return 0;
}

int schema_prepare(struct clickhouse *db, struct error *err)
{
	struct schema_row found = { 0 };
	struct statement select = { .visit = take_version, .context = &found };

	sql_add(&select.sql, "SELECT version, shard FROM %s.schema FINAL ORDER BY version",
		db->quoted);
	if (statement_run(db, &select, err) && db->server_code != CODE_UNKNOWN_TABLE &&
	    db->server_code != CODE_UNKNOWN_DATABASE)
		return -1;
	if (schema_check_version(db, found.version, err))
		return -1;
	if (db->is_shipper && (!found.version || found.shard != db->own_shard || db->lacks_table))
		return make_all(db, db->server_code == CODE_UNKNOWN_DATABASE, err);
	db->schema_steps = 0;
	db->may_recover = false;
	if (!found.version)
		return fail(err, 0,
			    "check the end of the URL, or run rcap fleet ship with it first",
			    "nothing has been shipped to database %s at %s", db->database,
			    db->url.host);
	if (db->cluster && !found.shard)
		return fail(err, 0, "restart a shipper that writes to this server",
			    "the tables at %s were made before it joined cluster %s", db->url.host,
			    db->cluster);
	/* Its own rows would pass for those of the whole fleet. */
	if (!db->cluster && found.shard)
		return fail(err, 0,
			    "restore the cluster in remote_servers, or restart a shipper that "
			    "writes to this server",
			    "%s was shard %" PRIu64 " of a cluster that it no longer has",
			    db->url.host, found.shard);
	return 0;
}

uint64_t schema_recorder_id(const char *recorder)
{
	struct xxh64 hash;

	xxh64_start(&hash);
	xxh64_add(&hash, (const uint8_t *)recorder, strlen(recorder));
	return xxh64_digest(&hash);
}

bool insert_days_add(struct insert_days *days, uint64_t time_ns)
{
	for (unsigned i = days->count; i--;)
		if (days->days[i] == time_ns / PARTITION_NS)
			return true;
	if (days->count == ARRAY_SIZE(days->days))
		return false;
	days->days[days->count++] = time_ns / PARTITION_NS;
	return true;
}
