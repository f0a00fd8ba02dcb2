/* The words that the forms of the RDMA report share. */
#include <inttypes.h>
#include <stdarg.h>

#include "base/units.h"
#include "cli/rdma/report.h"

const char *const rdma_headings[RDMA_COLUMNS] = {
	"FROM", "TO",	  "TYPE", "PACKETS", "BYTES", "RATE", "OPS",
	"GAPS", "RESENT", "NAKS", "RNR",     "CNPS",  "ECN",  "ACK",
};

const char *rdma_protocol_name(enum rdma_protocol protocol)
{
	if (protocol == RDMA_INFINIBAND)
		return "InfiniBand";
	return protocol == RDMA_IWARP ? "iWARP" : protocol == RDMA_ROCE_V1 ? "RoCEv1" : "RoCEv2";
}

const char *rdma_state_name(enum rdma_state state)
{
	static const char *const names[] = { "unknown", "connecting", "established", "closing",
					     "closed",	"rejected",   "reset",	     "terminated" };

	return names[state];
}

double rdma_bits_per_s(const struct rdma_connection *connection)
{
	uint64_t span_ns = connection->last_ns - connection->first_ns;

	return span_ns ? (double)connection->counts.bytes * 8 * NS_PER_S / (double)span_ns : 0;
}

const char *rdma_word_time(double time_ns, char text[CELL_MAX])
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	size_t unit = 0;

	for (; time_ns >= 999.5 && unit < ARRAY_SIZE(units) - 1; unit++)
		time_ns /= 1000;
	snprintf(text, CELL_MAX, time_ns < 999.5 ? "%.3g %s" : "%.0f %s", time_ns, units[unit]);
	return text;
}

const char *rdma_word_quantity(double value, const char *unit, char text[CELL_MAX])
{
	char quantity[QUANTITY_TEXT_MAX];

	snprintf(text, CELL_MAX, "%s%s", format_quantity(value, quantity), unit);
	return text;
}

static PRINTF_LIKE(2, 3) void add_trouble(struct rdma_row *row, const char *format, ...)
{
	size_t used = strlen(row->trouble);
	va_list arguments;

	if (used && used + 2 < TROUBLE_MAX)
		used = (size_t)(stpcpy(row->trouble + used, "; ") - row->trouble);
	va_start(arguments, format);
	vsnprintf(row->trouble + used, TROUBLE_MAX - used, format, arguments);
	va_end(arguments);
}

static void word_failure(const struct rdma_report *report, const struct rdma_connection *connection,
			 struct rdma_row *row)
{
	static const char *const layers[] = { "RDMAP", "DDP", "MPA", "an unknown layer" };
	uint64_t since_ns = connection->unanswered_ns - rdma_totals(report->rdma)->first_ns;
	unsigned reason = connection->reason;
	char time[CELL_MAX];

	for (unsigned i = 0; i < 2; i++)
		if (connection->ends[i].unanswered)
			add_trouble(row, "UNANSWERED: nothing from %s since %s into the capture",
				    connection->ends[!i].address,
				    rdma_word_time((double)since_ns, time));
	if (connection->state == STATE_TERMINATED)
		add_trouble(row, "terminated by %s, error type %u, code %u",
			    layers[MIN(reason >> 12, 3)], reason >> 8 & 0xf, reason & 0xff);
	else if (connection->state == STATE_REJECTED && reason)
		add_trouble(row, "rejected, reason %u", reason);
	else if (connection->state >= STATE_REJECTED)
		add_trouble(row, "%s", rdma_state_name(connection->state));
}

/* A busy fabric that is healthy marks a few packets. One CNP answers several marks. */
static bool is_congested(const struct rdma_counts *sent, const struct rdma_counts *answers)
{
	enum { PACKETS_PER_MARK = 10, PACKETS_PER_CNP = 40 };

	if (!sent->packets) /* unpaired, so there are only the answers to go by */
		return answers->cnps && answers->cnps * PACKETS_PER_MARK >= answers->packets;
	return sent->ecn_ce * PACKETS_PER_MARK >= sent->packets ||
	       answers->cnps * PACKETS_PER_CNP >= sent->packets;
}

