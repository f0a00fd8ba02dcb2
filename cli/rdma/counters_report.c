/* The adapters' counters in words, and as JSON. What could not be read is never shown as 0. */
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "base/escape.h"
#include "base/units.h"
#include "cli/rdma/counters.h"
#include "cli/rdma/report.h"

enum { NAME_TEXT_MAX = ESCAPE_GROWTH * SYSFS_TEXT_MAX, NAME_COLUMNS = 30 };

#define NAME_TEXT(name) escape_text(name, (char[NAME_TEXT_MAX]){ 0 }, NAME_TEXT_MAX)

/* The counters that tell of trouble, in the order shown: mlx5's names, and Soft-RoCE's. */
static const struct counter_meaning {
	const char *name, *meaning;
} meanings[] = {
	{ "req_transport_retries_exceeded", "requests given up for want of an answer" },
	{ "retry_exceeded_err", "requests given up for want of an answer" },
	{ "req_rnr_retries_exceeded", "requests given up after RNR NAKs" },
	{ "retry_rnr_exceeded_err", "requests given up after RNR NAKs" },
	{ "local_ack_timeout_err", "timeouts while waiting for an ACK" },
	{ "roce_adp_retrans", "adaptive retransmissions" },
	{ "completer_retry_err", "times that requests were sent again" },
	{ "packet_seq_err", "sequence NAKs received" },
	{ "rcvd_seq_err", "sequence NAKs received" },
	{ "implied_nak_seq_err", "READ or atomic responses found missing" },
	{ "out_of_sequence", "packets received out of sequence" },
	{ "out_of_seq_request", "gaps in the requests received" },
	{ "duplicate_request", "requests received again" },
	{ "rx_icrc_encapsulated", "packets received with a bad ICRC" },
	{ "rnr_nak_retry_err", "RNR NAKs received" },
	{ "rcvd_rnr_err", "RNR NAKs received" },
	{ "send_rnr_err", "RNR NAKs sent" },
	{ "out_of_buffer", "packets with no receive buffer, rcap's own too" },
	{ "np_ecn_marked_roce_packets", "packets received with an ECN mark" },
	{ "np_cnp_sent", "CNPs sent" },
	{ "rp_cnp_handled", "CNPs that slowed this adapter down" },
	{ "rp_cnp_ignored", "CNPs received and ignored" },
};

static const char *why_unknown(const struct rdma_counter *counter)
{
	return counter->has_fallen ? "fell during the capture" : "could no longer be read";
}

struct counter_lines {
	FILE *out;
	uint64_t elapsed_ns;
};

static void word_line(const struct counter_lines *lines, const struct rdma_counter *counter,
		      const char *value, const char *meaning)
{
	fprintf(lines->out, "  %-*s %10s%s%s\n", NAME_COLUMNS, NAME_TEXT(counter->name), value,
		*meaning ? "  " : "", meaning);
}

static void word_pause_time(const struct counter_lines *lines, const struct rdma_counter *counter)
{
	double time_ns = (double)counter->rise * NS_PER_US;
	char time[CELL_MAX], meaning[CELL_MAX];

	snprintf(meaning, sizeof(meaning), "%s for %.1f%% of the time",
		 *counter->name == 'r' ? "was paused" : "paused its link partner",
		 MIN(100 * time_ns / (double)MAX(lines->elapsed_ns, 1), 100));
	word_line(lines, counter, rdma_word_time(time_ns, time), meaning);
}

/* The place in `meanings`, or the one past it. */
static size_t rank_of(const struct rdma_counter *counter)
{
	size_t rank = 0;

	while (rank < ARRAY_SIZE(meanings) && strcmp(meanings[rank].name, counter->name) != 0)
		rank++;
	return rank;
}

static void word_counter(const struct counter_lines *lines, const struct rdma_counter *counter)
{
	size_t rank = rank_of(counter);
	char count[CELL_MAX];

	snprintf(count, sizeof(count), "%" PRIu64, counter->rise);
	if (!rdma_counter_is_known(counter))
		word_line(lines, counter, "?", why_unknown(counter));
	else if (counter->is_pause_time)
		word_pause_time(lines, counter);
	else
		word_line(lines, counter, count,
			  rank < ARRAY_SIZE(meanings) ? meanings[rank].meaning : "");
}

static bool is_unchanged(const struct rdma_counter *counter)
{
	return rdma_counter_is_known(counter) && !counter->rise;
}

