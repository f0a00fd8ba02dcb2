#include "cli/flows/print.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <jansson.h>

#include "base/escape.h"
#include "base/flow/community_id.h"
#include "base/units.h"
#include "engine/stats/stats.h"
#include "format/flow/line.h"

#define RECORDER_HEADING "RECORDER"

enum { CELL_MAX = 64, SHOWN_NAME_BYTES = ESCAPE_GROWTH * NAME_MAX + 1 };

enum flow_cell {
	CELL_FIRST_NS,
	CELL_LAST_NS,
	CELL_PROTOCOL,
	CELL_SRC,
	CELL_SRC_PORT,
	CELL_DST,
	CELL_DST_PORT,
	CELL_PACKETS,
	CELL_BYTES,
	CELL_REVERSE_PACKETS,
	CELL_REVERSE_BYTES,
	CELL_TCP_FLAGS,
	CELL_ID,
	CELL_ETHERTYPE,
	CELL_VLANS,
	CELL_TUNNEL_IDS,
	CELL_FIRST_UTC,
	CELL_LAST_UTC,
	/* For people. */
	CELL_START,
	CELL_SECONDS,
	CELL_PROTOCOL_NAME,
	CELL_SRC_END,
	CELL_DST_END,
};

enum {
	FLOWS = 1 << BY_FLOW,
	HOSTS = 1 << BY_HOST,
	PAIRS = 1 << BY_PAIR,
	PORTS = 1 << BY_PORT,
	ALL = FLOWS | HOSTS | PAIRS | PORTS,
};

/* A list of them ends with a NULL name. */
struct flow_column {
	const char *name;
	enum flow_cell cell;
	unsigned groupings; /* that have it */
	bool is_text;
};

/* No cell begins like a formula, or holds a comma or a quote. */
static const struct flow_column data_columns[] = {
	{ "first_ns", CELL_FIRST_NS, ALL, false },
	{ "last_ns", CELL_LAST_NS, ALL, false },
	{ "protocol", CELL_PROTOCOL, FLOWS | PORTS, false },
	{ "host", CELL_SRC, HOSTS, true },
	{ "port", CELL_DST_PORT, PORTS, false },
	{ "src", CELL_SRC, FLOWS | PAIRS, true },
	{ "src_port", CELL_SRC_PORT, FLOWS, false },
	{ "dst", CELL_DST, FLOWS | PAIRS, true },
	{ "dst_port", CELL_DST_PORT, FLOWS, false },
	{ "packets", CELL_PACKETS, ALL, false },
	{ "bytes", CELL_BYTES, ALL, false },
	{ "reverse_packets", CELL_REVERSE_PACKETS, ALL, false },
	{ "reverse_bytes", CELL_REVERSE_BYTES, ALL, false },
	{ "tcp_flags", CELL_TCP_FLAGS, FLOWS, false },
	{ "community_id", CELL_ID, FLOWS, true },
	{ "ethertype", CELL_ETHERTYPE, FLOWS, false },
	{ "vlans", CELL_VLANS, FLOWS, true },
	{ "tunnel_ids", CELL_TUNNEL_IDS, FLOWS, true },
	/* A spreadsheet rounds numbers of 19 digits. */
	{ "first", CELL_FIRST_UTC, ALL, true },
	{ "last", CELL_LAST_UTC, ALL, true },
	{ 0 },
};

static const struct flow_column table_columns[] = {
	{ "START", CELL_START, FLOWS, true },
	{ "SECONDS", CELL_SECONDS, FLOWS, false },
	{ "PROTO", CELL_PROTOCOL_NAME, FLOWS | PORTS, true },
	{ "HOST", CELL_SRC_END, HOSTS, true },
	{ "PORT", CELL_DST_PORT, PORTS, false },
	{ "SOURCE", CELL_SRC_END, FLOWS | PAIRS, true },
	{ "DESTINATION", CELL_DST_END, FLOWS | PAIRS, true },
	{ "VLAN", CELL_VLANS, FLOWS, true },
	{ "TUNNEL", CELL_TUNNEL_IDS, FLOWS, true },
	{ "PACKETS>", CELL_PACKETS, ALL, false },
	{ "BYTES>", CELL_BYTES, ALL, false },
	{ "<PACKETS", CELL_REVERSE_PACKETS, ALL, false },
	{ "<BYTES", CELL_REVERSE_BYTES, ALL, false },
	{ "COMMUNITY ID", CELL_ID, FLOWS, true },
	{ 0 },
};

static void put_time(char text[CELL_MAX], uint64_t time_ns, bool is_utc)
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);
	struct tm fields;
	size_t length;

	if (!is_utc) {
		strftime(text, CELL_MAX, "%F %T", localtime_r(&seconds, &fields));
		return;
	}
	length = strftime(text, CELL_MAX, "%FT%T", gmtime_r(&seconds, &fields));
	snprintf(text + length, CELL_MAX - length, ".%09" PRIu64 "Z", time_ns % NS_PER_S);
}