static void word_direction(const struct rdma_end *end, const struct rdma_end *other,
			   struct rdma_row *row)
{
	const struct rdma_counts *sent = &end->sent, *answers = &other->sent;
	char time[CELL_MAX];

	for (enum nak nak = NAK_INVALID_REQUEST; nak < NAK_KINDS; nak++)
		if (answers->naks_by_kind[nak])
			add_trouble(row, "%s reported: %s", other->address, nak_name(nak));
	if (sent->response_gaps)
		add_trouble(row, "loss of READ responses from %s", end->address);
	if (sent->gaps > sent->response_gaps || answers->naks_by_kind[NAK_SEQUENCE])
		add_trouble(row, "loss or reordering of requests to %s", other->address);
	else if (sent->retransmits && !answers->rnr_naks && !answers->response_gaps &&
		 !end->unanswered)
		add_trouble(row, "%s had to send again", end->address);
	if (answers->rnr_naks)
		add_trouble(row, "%s had no receive posted, and asked for %s of waiting",
			    other->address,
			    rdma_word_time((double)answers->rnr_wait_us * NS_PER_US, time));
	if (is_congested(sent, answers))
		add_trouble(row, "congestion on the way to %s", other->address);
}

static void word_end(const struct rdma_connection *connection, unsigned side, char text[CELL_MAX])
{
	const struct rdma_end *end = &connection->ends[side];

	if (connection->protocol == RDMA_IWARP)
		snprintf(text, CELL_MAX, "%s port %u", end->address, end->number);
	else if (end->number == QP_UNKNOWN)
		snprintf(text, CELL_MAX, "%s qp ?", end->address);
	else
		snprintf(text, CELL_MAX, "%s qp 0x%x", end->address, end->number);
}

static void word_cells(const struct rdma_connection *connection, char (*cell)[CELL_MAX])
{
	const struct rdma_counts *counts = &connection->counts;
	const uint64_t *operations = counts->operations;
	const uint64_t numbers[] = {
		operations[OP_SEND] + operations[OP_WRITE] + operations[OP_READ] +
			operations[OP_ATOMIC],
		counts->gaps,
		counts->retransmits,
		counts->naks,
		counts->rnr_naks,
		counts->cnps,
		counts->ecn_ce,
	};

	word_end(connection, 0, *cell++);
	word_end(connection, 1, *cell++);
	if (connection->protocol == RDMA_IWARP || !*connection->transport)
		snprintf(*cell++, CELL_MAX, "%s", rdma_protocol_name(connection->protocol));
	else
		snprintf(*cell++, CELL_MAX, "%s%s", connection->transport,
			 connection->protocol == RDMA_ROCE_V1 ? " v1" : "");
	snprintf(*cell++, CELL_MAX, "%" PRIu64, counts->packets);
	rdma_word_quantity((double)counts->bytes, "B", *cell++);
	rdma_word_quantity(rdma_bits_per_s(connection), "b/s", *cell++);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		snprintf(*cell++, CELL_MAX, "%" PRIu64, numbers[i]);
	if (counts->delays)
		rdma_word_time((double)counts->delay_sum_ns / (double)counts->delays, *cell);
	else
		snprintf(*cell, CELL_MAX, "-");
}

void rdma_word_row(const struct rdma_report *report, size_t rank, struct rdma_row *row)
{
	struct rdma_connection connection;

	rdma_connection(report->rdma, rank, &connection);
	word_cells(&connection, row->cells);
	*row->trouble = '\0';
	word_failure(report, &connection, row);
	word_direction(&connection.ends[0], &connection.ends[1], row);
	word_direction(&connection.ends[1], &connection.ends[0], row);
}
