#include "cli/rdma/html/tables.h"

#include <math.h>

#include "cli/rdma/html/markup.h"
#include "cli/rdma/html/measures.h"

/* Room for a job of 1,000 connections, even if none is paired, in a page that opens at once. */
enum { PAGE_CONNECTIONS_MAX = 2500, PAGE_HOSTS_MAX = 2000 };
/* Past that, for the hosts that findings name: in all, and for each. */
enum { NAMED_CONNECTIONS_MAX = 500, NAMED_CONNECTIONS_EACH = 32 };
/* What the script shows until all are asked for. */
enum { CONNECTIONS_FIRST = 50, HOSTS_FIRST = 10 };

static const struct page_column {
	const char *label, *meaning;
	enum figure_unit unit;
} connection_columns[] = {
	{ "Packets", "In both directions", IN_COUNT },
	{ "Bytes", "In both directions, as on the wire", IN_BYTES },
	{ "Rate", "From its first packet to its last", IN_BITS_PER_S },
	{ "ACK delay", "Mean time from a request to its ACK", IN_NS },
	{ "Ops", "Complete SEND, WRITE, READ and atomic messages", IN_COUNT },
	{ "Reordered", "Packets that were overtaken, and not sent again", IN_COUNT },
	{ "Gaps", "Gaps in the packet sequence numbers", IN_ERRORS },
	{ "Resent", "Packets that were sent again", IN_ERRORS },
	{ "NAKs", "NAKs other than RNR", IN_ERRORS },
	{ "RNR", "Receiver-not-ready NAKs", IN_ERRORS },
	{ "CNPs", "Congestion notifications", IN_COUNT },
	{ "ECN", "Packets marked as congested", IN_COUNT },
};

/* For each direction of a host. */
static const enum measure host_measures[] = {
	MEASURE_BYTES, MEASURE_ACK, MEASURE_GAPS, MEASURE_RESENT,
	MEASURE_NAKS,  MEASURE_RNR, MEASURE_CNPS,
};

static void write_heading(FILE *out, const char *label, const char *meaning)
{
	fprintf(out, "<th title=\"%s\">%s</th>", meaning, label);
}

/* Errors are red, and so is a figure that a finding blames. */
static void write_figure(FILE *out, double value, enum figure_unit unit, bool is_blamed)
{
	const char *class = value > 0 ? "" : " class=\"zero\"";
	char text[CELL_MAX];

	if (!isnan(value) && (is_blamed || (unit == IN_ERRORS && value > 0)))
		class = " class=\"bad\"";
	fprintf(out, "<td%s", class);
	if (!isnan(value))
		fprintf(out, " data-value=\"%.0f\"", value);
	fprintf(out, ">%s</td>", html_word_figure(value, unit, text));
}

/* A DSCP or PCP, which is negative if there is none. */
static void write_marking(FILE *out, int value, bool is_blamed)
{
	write_figure(out, value < 0 ? NAN : (double)value, IN_COUNT, is_blamed);
}

static void write_cut(FILE *out, uint64_t count, unsigned most, const char *besides)
{
	char shown[CELL_MAX], all[CELL_MAX];

	if (count > most)
		fprintf(out, " These are the worst %s of %s%s; <code>--json</code> lists all.",
			html_count(most, shown), html_count((double)count, all), besides);
}

static const struct rdma_finding *first_finding_on(const struct rdma_diagnosis *diagnosis,
						   const struct rdma_host *host)
{
	for (unsigned i = 0; i < diagnosis->finding_count; i++)
		if (diagnosis->findings[i].host == host)
			return &diagnosis->findings[i];
	return NULL;
}

static bool has_finding(const struct rdma_diagnosis *diagnosis, const struct rdma_host *host,
			enum finding_kind kind)
{
	for (unsigned i = 0; i < diagnosis->finding_count; i++)
		if (diagnosis->findings[i].host == host && diagnosis->findings[i].kind == kind)
			return true;
	return false;
}

static bool has_errors(const struct rdma_traffic *traffic)
{
	return traffic->gaps || traffic->retransmits || traffic->naks || traffic->rnr_naks ||
	       traffic->unanswered || traffic->failed;
}

static void write_direction(FILE *out, const struct rdma_traffic *traffic, bool is_slow)
{
	for (size_t i = 0; i < ARRAY_SIZE(host_measures); i++) {
		enum measure measure = host_measures[i];

		write_figure(out, html_measure_of(traffic, measure), html_measures[measure].unit,
			     is_slow && measure == MEASURE_ACK);
	}
}