/* Pause times, then trouble, and then what only counts traffic. */
static void word_changes(const struct counter_lines *lines, const struct rdma_adapter *adapter)
{
	for (size_t place = 0; place <= ARRAY_SIZE(meanings) + 1; place++) {
		for (size_t i = 0; i < adapter->count; i++) {
			const struct rdma_counter *counter = &adapter->counters[i];

			if (!is_unchanged(counter) &&
			    place == (counter->is_pause_time ? 0 : 1 + rank_of(counter)))
				word_counter(lines, counter);
		}
	}
}

static void word_adapter(const struct counter_lines *lines, const struct rdma_adapter *adapter)
{
	const char *interface = NAME_TEXT(adapter->interface);
	FILE *out = lines->out;
	size_t unchanged = 0;
	char time[CELL_MAX];

	for (size_t i = 0; i < adapter->count; i++)
		unchanged += is_unchanged(&adapter->counters[i]);
	if (adapter->count) {
		fprintf(out, "The adapter's own counters, on %s", interface);
		if (*adapter->device)
			fprintf(out, " (%s)", NAME_TEXT(adapter->device));
		fprintf(out, " over %s: %zu of %zu did not change.\n",
			rdma_word_time((double)lines->elapsed_ns, time), unchanged, adapter->count);
	}
	word_changes(lines, adapter);
	if (adapter->why_no_hw_counters)
		fprintf(out, "No RDMA counters for %s: %s.\n", interface,
			adapter->why_no_hw_counters);
	if (adapter->why_no_pause_times && adapter->count)
		fprintf(out, "No time paused for %s: %s.\n", interface,
			adapter->why_no_pause_times);
}

void rdma_word_counters(FILE *out, const struct rdma_report *report)
{
	const struct rdma_readings *readings = report->readings;
	struct counter_lines lines = { out, readings->last_ns - readings->first_ns };
	const struct rdma_adapter *adapter;

	for (size_t i = 0; (adapter = rdma_readings_adapter(readings, i)); i++)
		word_adapter(&lines, adapter);
}

/* One kind of an adapter's counters. Each null in it gets its reason in `unread`. */
static json_t *pack_counters(const struct rdma_adapter *adapter, bool pause_times, json_t *unread)
{
	const char *why_none =
		pause_times ? adapter->why_no_pause_times : adapter->why_no_hw_counters;
	json_t *object = why_none ? json_null() : json_object();

	if (why_none)
		json_object_set_new(unread, pause_times ? "pause_times_us" : "hw_counters",
				    json_string(why_none));
	for (size_t i = 0; i < adapter->count; i++) {
		const struct rdma_counter *counter = &adapter->counters[i];
		bool is_known = rdma_counter_is_known(counter);
		const char *name = NAME_TEXT(counter->name);

		if (counter->is_pause_time != pause_times)
			continue;
		json_object_set_new(object, name,
				    is_known ? json_integer((json_int_t)counter->rise)
					     : json_null());
		if (!is_known)
			json_object_set_new(unread, name, json_string(why_unknown(counter)));
	}
	return object;
}

static json_t *pack_unless_zero(uint64_t value)
{
	return value ? json_integer((json_int_t)value) : json_null();
}

static json_t *pack_adapter(const struct rdma_adapter *adapter, uint64_t elapsed_ns)
{
	json_t *unread = json_object();
	json_t *hw_counters = pack_counters(adapter, false, unread);
	json_t *pause_times = pack_counters(adapter, true, unread);

	return json_pack("{s:s, s:s?, s:o, s:o, s:I, s:o, s:o, s:o}", "interface",
			 NAME_TEXT(adapter->interface), "device",
			 *adapter->device ? NAME_TEXT(adapter->device) : NULL, "port",
			 pack_unless_zero(adapter->port), "link_bits_per_s",
			 pack_unless_zero(adapter->bits_per_s), "elapsed_us",
			 (json_int_t)(elapsed_ns / NS_PER_US), "hw_counters", hw_counters,
			 "pause_times_us", pause_times, "unread", unread);
}

void rdma_write_counters_json(FILE *out, const struct rdma_report *report)
{
	const struct rdma_readings *readings = report->readings;
	const struct rdma_adapter *adapter;

	fputc('[', out);
	for (size_t i = 0; (adapter = rdma_readings_adapter(readings, i)); i++)
		rdma_write_json_item(out, !i,
				     pack_adapter(adapter, readings->last_ns - readings->first_ns));
	fputc(']', out);
}
