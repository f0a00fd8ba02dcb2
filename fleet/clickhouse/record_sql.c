#include "fleet/clickhouse/record_sql.h"

#include "engine/flows/totals.h"
#include "fleet/clickhouse/flow_end.h"
#include "fleet/clickhouse/schema.h"

/* The parts of a tuple that an answer has, in the order of its columns. */
enum tuple_part {
	PART_VERSION = 1,
	PART_ADDRESS = 2,
	PART_PEER = 4,
	PART_PORTS = 8,
	PART_DESTINATION_PORT = 16,
	PART_REST = 32,
	PARTS_ALL = PART_VERSION | PART_ADDRESS | PART_PEER | PART_PORTS | PART_REST,
};

static const char *const part_columns[] = {
	"ip_version, side",
	"address",
	"peer",
	"protocol, port, peer_port",
	"protocol, if(side = 0, peer_port, port)",
	"lacks_ports, ethertype, vlan1, vlan2, tunnel_count, tunnel_id1, tunnel_id2",
};

static const unsigned sum_parts[] = {
	[SUM_NOTHING] = PARTS_ALL,
	[SUM_BY_TUPLE] = PARTS_ALL,
	[SUM_BY_PAIR] = PART_VERSION | PART_ADDRESS | PART_PEER,
	[SUM_BY_PORT] = PART_VERSION | PART_DESTINATION_PORT,
	[SUM_BY_HOST] = PART_VERSION | PART_ADDRESS,
	[SUM_BY_FILE_MINUTE] = PART_VERSION,
};

static void add_parts(struct sql *sql, enum record_sum sum, bool is_selected)
{
	for (unsigned i = 0; i < ARRAY_SIZE(part_columns); i++)
		if (sum_parts[sum] >> i & 1)
			sql_add(sql,
				is_selected && (1 << i & (PART_ADDRESS | PART_PEER)) ? ", hex(%s)"
										     : ", %s",
				part_columns[i]);
}

static void add_address(struct sql *sql, const char *column, const char *relation,
			const uint8_t *address, unsigned ip_version)
{
	uint8_t stored[STORED_ADDRESS_BYTES];

	address_to_stored(stored, address, ip_version);
	sql_add(sql, " AND %s %s toFixedString(", column, relation);
	sql_add_string(sql, stored, sizeof(stored));
	sql_add(sql, ", %zu)", sizeof(stored));
}

static void add_end(struct sql *sql, const struct flow_box_end *end, unsigned ip_version,
		    bool is_peer)
{
	const char *column = is_peer ? "peer" : "address";

	if (end->has_addresses &&
	    !memcmp(end->first_address, end->last_address, ip_version == 4 ? 4 : 16)) {
		add_address(sql, column, "=", end->first_address, ip_version);
	} else if (end->has_addresses) {
		add_address(sql, column, ">=", end->first_address, ip_version);
		add_address(sql, column, "<=", end->last_address, ip_version);
	}
	if (end->has_ports)
		sql_add(sql, " AND %s BETWEEN %u AND %u", is_peer ? "peer_port" : "port",
			end->first_port, end->last_port);
}

/* Whether a box holds the row as it stands, or as the row of the other end does. */
static void add_boxes(struct sql *sql, const struct record_query *query, bool from_peer)
{
	for (size_t i = 0; i < query->box_count; i++) {
		const struct flow_box *box = &query->boxes[i];

		sql_add(sql, i ? " OR (" : "((");
		if (box->ip_version)
			sql_add(sql, "ip_version = %u", box->ip_version);
		else
			sql_add(sql, "ip_version <= %d", box->only_not_ip ? 0 : UINT8_MAX);
		if (box->only_not_ip)
			add_address(sql, "address", "=", (uint8_t[STORED_ADDRESS_BYTES]){ 0 }, 0);
		if (box->only_lacks_ports)
			sql_add(sql, " AND lacks_ports = 1");
		if (box->has_ethertypes)
			sql_add(sql, " AND ethertype BETWEEN %u AND %u", box->first_ethertype,
				box->last_ethertype);
		if (box->has_protocols)
			sql_add(sql, " AND protocol BETWEEN %u AND %u", box->first_protocol,
				box->last_protocol);
		add_end(sql, &box->ends[0], box->ip_version, from_peer);
		add_end(sql, &box->ends[1], box->ip_version, !from_peer);
		sql_add(sql, ")");
	}
	sql_add(sql, ")");
}