static void write_host(FILE *out, const struct rdma_diagnosis *diagnosis,
		       const struct rdma_host *host)
{
	bool is_named = first_finding_on(diagnosis, host);
	bool is_mismarked = has_finding(diagnosis, host, FINDING_WRONG_PRIORITY);
	bool is_slow = has_finding(diagnosis, host, FINDING_SLOW_HOST) && !host->inbound.rnr_naks;
	bool in_trouble = is_named || has_errors(&host->outbound) || has_errors(&host->inbound);
	char key[ADDRESS_KEY_MAX];

	fprintf(out, "<tbody%s><tr>", in_trouble ? " class=\"trouble\"" : "");
	html_between(out, "<td class=\"name\" data-key=\"", html_address_key(host->address, key),
		     "\">");
	fprintf(out, "<a%s href=\"#connections\"", is_named ? " class=\"bad\"" : "");
	html_between(out, " data-hosts=\"", host->address, "\">");
	html_between(out, "", host->address, "</a></td>");
	write_figure(out, host->connections, IN_COUNT, false);
	write_figure(out, host->peers, IN_COUNT, false);
	write_marking(out, host->marking.dscp, is_mismarked);
	write_marking(out, host->marking.pcp, is_mismarked);
	write_direction(out, &host->outbound, false);
	write_direction(out, &host->inbound, is_slow);
	fputs("</tr></tbody>\n", out);
}

static void write_host_headings(FILE *out)
{
	size_t count = ARRAY_SIZE(host_measures);

	fprintf(out,
		"<colgroup span=\"5\"></colgroup><colgroup span=\"%zu\"></colgroup>"
		"<colgroup span=\"%zu\"></colgroup>\n<thead><tr><td colspan=\"5\"></td>"
		"<td colspan=\"%zu\">Packets from the host</td>"
		"<td colspan=\"%zu\">Packets to the host</td></tr>\n<tr><th "
		"class=\"name\">Host</th>",
		count, count, count, count);
	write_heading(out, "Conns", "Connections");
	write_heading(out, "Peers", "Hosts that it has connections with");
	write_heading(out, "DSCP", "Of most of its data");
	write_heading(out, "PCP", "The VLAN priority of most of its data");
	for (size_t i = 0; i < 2 * count; i++) {
		const struct measure_words *words = &html_measures[host_measures[i % count]];

		write_heading(out, words->label, words->meaning);
	}
	fputs("</tr></thead>\n", out);
}

void html_write_hosts(FILE *out, const struct rdma_diagnosis *diagnosis)
{
	const struct rdma_hosts *hosts = &diagnosis->hosts;
	unsigned rows = 0;

	fprintf(out,
		"<section id=\"hosts\" data-first=\"%d\" data-hint=\"Filter by address\">\n"
		"<h2>Hosts</h2>\n<p class=\"aside\">Those that a finding names come first, in red. "
		"The ACK delay of packets to a host is how fast it answers.",
		HOSTS_FIRST);
	write_cut(out, hosts->host_count, PAGE_HOSTS_MAX, "");
	fputs("</p>\n<div class=\"scroll\"><table>\n", out);
	write_host_headings(out);
	for (unsigned i = 0; i < diagnosis->finding_count; i++) {
		const struct rdma_finding *finding = &diagnosis->findings[i];

		if (finding->host && first_finding_on(diagnosis, finding->host) == finding) {
			write_host(out, diagnosis, finding->host);
			rows++;
		}
	}
	for (uint32_t i = 0; i < hosts->host_count && rows < PAGE_HOSTS_MAX; i++) {
		if (!first_finding_on(diagnosis, &hosts->hosts[i])) {
			write_host(out, diagnosis, &hosts->hosts[i]);
			rows++;
		}
	}
	fputs("</table></div>\n</section>\n", out);
}

static void write_connection_figures(FILE *out, const struct rdma_connection *connection)
{
	const struct rdma_counts *counts = &connection->counts;
	const uint64_t *operations = counts->operations;
	const double values[ARRAY_SIZE(connection_columns)] = {
		(double)counts->packets,
		(double)counts->bytes,
		rdma_bits_per_s(connection),
		counts->delays ? (double)counts->delay_sum_ns / (double)counts->delays : NAN,
		(double)(operations[OP_SEND] + operations[OP_WRITE] + operations[OP_READ] +
			 operations[OP_ATOMIC]),
		(double)counts->reordered,
		(double)counts->gaps,
		(double)counts->retransmits,
		(double)counts->naks,
		(double)counts->rnr_naks,
		(double)counts->cnps,
		(double)counts->ecn_ce,
	};

	for (size_t i = 0; i < ARRAY_SIZE(values); i++)
		write_figure(out, values[i], connection_columns[i].unit, false);
}

