/*
 * The links' loss counters only ever grow. A report remembers what it last saw of each, and gives a
 * file the increase. The control thread reads those counters, so a writer that closes a file first
 * asks it for a fresh reading (writer/loss_refresh.h).
 */
#include "writer/file/loss_report.h"

#include <errno.h>
#include <stdlib.h>

#include "format/pcap/pcapng.h"
#include "writer/loss_refresh.h"

/* Packets pile up while a writer waits. Past a first allowance, it waits one part in WAIT_SHARE. */
#define WAIT_MAX_NS (250 * NS_PER_MS)
#define WAIT_ALLOWANCE_NS NS_PER_S
enum { WAIT_SHARE = 20 };

int loss_report_init(struct loss_report *report, const struct link_table *links, struct error *err)
{
	*report = (struct loss_report){ .since_ns = clock_utc_ns() };
	if (!links->links[0].clock)
		return 0;
	report->link_count = links->count;
	report->reported = calloc(report->link_count, sizeof(*report->reported));
	if (!report->reported)
		return fail(err, errno, NULL, "cannot allocate an output");
	/* An output that a reload adds has no share in earlier losses. */
	for (unsigned i = 0; i < report->link_count; i++)
		report->reported[i] = link_get_losses(&links->links[i]);
	return 0;
}

void loss_report_destroy(struct loss_report *report)
{
	free(report->reported);
}

size_t loss_report_bytes(const struct loss_report *report, const struct file_format *format)
{
	if (!encoding_is_pcapng(format->encoding))
		return 0;
	return report->link_count * frame_bytes_max(PCAPNG_STATISTICS_MAX);
}

/* Returns how much a total has grown since it was last reported, and notes it as reported. */
static uint64_t take_increase(uint64_t *reported, uint64_t total)
{
	uint64_t before = *reported;

	*reported = MAX(before, total);
	return *reported - before;
}

static struct missed take_missed(struct missed *reported, struct missed missed)
{
	for (enum drop_cause cause = 0; cause < DROP_CAUSES; cause++)
		missed.dropped[cause] =
			take_increase(&reported->dropped[cause], missed.dropped[cause]);
	missed.doubts = take_increase(&reported->doubts, missed.doubts);
	missed.untimed_outages = take_increase(&reported->untimed_outages, missed.untimed_outages);
	missed.outages = take_increase(&reported->outages, missed.outages);
	missed.outage_ns = take_increase(&reported->outage_ns, missed.outage_ns);
	missed.roce_unseen = take_increase(&reported->roce_unseen, missed.roce_unseen);
	return missed;
}

/* Fills in what is new on one link, adds its detail to the report's, and returns its losses. */
static uint64_t take_link(struct loss_report *report, const struct link_table *links,
			  unsigned index, const struct sink *sink,
			  struct pcapng_statistics *statistics)
{
	struct link_losses now = link_get_losses(&links->links[index]);
	struct link_losses *reported = &report->reported[index];
	bool has_gap = now.adapter_gaps > reported->adapter_gaps;
	struct loss_detail *detail = &statistics->detail;

	reported->adapter_gaps = now.adapter_gaps;
	statistics->lost_in_adapter =
		take_increase(&reported->adapter.packets, now.adapter.packets);
	statistics->lost_in_kernel = take_increase(&reported->kernel, now.kernel);
	/* Buffers belong to no interface; the first one carries their count. */
	statistics->lost_in_buffers =
		take_increase(&report->buffers_reported, sink->lost_in_buffers);
	detail->missed = take_missed(&reported->missed, now.missed);
	detail->shared = statistics->lost_in_adapter && now.adapter.shared;
	detail->at_least = (statistics->lost_in_adapter && now.adapter.at_least) || has_gap ||
			   missed_any(&detail->missed) || detail->missed.doubts;
	loss_detail_add(&report->detail, detail);
	return statistics->lost_in_adapter + statistics->lost_in_kernel +
	       statistics->lost_in_buffers;
}

uint64_t loss_report_take(struct loss_report *report, const struct link_table *links,
			  const struct sink *sink)
{
	struct pcapng_statistics statistics;
	uint64_t lost = 0;

	report->since_ns = clock_utc_ns();
	report->detail = (struct loss_detail){ 0 };
	for (unsigned i = 0; i < report->link_count; i++)
		lost += take_link(report, links, i, sink, &statistics);
	return lost;
}

/*
 * Asks for fresh counts, and returns false if they did not come in time. Each wait moves
 * `rested_ns` WAIT_SHARE times as far ahead, and the further ahead that is, the shorter the next
 * wait may be.
 */
static bool refresh(struct loss_report *report, const struct link_table *links)
{
	uint64_t now_ns = clock_steady_ns(), waited_ns;
	bool is_fresh;

	if (!links->refresh)
		return true;
	report->rested_ns = MAX(report->rested_ns, now_ns);
	waited_ns = MIN((report->rested_ns - now_ns) / WAIT_SHARE, WAIT_ALLOWANCE_NS);
	is_fresh = loss_refresh_ask(links->refresh,
				    now_ns + MIN(WAIT_MAX_NS, WAIT_ALLOWANCE_NS - waited_ns));
	report->rested_ns += MIN(clock_steady_ns() - now_ns, WAIT_MAX_NS) * WAIT_SHARE;
	return is_fresh;
}

int loss_report_close(struct loss_report *report, struct capture_file *file, bool writable,
		      uint64_t *lost)
{
	enum encoding encoding = file->format->encoding;
	struct pcapng_statistics statistics = { .start_ns = report->since_ns };
	uint8_t block[PCAPNG_STATISTICS_MAX];
	bool is_stale = !refresh(report, file->format->links);
	int result = 0;

	statistics.end_ns = report->since_ns = clock_utc_ns();
	report->detail = (struct loss_detail){ 0 };
	*lost = 0;
	for (unsigned i = 0; i < report->link_count; i++) {
		*lost += take_link(report, file->format->links, i, file->disk.sink, &statistics);
		statistics.detail.at_least |= is_stale;
		statistics.detail.missed.doubts += is_stale;
		report->detail.at_least |= is_stale;
		report->detail.missed.doubts += is_stale;
		if (writable && !result && encoding_is_pcapng(encoding))
			result = capture_file_write_block(
				file, block,
				pcapng_statistics(block, i, encoding_tick_ns(encoding),
						  &statistics));
	}
	return result;
}