bool record_sql_uses_key(const struct record_query *query)
{
	for (size_t i = 0; i < query->box_count; i++)
		if (!query->boxes[i].ends[0].has_addresses && !query->boxes[i].only_not_ip)
			return false;
	return query->box_count;
}

/* The server reads the other columns only where this holds. */
static void add_first_test(struct sql *sql, const struct record_query *query)
{
	unsigned id_count = query->ids ? query->ids->count : 0;

	if (!id_count && !query->box_count)
		return;
	sql_add(sql, " PREWHERE ");
	for (unsigned i = 0; i < id_count; i++)
		sql_add(sql, "%s%" PRIu64, i ? ", " : "id_start IN (",
			community_id_start(query->ids->texts[i]));
	if (id_count)
		sql_add(sql, query->box_count ? ") AND " : ")");
	if (query->box_count && query->sum == SUM_BY_HOST) {
		sql_add(sql, "(");
		add_boxes(sql, query, false);
		sql_add(sql, " OR ");
		add_boxes(sql, query, true);
		sql_add(sql, ")");
	} else if (query->box_count) {
		add_boxes(sql, query, false);
	}
}

/* Where both of a record's rows pass the first test, that of side 0 stands for it. */
static void add_choice_of_side(struct sql *sql, const struct record_query *query)
{
	if (query->sum == SUM_BY_HOST)
		return;
	sql_add(sql, " AND (side = 0");
	if (query->box_count) {
		sql_add(sql, " OR NOT ");
		add_boxes(sql, query, true);
	}
	sql_add(sql, ")");
}

/* The recorders and the times rule out whole partitions. */
static void add_files(struct sql *sql, struct record_files files)
{
	struct time_span span = { TIME_NEVER, 0 };

	for (size_t i = 0; i < files.count; i++) {
		const struct shipped_file *file = files.files[i];

		if (!i || strcmp(file->recorder, files.files[i - 1]->recorder) != 0)
			sql_add(sql, "%s%" PRIu64, i ? ", " : "recorder_id IN (",
				schema_recorder_id(file->recorder));
		span.first_ns = MIN(span.first_ns, file->span.first_ns);
		span.last_ns = MAX(span.last_ns, file->span.last_ns);
	}
	sql_add(sql, ") AND first_ns BETWEEN %" PRIu64 " AND %" PRIu64, span.first_ns,
		span.last_ns);
	if (!files.names_loads)
		return;
	for (size_t i = 0; i < files.count; i++)
		sql_add(sql, "%s%" PRIu64, i ? "," : " AND load IN (", files.files[i]->load);
	sql_add(sql, ")");
}

void record_sql_write(struct sql *sql, const struct clickhouse *db,
		      const struct record_query *query, struct record_files files)
{
	if (query->sum == SUM_NOTHING)
		sql_add(sql, "SELECT load, first_ns, last_ns, tcp_flags, packets, bytes, "
			     "peer_packets, peer_bytes");
	else
		sql_add(sql,
			"SELECT max(load), min(first_ns), max(last_ns), groupBitOr(tcp_flags), "
			"sum(packets), sum(bytes), sum(peer_packets), sum(peer_bytes)");
	add_parts(sql, query->sum, true);
	sql_add(sql, " FROM %s.flow_ends%s", db->quoted, clickhouse_suffix(db));
	add_first_test(sql, query);
	sql_add(sql, " WHERE ");
	add_files(sql, files);
	for (size_t i = 0; i < query->span_count; i++)
		sql_add(sql, "%sfirst_ns BETWEEN %" PRIu64 " AND %" PRIu64 "%s",
			i ? " OR " : " AND (", query->spans[i].first_ns, query->spans[i].last_ns,
			i + 1 < query->span_count ? "" : ")");
	add_choice_of_side(sql, query);
	if (query->sum == SUM_NOTHING)
		return;
	if (query->sum == SUM_BY_FILE_MINUTE)
		sql_add(sql, " GROUP BY load, intDiv(first_ns, %" PRIu64 ")", FLOW_MINUTE_NS);
	else
		sql_add(sql, " GROUP BY recorder_id");
	add_parts(sql, query->sum, false);
}