static void put_address(char *text, const struct flow_tuple *tuple, unsigned end)
{
	if (tuple->ip_version)
		inet_ntop(tuple->ip_version == 4 ? AF_INET : AF_INET6, tuple->addresses[end], text,
			  INET6_ADDRSTRLEN);
}

static void put_end(char text[CELL_MAX], const struct flow_tuple *tuple, unsigned end)
{
	char address[INET6_ADDRSTRLEN] = "(not IP)";

	put_address(address, tuple, end);
	if (!protocol_has_ports(tuple->protocol) || tuple->lacks_ports)
		snprintf(text, CELL_MAX, "%s", address);
	else
		snprintf(text, CELL_MAX, tuple->ip_version == 4 ? "%s:%u" : "[%s]:%u", address,
			 tuple->ports[end]);
}

static void put_protocol_name(char text[CELL_MAX], const struct flow_tuple *tuple)
{
	static const char *const names[UINT8_MAX + 1] = {
		[IPPROTO_ICMP] = "icmp",    [IPPROTO_IGMP] = "igmp", [IPPROTO_TCP] = "tcp",
		[IPPROTO_UDP] = "udp",	    [IPPROTO_GRE] = "gre",   [IPPROTO_ESP] = "esp",
		[IPPROTO_ICMPV6] = "icmp6", [IPPROTO_SCTP] = "sctp",
	};

	if (!tuple->ip_version)
		snprintf(text, CELL_MAX, tuple->ethertype ? "0x%04x" : "other", tuple->ethertype);
	else if (names[tuple->protocol])
		snprintf(text, CELL_MAX, "%s", names[tuple->protocol]);
	else
		snprintf(text, CELL_MAX, "%u", tuple->protocol);
}

static void put_pair(char text[CELL_MAX], unsigned count, uint32_t outer, uint32_t inner)
{
	if (count)
		snprintf(text, CELL_MAX, count == 1 ? "%u" : "%u;%u", outer, inner);
}

/* Returns the text, which is empty if the row has no such value. */
static const char *cell_text(char text[CELL_MAX], const struct flow_record *row,
			     enum flow_cell cell)
{
	const struct flow_tuple *tuple = &row->tuple;
	const uint64_t numbers[] = {
		[CELL_FIRST_NS] = row->first_ns,
		[CELL_LAST_NS] = row->last_ns,
		[CELL_PROTOCOL] = tuple->protocol,
		[CELL_SRC_PORT] = tuple->ports[FLOW_SRC],
		[CELL_DST_PORT] = tuple->ports[FLOW_DST],
		[CELL_PACKETS] = row->packets[FLOW_SRC],
		[CELL_BYTES] = row->bytes[FLOW_SRC],
		[CELL_REVERSE_PACKETS] = row->packets[FLOW_DST],
		[CELL_REVERSE_BYTES] = row->bytes[FLOW_DST],
		[CELL_TCP_FLAGS] = row->tcp_flags,
		[CELL_ETHERTYPE] = tuple->ethertype,
	};

	*text = '\0';
	switch (cell) {
	case CELL_SRC:
	case CELL_DST:
		put_address(text, tuple, cell == CELL_DST);
		break;
	case CELL_SRC_END:
	case CELL_DST_END:
		put_end(text, tuple, cell == CELL_DST_END);
		break;
	case CELL_ID:
		return flow_has_community_id(tuple) ? community_id_format(tuple, text) : text;
	case CELL_VLANS:
		put_pair(text, !!tuple->vlans[0] + !!tuple->vlans[1], tuple->vlans[0],
			 tuple->vlans[1]);
		break;
	case CELL_TUNNEL_IDS:
		put_pair(text, tuple->tunnel_count, tuple->tunnel_ids[0], tuple->tunnel_ids[1]);
		break;
	case CELL_START:
	case CELL_FIRST_UTC:
	case CELL_LAST_UTC:
		put_time(text, cell == CELL_LAST_UTC ? row->last_ns : row->first_ns,
			 cell != CELL_START);
		break;
	case CELL_SECONDS:
		snprintf(text, CELL_MAX, "%.3f", (double)(row->last_ns - row->first_ns) / NS_PER_S);
		break;
	case CELL_PROTOCOL_NAME:
		put_protocol_name(text, tuple);
		break;
	default:
		if (cell != CELL_PROTOCOL || tuple->ip_version)
			snprintf(text, CELL_MAX, "%" PRIu64, numbers[cell]);
	}
	return text;
}

static const struct flow_column *next_column(const struct flow_column *column,
					     enum flow_grouping by)
{
	while (column->name && !(column->groupings >> by & 1))
		column++;
	return column;
}

#define FOR_EACH_COLUMN(columns, by) \
	for (const struct flow_column *column = next_column(columns, by); column->name; \
	     column = next_column(column + 1, by))

