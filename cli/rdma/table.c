/* The RDMA report as a table for a terminal. */
#include <inttypes.h>
#include <string.h>

#include "cli/rdma/counters.h"
#include "cli/rdma/report.h"

enum { TABLE_ROWS_MAX = 50 };

static void write_cell(FILE *out, size_t column, int width, const char *text)
{
	fprintf(out, "%*s%s", column < RDMA_TEXT_COLUMNS ? -width : width, text,
		column == RDMA_COLUMNS - 1 ? "\n" : "  ");
}

void rdma_write_table(FILE *out, const struct rdma_report *report)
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
	rdma_word_totals(out, report, "", "\n");
	if (report->readings->count)
		fputc('\n', out);
	rdma_word_counters(out, report, "", "\n");
}