/* Not for congestion alone: a few CNPs are how a busy fabric works. */
static bool is_in_trouble(const struct rdma_connection *connection)
{
	const struct rdma_counts *counts = &connection->counts;

	return counts->gaps || counts->retransmits || counts->naks || counts->rnr_naks ||
	       connection->ends[0].unanswered || connection->ends[1].unanswered ||
	       connection->state >= STATE_REJECTED;
}

static void write_connection(FILE *out, const struct rdma_report *report, size_t rank)
{
	struct rdma_connection connection;
	struct rdma_row row;
	char key[ADDRESS_KEY_MAX];

	rdma_connection(report->rdma, rank, &connection);
	rdma_word_row(report, rank, &row);
	fprintf(out, "<tbody%s><tr>", is_in_trouble(&connection) ? " class=\"trouble\"" : "");
	for (size_t side = 0; side < 2; side++) {
		html_between(out, "<td class=\"name\" data-key=\"",
			     html_address_key(connection.ends[side].address, key), "");
		fprintf(out, "%08x", connection.ends[side].number);
		html_between(out, "\">", row.cells[side], "</td>");
	}
	html_between(out, "<td class=\"name\">", row.cells[2], "</td>");
	write_connection_figures(out, &connection);
	if (*row.trouble) {
		fprintf(out, "</tr><tr><td class=\"note\" colspan=\"%zu\">",
			RDMA_TEXT_COLUMNS + ARRAY_SIZE(connection_columns));
		html_between(out, "", row.trouble, "</td>");
	}
	fputs("</tr></tbody>\n", out);
}

/* A slow host's connections lose nothing, so they may rank anywhere. */
static void write_named_connections(FILE *out, const struct rdma_report *report)
{
	const struct rdma_diagnosis *diagnosis = report->diagnosis;
	const struct rdma_hosts *hosts = &diagnosis->hosts;
	uint64_t count = rdma_totals(report->rdma)->connections;
	uint8_t room[RDMA_HOSTS_MAX] = { 0 };
	unsigned rows = 0;

	for (unsigned i = 0; i < diagnosis->finding_count; i++)
		if (diagnosis->findings[i].host)
			room[diagnosis->findings[i].host - hosts->hosts] = NAMED_CONNECTIONS_EACH;
	for (size_t rank = PAGE_CONNECTIONS_MAX; rank < count && rows < NAMED_CONNECTIONS_MAX;
	     rank++) {
		struct rdma_connection connection;

		rdma_connection(report->rdma, rank, &connection);
		for (size_t side = 0; side < 2; side++) {
			const struct rdma_host *host =
				rdma_hosts_find(hosts, connection.ends[side].address);

			if (host && room[host - hosts->hosts]) {
				room[host - hosts->hosts]--;
				rows++;
				write_connection(out, report, rank);
				break;
			}
		}
	}
}

void html_write_connections(FILE *out, const struct rdma_report *report)
{
	uint64_t count = rdma_totals(report->rdma)->connections;

	fprintf(out,
		"<section id=\"connections\" data-first=\"%d\" "
		"data-hint=\"Filter by addresses, QP or kind of trouble\">\n"
		"<h2>Connections</h2>\n<p class=\"aside\">The worst come first.",
		CONNECTIONS_FIRST);
	write_cut(out, count, PAGE_CONNECTIONS_MAX, ", and a few of any host that a finding names");
	fputs("</p>\n<div class=\"scroll\"><table>\n<thead><tr><th class=\"name\">From</th>"
	      "<th class=\"name\">To</th><th class=\"name\">Type</th>",
	      out);
	for (size_t i = 0; i < ARRAY_SIZE(connection_columns); i++)
		write_heading(out, connection_columns[i].label, connection_columns[i].meaning);
	fputs("</tr></thead>\n", out);
	for (size_t rank = 0; rank < MIN(count, PAGE_CONNECTIONS_MAX); rank++)
		write_connection(out, report, rank);
	write_named_connections(out, report);
	fputs("</table></div>\n</section>\n", out);
}
