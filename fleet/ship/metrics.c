#include "fleet/ship/metrics.h"

#include "base/clock.h"
#include "engine/stats/metrics_page.h"

static const char *const kind_labels[SHIP_KINDS] = { "flows", "captures" };
static const char *const server_labels[SERVER_COUNT] = { "clickhouse", "store" };

#define PUT_PER_KIND(page, stats, family, help, member) \
	do { \
		page_family(page, family, help); \
		for (enum ship_kind kind = 0; kind < SHIP_KINDS; kind++) \
			page_count(page, LABELS("kind", kind_labels[kind]), \
				   (stats)->kinds[kind].member); \
	} while (0)

static void put_backlog(struct metrics_page *page, const struct ship_stats *stats)
{
	uint64_t now_ns = clock_utc_ns();

	PUT_PER_KIND(page, stats, "ship_backlog_files", "Closed files that wait to be shipped.",
		     backlog.files);
	PUT_PER_KIND(page, stats, "ship_backlog_bytes", "The size of those files.", backlog.bytes);
	PUT_PER_KIND(page, stats, "ship_failing_files",
		     "Files and directories that cannot be read, or that a server refuses.",
		     backlog.failed_files);
	page_family(page, "ship_lag_seconds", "How long the oldest closed file has waited.");
	for (enum ship_kind kind = 0; kind < SHIP_KINDS; kind++)
		page_duration(page, LABELS("kind", kind_labels[kind]),
			      now_ns - MIN(stats->kinds[kind].backlog.closed_ns ?: now_ns, now_ns));
}

static void put_totals(struct metrics_page *page, const struct ship_stats *stats)
{
	PUT_PER_KIND(page, stats, "ship_files_total", "Files that were shipped.", files);
	PUT_PER_KIND(page, stats, "ship_bytes_total", "The size of those files.", bytes);
	page_single(page, "ship_records_total", "Flow records that were shipped.",
		    stats->kinds[SHIP_FLOWS].records);
	PUT_PER_KIND(page, stats, "ship_lost_files_total",
		     "Files that were removed before they were shipped.", lost_files);
	PUT_PER_KIND(page, stats, "ship_damaged_files_total",
		     "Files that were shipped as far as they could be read.", damaged_files);
	PUT_PER_KIND(page, stats, "ship_pruned_files_total",
		     "Files that were pruned from the servers.", pruned_files);
}

static void put_servers(struct metrics_page *page, const struct ship_stats *stats, unsigned count)
{
	page_family(page, "ship_server_up", "0 from a server's failure until it answers again.");
	for (unsigned i = 0; i < count; i++)
		page_count(page, LABELS("server", server_labels[i]), !*stats->servers[i].error);
	page_family(page, "ship_server_failures_total", "Requests that failed despite retries.");
	for (unsigned i = 0; i < count; i++)
		page_count(page, LABELS("server", server_labels[i]), stats->servers[i].failures);
}

char *ship_metrics_text(const struct ship_config *config, const struct ship_stats *stats)
{
	struct metrics_page page;

	if (!page_open(&page, "recorder", config->recorder))
		return NULL;
	page_family(&page, "ship_last_update_timestamp_seconds", "When this file was written.");
	page_time(&page, NO_LABELS, clock_utc_ns());
	put_backlog(&page, stats);
	put_totals(&page, stats);
	put_servers(&page, stats, config->store ? SERVER_COUNT : SERVER_STORE);
	page_single(&page, "ship_name_shared", "1 while another shipper uses this name.",
		    stats->is_name_shared);
	return page_close(&page);
}
