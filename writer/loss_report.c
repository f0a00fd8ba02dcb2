#include "writer/loss_report.h"

#include <errno.h>
#include <stdlib.h>

#include "format/pcapng.h"

int loss_report_init(struct loss_report *report, const struct link_table *links, struct error *err)
{
	*report = (struct loss_report){ .since_ns = clock_utc_ns() };
	if (!links->links[0].clock)
		return 0;
	report->link_count = links->count;
	report->links = calloc(report->link_count, sizeof(*report->links));
	if (!report->links)
		return fail(err, errno, NULL, "cannot allocate an output");
	/* An output that a reload adds has no share in earlier losses. */
	for (unsigned i = 0; i < report->link_count; i++) {
		uint64_t adapter = counter_read(&links->links[i].lost_in_adapter);

		report->links[i].adapter = adapter == UINT64_MAX ? 0 : adapter;
		report->links[i].kernel = counter_read(&links->links[i].lost_in_kernel);
	}
	return 0;
}

void loss_report_destroy(struct loss_report *report)
{
	free(report->links);
}

size_t loss_report_bytes(const struct loss_report *report, const struct file_format *format)
{
	if (!encoding_is_pcapng(format->encoding))
		return 0;
	return report->link_count * frame_bytes_max(PCAPNG_STATISTICS_MAX);
}

static uint64_t news(uint64_t *reported, uint64_t total)
{
	uint64_t before = *reported;

	*reported = MAX(before, total);
	return *reported - before;
}

int loss_report_close(struct loss_report *report, struct capture_file *file, bool writable,
		      uint64_t *lost)
{
	enum encoding encoding = file->format->encoding;
	struct pcapng_statistics statistics = { .start_ns = report->since_ns };
	uint8_t block[PCAPNG_STATISTICS_MAX];
	int result = 0;

	statistics.end_ns = report->since_ns = clock_utc_ns();
	*lost = 0;
	for (unsigned i = 0; i < report->link_count; i++) {
		const struct link *link = &file->format->links->links[i];
		uint64_t adapter = counter_read(&link->lost_in_adapter);
		bool known = adapter != UINT64_MAX;

		statistics.lost_in_adapter =
			known ? news(&report->links[i].adapter, adapter) : adapter;
		statistics.lost_in_kernel =
			news(&report->links[i].kernel, counter_read(&link->lost_in_kernel));
		/* Buffers belong to no interface; the first one carries their count. */
		statistics.lost_in_buffers =
			news(&report->buffers_reported, file->disk.sink->lost_in_buffers);
		*lost += (known ? statistics.lost_in_adapter : 0) + statistics.lost_in_kernel +
			 statistics.lost_in_buffers;
		if (writable && !result && encoding_is_pcapng(encoding))
			result = capture_file_write_block(
				file, block,
				pcapng_statistics(block, i, encoding_tick_ns(encoding),
						  &statistics));
	}
	return result;
}
