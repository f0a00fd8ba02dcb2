/* The RDMA report for a terminal: the findings, the hosts, the connections and the totals. */
#include <inttypes.h>
#include <string.h>

#include "base/escape.h"
#include "cli/rdma/counters.h"
#include "cli/rdma/points.h"
#include "cli/rdma/report.h"

enum {
	TABLE_ROWS_MAX = 50,
	HOST_ROWS_MAX = 12,
	HOST_COLUMNS = 10,
	FINDING_LINES_PER_KIND = 3,
};

static void write_findings(FILE *out, const struct rdma_report *report)
{
	const struct rdma_diagnosis *diagnosis = report->diagnosis;
	unsigned shown[FINDING_KINDS] = { 0 };
	char text[FINDING_TEXT_MAX];

	if (!diagnosis->finding_count)
		fprintf(out, "%s\n", rdma_word_no_finding(report));
	for (unsigned i = 0; i < diagnosis->finding_count; i++) {
		const struct rdma_finding *finding = &diagnosis->findings[i];
		uint64_t more = diagnosis->found[finding->kind] - ++shown[finding->kind];

		if (shown[finding->kind] > FINDING_LINES_PER_KIND)
			continue;
		fputs("* ", out);
		escape_print(out, rdma_word_finding(report, finding, text));
		fputc('\n', out);
		if (more && shown[finding->kind] == FINDING_LINES_PER_KIND)
			fprintf(out, "  ... and %" PRIu64 " more like it; see --json\n", more);
	}
	rdma_word_pauses(out, report);
	fputc('\n', out);
}

static size_t add_once(const struct rdma_host **chosen, size_t count, const struct rdma_host *host)
{
	for (size_t i = 0; i < count; i++)
		if (chosen[i] == host)
			return count;
	if (host && count < HOST_ROWS_MAX)
		chosen[count++] = host;
	return count;
}

/* Those that the findings name come first. */
static size_t choose_hosts(const struct rdma_diagnosis *diagnosis, const struct rdma_host **chosen)
{
	size_t count = 0;

	for (unsigned i = 0; i < diagnosis->finding_count; i++) {
		count = add_once(chosen, count, diagnosis->findings[i].host);
		count = add_once(chosen, count, diagnosis->findings[i].peer);
	}
	for (uint32_t i = 0; i < diagnosis->hosts.host_count && count < HOST_ROWS_MAX; i++)
		count = add_once(chosen, count, &diagnosis->hosts.hosts[i]);
	return count;
}

/* Each figure is of what the host itself did. */
static void word_host(const struct rdma_host *host, char (*cell)[CELL_MAX])
{
	const struct rdma_traffic *in = &host->inbound;
	const uint64_t numbers[] = { host->outbound.retransmits, in->naks, in->rnr_naks, in->cnps };

	snprintf(*cell++, CELL_MAX, "%s", host->address);
	snprintf(*cell++, CELL_MAX, "%u", host->connections);
	snprintf(*cell++, CELL_MAX, host->marking.dscp < 0 ? "-" : "%d", host->marking.dscp);
	rdma_word_quantity((double)host->outbound.bytes, "B", *cell++);
	rdma_word_quantity((double)in->bytes, "B", *cell++);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		snprintf(*cell++, CELL_MAX, "%" PRIu64, numbers[i]);
	if (in->delays)
		rdma_word_time(rdma_mean_delay_ns(in), *cell);
	else
		snprintf(*cell, CELL_MAX, "-");
}

/* Indented, so that a line that starts with an address is a connection. */
static void write_hosts(FILE *out, const struct rdma_diagnosis *diagnosis)
{
	char cells[1 + HOST_ROWS_MAX][HOST_COLUMNS][CELL_MAX] = {
		{ "HOST", "CONNECTIONS", "DSCP", "SENT", "RECEIVED", "RESENT", "NAKS", "RNR",
		  "CNPS", "ACK" }
	};
	const struct rdma_host *chosen[HOST_ROWS_MAX];
	size_t count = choose_hosts(diagnosis, chosen);
	int widths[HOST_COLUMNS] = { 0 };

	if (!count)
		return;
	for (size_t row = 0; row < count; row++)
		word_host(chosen[row], cells[1 + row]);
	for (size_t row = 0; row <= count; row++)
		for (size_t i = 0; i < HOST_COLUMNS; i++)
			widths[i] = MAX(widths[i], (int)strlen(cells[row][i]));
	for (size_t row = 0; row <= count; row++) {
		for (size_t i = 0; i < HOST_COLUMNS; i++)
			fprintf(out, "  %*s", i ? widths[i] : -widths[i], cells[row][i]);
		fputc('\n', out);
	}
	if (diagnosis->hosts.host_count > count)
		fprintf(out, "  ... and %zu more; --json lists all\n",
			diagnosis->hosts.host_count - count);
	fputc('\n', out);
}

static void write_cell(FILE *out, size_t column, int width, const char *text)
{
	fprintf(out, "%*s%s", column < RDMA_TEXT_COLUMNS ? -width : width, text,
		column == RDMA_COLUMNS - 1 ? "\n" : "  ");
}

static void write_connections(FILE *out, const struct rdma_report *report)
{
	uint64_t connections = rdma_totals(report->rdma)->connections;
	size_t rows = MIN(connections, TABLE_ROWS_MAX);
	int widths[RDMA_COLUMNS] = { 0 };
	struct rdma_row row;

	for (size_t rank = 0; rank < rows; rank++) {
		rdma_word_row(report, rank, &row);
		for (size_t i = 0; i < RDMA_COLUMNS; i++)
			widths[i] = MAX(widths[i], (int)strlen(row.cells[i]));
	}
	for (size_t i = 0; rows && i < RDMA_COLUMNS; i++) {
		widths[i] = MAX(widths[i], (int)strlen(rdma_headings[i]));
		write_cell(out, i, widths[i], rdma_headings[i]);
	}
	for (size_t rank = 0; rank < rows; rank++) {
		rdma_word_row(report, rank, &row);
		for (size_t i = 0; i < RDMA_COLUMNS; i++)
			write_cell(out, i, widths[i], row.cells[i]);
		if (*row.trouble)
			fprintf(out, "  ^ %s\n", row.trouble);
	}
	if (connections > rows)
		fprintf(out, "... and %" PRIu64 " more, in no worse trouble; --json lists all\n",
			connections - rows);
	if (rows)
		fputc('\n', out);
}

void rdma_write_table(FILE *out, const struct rdma_report *report)
{
	write_findings(out, report);
	write_hosts(out, report->diagnosis);
	write_connections(out, report);
	rdma_word_totals(out, report);
	if (rdma_points_are_compared(report->points))
		fputc('\n', out);
	rdma_word_points(out, report);
	if (report->readings->count)
		fputc('\n', out);
	rdma_word_counters(out, report);
}