static uint64_t take_up_to(struct answer_row *row, uint64_t most)
{
	uint64_t value = answer_take_number(row);

	row->is_wrong |= value > most;
	return MIN(value, most);
}

static void read_address(struct answer_row *row, struct flow_tuple *tuple, unsigned end)
{
	uint8_t stored[STORED_ADDRESS_BYTES];

	answer_take_bytes(row, stored, sizeof(stored));
	address_from_stored(tuple->addresses[end], stored, tuple->ip_version);
}

/* Returns the row's side. Its own end is left as FLOW_SRC. */
static bool read_tuple(unsigned parts, struct answer_row *row, struct flow_tuple *tuple)
{
	bool side;

	tuple->ip_version = (uint8_t)take_up_to(row, 6);
	row->is_wrong |= tuple->ip_version && tuple->ip_version != 4 && tuple->ip_version != 6;
	side = take_up_to(row, 1);
	if (parts & PART_ADDRESS)
		read_address(row, tuple, FLOW_SRC);
	if (parts & PART_PEER)
		read_address(row, tuple, FLOW_DST);
	if (parts & (PART_PORTS | PART_DESTINATION_PORT))
		tuple->protocol = (uint8_t)take_up_to(row, UINT8_MAX);
	for (unsigned end = 0; end < 2 && parts & PART_PORTS; end++)
		tuple->ports[end] = (uint16_t)take_up_to(row, UINT16_MAX);
	if (parts & PART_DESTINATION_PORT)
		tuple->ports[!side] = (uint16_t)take_up_to(row, UINT16_MAX);
	if (!(parts & PART_REST))
		return side;
	tuple->lacks_ports = take_up_to(row, 1);
	tuple->ethertype = (uint16_t)take_up_to(row, UINT16_MAX);
	for (unsigned i = 0; i < FLOW_VLANS_MAX; i++)
		tuple->vlans[i] = (uint16_t)take_up_to(row, UINT16_MAX);
	tuple->tunnel_count = (uint8_t)take_up_to(row, FLOW_TUNNELS_MAX);
	for (unsigned i = 0; i < FLOW_TUNNELS_MAX; i++)
		tuple->tunnel_ids[i] = (uint32_t)take_up_to(row, UINT32_MAX);
	return side;
}

uint64_t record_sql_read(enum record_sum sum, struct answer_row *row, struct found_record *found)
{
	struct flow_record *record = &found->record;
	uint64_t load = answer_take_number(row);
	bool side;

	memset(found, 0, sizeof(*found));
	record->first_ns = answer_take_number(row);
	record->last_ns = answer_take_number(row);
	row->is_wrong |= record->first_ns > record->last_ns;
	record->tcp_flags = (uint8_t)take_up_to(row, UINT8_MAX);
	for (unsigned end = 0; end < 2; end++) {
		record->packets[end] = answer_take_number(row);
		record->bytes[end] = answer_take_number(row);
	}
	side = read_tuple(sum_parts[sum], row, &record->tuple);
	found->is_reversed = side && sum == SUM_BY_HOST;
	if (side && !found->is_reversed)
		flow_record_reverse(record);
	if (sum == SUM_BY_FILE_MINUTE)
		record->tuple.ip_version = 0;
	return load;
}
