/*
 * The RDMA report as JSON, a connection to a line. It is streamed, since a tree of a million
 * connections would take gigabytes. No string that this file makes needs escaping.
 */
#include <inttypes.h>
#include <jansson.h>

#include "cli/rdma/counters.h"
#include "cli/rdma/points.h"
#include "cli/rdma/report.h"
#include "cli/rdma/unread.h"

void rdma_write_json_value(FILE *out, json_t *value)
{
	json_dumpf(value ?: json_null(), out, JSON_ENCODE_ANY);
	json_decref(value);
}

void rdma_write_json_item(FILE *out, bool is_first, json_t *item)
{
	fputs(is_first ? "\n  " : ",\n  ", out);
	rdma_write_json_value(out, item);
}

struct member {
	const char *name;
	uint64_t value;
};

static void write_members(FILE *out, const struct member *members, size_t count)
{
	for (size_t i = 0; i < count; i++)
		fprintf(out, "%s\"%s\": %" PRIu64, i ? ", " : "", members[i].name,
			members[i].value);
}

#define WRITE_MEMBERS(out, ...) \
	do { \
		const struct member members[] = { __VA_ARGS__ }; \
		write_members(out, members, ARRAY_SIZE(members)); \
	} while (0)

static void write_optional(FILE *out, const char *name, bool is_known, uint64_t value)
{
	if (is_known)
		fprintf(out, ", \"%s\": %" PRIu64, name, value);
	else
		fprintf(out, ", \"%s\": null", name);
}

static void write_time(FILE *out, const char *name, bool is_known, uint64_t time_ns)
{
	if (is_known)
		fprintf(out, ", \"%s\": %" PRIu64 ".%09u", name, (uint64_t)(time_ns / NS_PER_S),
			(unsigned)(time_ns % NS_PER_S));
	else
		write_optional(out, name, false, 0);
}

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

static void write_counts(FILE *out, uint64_t packets, const struct rdma_counts *counts)
{
	const uint64_t *operations = counts->operations, *naks = counts->naks_by_kind;

	WRITE_MEMBERS(out, { "packets", packets }, { "bytes", counts->bytes },
		      { "psn_gaps", counts->gaps }, { "capture_gaps", counts->capture_gaps },
		      { "response_gaps", counts->response_gaps },
		      { "reordered", counts->reordered }, { "timeouts", counts->timeouts },
		      { "retransmits", counts->retransmits }, { "naks", counts->naks },
		      { "rnr_naks", counts->rnr_naks }, { "rnr_wait_us", counts->rnr_wait_us },
		      { "cnps", counts->cnps }, { "ecn_ce", counts->ecn_ce });
	fputs(", \"operations\": {", out);
	WRITE_MEMBERS(out, { "send", operations[OP_SEND] }, { "write", operations[OP_WRITE] },
		      { "read", operations[OP_READ] }, { "atomic", operations[OP_ATOMIC] });
	fputs("}, \"naks_by_syndrome\": {", out);
	WRITE_MEMBERS(out, { "psn_sequence", naks[NAK_SEQUENCE] },
		      { "invalid_request", naks[NAK_INVALID_REQUEST] },
		      { "remote_access", naks[NAK_ACCESS] },
		      { "remote_operation", naks[NAK_OPERATION] }, { "other", naks[NAK_OTHER] });
	fputc('}', out);
}

static void write_end(FILE *out, const struct rdma_connection *connection, unsigned side)
{
	const struct rdma_end *end = &connection->ends[side];
	const struct rdma_counts *sent = &end->sent;

	fprintf(out, "{\"address\": \"%s\"", end->address);
	write_optional(out, connection->protocol == RDMA_IWARP ? "port" : "qp",
		       end->number != QP_UNKNOWN, end->number);
	fprintf(out, ", \"unanswered\": %s, \"sent\": {", truth(end->unanswered));
	WRITE_MEMBERS(out, { "packets", sent->packets }, { "bytes", sent->bytes },
		      { "psn_gaps", sent->gaps }, { "reordered", sent->reordered },
		      { "retransmits", sent->retransmits }, { "naks", sent->naks },
		      { "rnr_naks", sent->rnr_naks }, { "cnps", sent->cnps },
		      { "ecn_ce", sent->ecn_ce });
	fputs("}}", out);
}

static void write_outcome(FILE *out, const struct rdma_connection *connection)
{
	bool unanswered = connection->ends[0].unanswered || connection->ends[1].unanswered;
	unsigned reason = connection->reason;

	fprintf(out, ", \"state\": \"%s\", \"paired\": %s, \"unanswered\": %s",
		rdma_state_name(connection->state), truth(connection->paired), truth(unanswered));
	if (unanswered)
		write_time(out, "unanswered_since", true, connection->unanswered_ns);
	if (connection->service_port)
		write_optional(out, "service_port", true, connection->service_port);
	if (connection->state == STATE_REJECTED)
		write_optional(out, "reject_reason", reason, reason);
	if (connection->state == STATE_TERMINATED)
		fprintf(out, ", \"termination\": {\"layer\": %u, \"type\": %u, \"code\": %u}",
			reason >> 12, reason >> 8 & 0xf, reason & 0xff);
}