/* The recorder comes last, so that a flow's line is still one of a flow file. */
static void print_json(FILE *out, struct listed_flow flow, enum flow_grouping by)
{
	char text[FLOW_LINE_MAX];

	if (by == BY_FLOW) {
		fwrite(text, 1, (size_t)(flow_line_write(text, flow.row) - text) - strlen("}\n"),
		       out);
	} else {
		fputs("{\"version\":1", out);
		FOR_EACH_COLUMN(data_columns, by) {
			if (column->cell >= CELL_FIRST_UTC)
				break;
			cell_text(text, flow.row, column->cell);
			fprintf(out, column->is_text && *text ? ",\"%s\":\"%s\"" : ",\"%s\":%s",
				column->name, *text ? text : "null");
		}
	}
	if (flow.recorder) {
		json_t *name = name_json(flow.recorder);

		fputs(",\"recorder\":", out);
		json_dumpf(name, out, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
		json_decref(name);
	}
	fputs("}\n", out);
}

/* An apostrophe keeps a spreadsheet from taking a name for a formula. */
static void print_csv_name(FILE *out, const char *name)
{
	char buffer[SHOWN_NAME_BYTES];
	const char *text = escape_text(name, buffer, sizeof(buffer)),
		   *first = text + strspn(text, " ");
	bool is_quoted = strpbrk(text, ",;\" ");

	fputs(is_quoted ? ",\"" : ",", out);
	if (*first && strchr("=+-@", *first))
		fputc('\'', out);
	for (; *text; text++) {
		if (*text == '"')
			fputc('"', out);
		fputc(*text, out);
	}
	if (is_quoted)
		fputc('"', out);
}

/* With no row, the heading. */
static void print_csv(FILE *out, struct listed_flow flow, enum flow_grouping by)
{
	char text[CELL_MAX];

	FOR_EACH_COLUMN(data_columns, by) {
		fputs(flow.row ? cell_text(text, flow.row, column->cell) : column->name, out);
		if (column[1].name)
			fputc(',', out);
	}
	if (flow.recorder)
		print_csv_name(out, flow.recorder);
	fputc('\n', out);
}

/* The same. A column of width 0 is left out. */
static void print_aligned(FILE *out, const struct flow_record *row, const int *widths)
{
	char line[ARRAY_SIZE(table_columns) * (CELL_MAX + 2)], *at = line, text[CELL_MAX];

	for (const struct flow_column *column = table_columns; column->name; column++, widths++)
		if (*widths)
			at += sprintf(at, "%*s  ", column->is_text ? -*widths : *widths,
				      row ? cell_text(text, row, column->cell) : column->name);
	while (at > line && at[-1] == ' ')
		at--;
	fprintf(out, "%.*s\n", (int)(at - line), line);
}

static int recorder_width(const struct flow_listing *listing)
{
	int widest = strlen(RECORDER_HEADING);
	char shown[SHOWN_NAME_BYTES];

	for (size_t i = 0; i < listing->count; i++) {
		int width = escape_for_column(listing->rows[i].recorder, shown, sizeof(shown));

		widest = MAX(widest, width);
	}
	return widest;
}

static void print_recorder(FILE *out, const char *name, int width)
{
	char shown[SHOWN_NAME_BYTES];

	if (width) {
		width -= escape_for_column(name, shown, sizeof(shown));
		fprintf(out, "%s%*s  ", shown, width, "");
	}
}

static void print_table(FILE *out, const struct flow_listing *listing)
{
	static const char *const nouns[] = { "flow", "host", "pair", "port" };
	int name_width = listing->has_recorders ? recorder_width(listing) : 0;
	int widths[ARRAY_SIZE(table_columns)] = { 0 };
	const struct listed_flow *rows = listing->rows;
	char text[CELL_MAX];

	FOR_EACH_COLUMN(table_columns, listing->by) {
		size_t width = 0;

		/* Each ID takes a hash, and all are equally long. */
		for (size_t i = 0; i < listing->count && !(width && column->cell == CELL_ID); i++) {
			size_t length = strlen(cell_text(text, rows[i].row, column->cell));

			width = MAX(width, length);
		}
		widths[column - table_columns] = width ? (int)MAX(width, strlen(column->name)) : 0;
	}
	if (listing->count) {
		print_recorder(out, RECORDER_HEADING, name_width);
		print_aligned(out, NULL, widths);
	}
	for (size_t i = 0; i < listing->count && !ferror(out); i++) {
		print_recorder(out, rows[i].recorder, name_width);
		print_aligned(out, rows[i].row, widths);
	}
	fprintf(out, "%zu %s%s, %" PRIu64 " packet%s and %" PRIu64 " bytes in all\n",
		listing->count_in_all, nouns[listing->by], plural(listing->count_in_all),
		listing->packets, plural(listing->packets), listing->bytes);
}

void flows_print(FILE *out, const struct flow_listing *listing, enum flow_form form)
{
	struct listed_flow heading = { .recorder = listing->has_recorders ? "recorder" : NULL };

	if (form == FORM_TABLE) {
		print_table(out, listing);
		return;
	}
	if (form == FORM_CSV)
		print_csv(out, heading, listing->by);
	for (size_t i = 0; i < listing->count && !ferror(out); i++)
		(form == FORM_CSV ? print_csv : print_json)(out, listing->rows[i], listing->by);
}
