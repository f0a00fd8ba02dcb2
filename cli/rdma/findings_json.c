/* A diagnosis as JSON: the findings, the hosts and the time paused. See json.c. */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>

#include "base/escape.h"
#include "cli/rdma/report.h"

/* To three decimals at most, and null for NAN. */
static void write_number(FILE *out, const char *before, const char *name, double value)
{
	bool has_fraction = fabs(value) < 0x1p53 && (double)(int64_t)value != value;

	fprintf(out, "%s\"%s\": ", before, name);
	if (isnan(value))
		fputs("null", out);
	else
		fprintf(out, has_fraction ? "%.3f" : "%.0f", value);
}

static void write_text(FILE *out, const char *name, const char *text)
{
	char printable[ESCAPE_GROWTH * FINDING_TEXT_MAX];
	/* A finding may name a file, whose name need not be UTF-8. */
	json_t *string = text ? json_string(escape_text(text, printable, sizeof(printable))) : NULL;

	fprintf(out, ", \"%s\": ", name);
	rdma_write_json_value(out, string);
}

static void write_finding(FILE *out, const struct rdma_report *report,
			  const struct rdma_finding *finding)
{
	char text[FINDING_TEXT_MAX];

	fprintf(out, "{\"kind\": \"%s\"", rdma_finding_name(finding->kind));
	write_text(out, "host", finding->host ? finding->host->address : NULL);
	if (finding->peer)
		write_text(out, "peer", finding->peer->address);
	if (finding->pauser)
		write_text(out, "mac", rdma_word_mac(finding->pauser->key.mac, text));
	if (finding->interface)
		write_text(out, "interface", finding->interface);
	write_text(out, "text", rdma_word_finding(report, finding, text));
	fputs(", \"evidence\": {", out);
	for (size_t i = 0; i < FINDING_FIGURES_MAX && finding->evidence[i].name; i++)
		write_number(out, i ? ", " : "", finding->evidence[i].name,
			     finding->evidence[i].value);
	fputs("}}", out);
}

static void write_traffic(FILE *out, const char *name, const struct rdma_traffic *traffic)
{
	fprintf(out,
		", \"%s\": {\"packets\": %" PRIu64 ", \"bytes\": %" PRIu64
		", \"psn_gaps\": %" PRIu64 ", \"retransmits\": %" PRIu64 ", \"naks\": %" PRIu64
		", \"rnr_naks\": %" PRIu64 ", \"rnr_wait_us\": %" PRIu64 ", \"cnps\": %" PRIu64
		", \"ecn_ce\": %" PRIu64 ", \"unanswered\": %" PRIu64
		", \"ack_delay\": {\"samples\": %" PRIu64,
		name, traffic->packets, traffic->bytes, traffic->gaps, traffic->retransmits,
		traffic->naks, traffic->rnr_naks, traffic->rnr_wait_us, traffic->cnps,
		traffic->ecn_ce, traffic->unanswered, traffic->delays);
	if (traffic->delays)
		fprintf(out, ", \"mean_ns\": %" PRIu64 "}}",
			traffic->delay_sum_ns / traffic->delays);
	else
		fputs(", \"mean_ns\": null}}", out);
}

static void write_host(FILE *out, const struct rdma_host *host)
{
	fprintf(out, "{\"address\": \"%s\", \"connections\": %u, \"peers\": %u", host->address,
		host->connections, host->peers);
	write_number(out, ", ", "dscp", host->marking.dscp < 0 ? NAN : (double)host->marking.dscp);
	write_number(out, ", ", "pcp", host->marking.pcp < 0 ? NAN : (double)host->marking.pcp);
	write_traffic(out, "outbound", &host->outbound);
	write_traffic(out, "inbound", &host->inbound);
	fputc('}', out);
}

void rdma_write_time_paused_json(FILE *out, const double time_ns[PAUSE_SPEEDS])
{
	write_number(out, ", ", "paused_us", time_ns[AT_LINK_SPEED] / NS_PER_US);
	write_number(out, ", ", "paused_us_at_100_gbit", time_ns[AT_REFERENCE_SPEED] / NS_PER_US);
}

static void write_pauser(FILE *out, const struct pauser *pauser, unsigned priority, uint64_t end_ns)
{
	const double time_ns[] = { pauser_time_ns(pauser, priority, AT_LINK_SPEED, end_ns),
				   pauser_time_ns(pauser, priority, AT_REFERENCE_SPEED, end_ns) };
	char mac[CELL_MAX];

	write_number(out, "{", "priority", priority == WHOLE_LINK ? NAN : (double)priority);
	write_text(out, "mac", rdma_word_mac(pauser->key.mac, mac));
	write_number(out, ", ", "link_bits_per_s",
		     pauser->bits_per_s ? (double)pauser->bits_per_s : NAN);
	write_number(out, ", ", "pauses", (double)pauser->timers[priority].pauses);
	rdma_write_time_paused_json(out, time_ns);
	fputc('}', out);
}

static void write_pausers(FILE *out, const struct rdma_diagnosis *diagnosis)
{
	const char *before = "\n  ";

	for (uint32_t i = 0; i < diagnosis->pauses->count; i++) {
		const struct pauser *pauser = &diagnosis->pauses->pausers[i];

		for (unsigned priority = 0; priority < PAUSE_CLASSES; priority++) {
			if (!pauser->timers[priority].pauses)
				continue;
			fputs(before, out);
			write_pauser(out, pauser, priority, diagnosis->end_ns);
			before = ",\n  ";
		}
	}
}

void rdma_write_diagnosis_json(FILE *out, const struct rdma_report *report)
{
	const struct rdma_diagnosis *diagnosis = report->diagnosis;
	uint64_t found = 0;

	fputs("\"findings\": [", out);
	for (unsigned i = 0; i < diagnosis->finding_count; i++) {
		fputs(i ? ",\n  " : "\n  ", out);
		write_finding(out, report, &diagnosis->findings[i]);
	}
	fputs("],\n \"hosts\": [", out);
	for (uint32_t i = 0; i < diagnosis->hosts.host_count && !ferror(out); i++) {
		fputs(i ? ",\n  " : "\n  ", out);
		write_host(out, &diagnosis->hosts.hosts[i]);
	}
	fputs("],\n \"pausers\": [", out);
	write_pausers(out, diagnosis);
	for (enum finding_kind kind = 0; kind < FINDING_KINDS; kind++)
		found += diagnosis->found[kind];
	fprintf(out,
		"],\n \"past_limits\": {\"findings\": %" PRIu64 ", \"host_connections\": %" PRIu64
		", \"marked_packets\": %" PRIu64 ", \"pause_frames\": %" PRIu64 "},\n ",
		found - diagnosis->finding_count, diagnosis->hosts.left_out,
		diagnosis->markings->left_out, diagnosis->pauses->left_out);
}