static void write_connection(FILE *out, const struct rdma_connection *connection)
{
	const struct rdma_counts *counts = &connection->counts;

	fprintf(out, "{\"protocol\": \"%s\", \"transport\": \"%s\", \"ends\": [",
		rdma_protocol_name(connection->protocol),
		*connection->transport ? connection->transport : "unknown");
	write_end(out, connection, 0);
	fputs(", ", out);
	write_end(out, connection, 1);
	fputc(']', out);
	write_outcome(out, connection);
	write_time(out, "first", true, connection->first_ns);
	write_time(out, "last", true, connection->last_ns);
	fprintf(out, ", \"bits_per_s\": %.0f, ", rdma_bits_per_s(connection));
	write_counts(out, counts->packets, counts);
	fprintf(out, ", \"ack_delay\": {\"samples\": %" PRIu64, counts->delays);
	write_optional(out, "mean_ns", counts->delays,
		       counts->delay_sum_ns / MAX(counts->delays, 1));
	write_optional(out, "max_ns", counts->delays, connection->delay_max_ns);
	fputs("}}", out);
}

static void write_histogram(FILE *out, const char *name, const uint64_t *counts, size_t size)
{
	const char *comma = "";

	fprintf(out, ",\n  \"%s\": {", name);
	for (size_t i = 0; i < size; i++) {
		if (!counts[i])
			continue;
		fprintf(out, "%s\"%zu\": %" PRIu64, comma, i, counts[i]);
		comma = ", ";
	}
	fputc('}', out);
}

static void write_totals(FILE *out, const struct rdma_report *report)
{
	const struct rdma_totals *totals = rdma_totals(report->rdma);

	write_counts(out, totals->packets, &totals->counts);
	fputs(",\n  ", out);
	WRITE_MEMBERS(out, { "roce", totals->roce }, { "iwarp", totals->iwarp },
		      { "pfc_frames", totals->pfc_frames },
		      { "pause_frames", totals->pause_frames }, { "truncated", totals->truncated },
		      { "malformed", totals->malformed }, { "other", totals->other },
		      { "connections", totals->connections }, { "unanswered", totals->unanswered },
		      { "terminations", totals->terminations }, { "left_out", totals->left_out },
		      { "responses_unchecked", totals->responses_unchecked },
		      { "iwarp_unread", totals->iwarp_unread });
	rdma_write_unread(out, totals);
	write_optional(out, "capture_lost", report->loss_is_known, report->capture_lost);
	write_time(out, "first", totals->packets, totals->first_ns);
	write_time(out, "last", totals->packets, totals->last_ns);
	write_histogram(out, "opcodes", totals->opcodes, ARRAY_SIZE(totals->opcodes));
	write_histogram(out, "rdmap_opcodes", totals->rdmap_opcodes, RDMAP_OPCODES);
	fputs(",\n  \"cm\": {", out);
	for (unsigned i = 0; i < ARRAY_SIZE(totals->cm_messages); i++)
		fprintf(out, "%s\"%s\": %" PRIu64, i ? ", " : "", cm_message_name(CM_REQ + i),
			totals->cm_messages[i]);
	fputs("},\n  \"pfc\": [", out);
	for (unsigned i = 0; i < PRIORITIES; i++) {
		const struct rdma_priority *priority = &totals->priorities[i];

		fputs(i ? ", {" : "{", out);
		WRITE_MEMBERS(out, { "priority", i }, { "pauses", priority->pauses },
			      { "resumes", priority->resumes }, { "quanta", priority->quanta });
		rdma_write_time_paused_json(out, report->diagnosis->paused[i].time_ns);
		fputc('}', out);
	}
	fputc(']', out);
}

void rdma_write_json(FILE *out, const struct rdma_report *report)
{
	uint64_t count = rdma_totals(report->rdma)->connections;
	struct rdma_connection connection;

	fputc('{', out);
	rdma_write_diagnosis_json(out, report);
	fputs("\"connections\": [", out);
	for (size_t rank = 0; rank < count && !ferror(out); rank++) {
		rdma_connection(report->rdma, rank, &connection);
		fputs(rank ? ",\n  " : "\n  ", out);
		write_connection(out, &connection);
	}
	fputs("],\n \"adapters\": ", out);
	rdma_write_counters_json(out, report);
	rdma_write_points_json(out, report);
	fputs(",\n \"totals\": {", out);
	write_totals(out, report);
	fputs("}}\n", out);
}
