/*
 * A file's progress is four marks, each at the end of a record:
 *
 *  taken      all that was handed to the disk layer
 *  whole      the last that is known to be in the file; its packets count as written
 *  in_flight  where the writeback that is under way ends
 *  confirmed  the last that the device is known to have taken
 *
 * When a write fails, the file is cut back to `whole`, and the packets after it count as lost. The
 * page cache reports a device's errors only later, so when a writeback fails, `whole` and the count
 * of written packets first go back to `confirmed`.
 *
 * A compressed file that is indexed or archived is a series of independent zstd frames. Each is
 * padded to a multiple of FRAME_ALIGNMENT, so that a reader can start at any of them.
 */
#include "writer/file/capture_file.h"

#include <errno.h>

#include "base/clock.h"
#include "format/pcap/pcap.h"
#include "format/pcap/pcapng.h"
#include "writer/file/span_index.h"
#include "writer/flow/lines.h"

/* A frame ends at the first chance past its least size where padding adds under this share. */
enum { FRAME_BYTES_MIN = 2 * FRAME_ALIGNMENT, PADDING_SHARE = 128 };

/* A file with little in the page cache waits longer, since there may be hundreds of them. */
#define WRITEBACK_PERIOD_NS NS_PER_S
#define QUIET_WRITEBACK_PERIOD_NS (5 * NS_PER_S)
#define QUIET_BYTES MIB

int capture_file_start(struct capture_file *file, int fd, bool ours, struct sink *sink)
{
	file->taken = file->whole = (struct file_mark){ 0 };
	file->plain_bytes = file->frame_start = 0;
	file->has_header = false;
	file->links_described = 0;
	file->last_block = NULL;
	file->confirmed = file->in_flight = file->whole;
	file->writeback_ns = clock_steady_ns();
	if (file->compressor)
		compressor_restart(file->compressor);
	return disk_start(&file->disk, fd, ours, sink);
}

static struct file_mark mark_after(struct file_mark mark, const struct span *span)
{
	return (struct file_mark){ .bytes = mark.bytes + span->bytes,
				   .packets = mark.packets + span->packets,
				   .newest_ns = MAX(mark.newest_ns, span->newest_ns) };
}

/* Counts the packets before the mark as written, if the file has reached it. */
static void reach_mark(struct capture_file *file, struct file_mark mark)
{
	if (file->disk.stored < mark.bytes)
		return;
	counter_add(&file->disk.sink->written, mark.packets - file->whole.packets);
	file->whole = mark;
}

static int end_frame(struct capture_file *file)
{
	uint8_t end[FRAME_END_BYTES];
	struct span span = { .data = end, .bytes = sizeof(end) };
	int result;

	if (!file->taken.bytes || file->taken.ends_frame)
		return 0;
	frame_end(end, file->taken.checksum);
	result = disk_write(&file->disk, &span);
	file->taken.bytes += result ? 0 : sizeof(end);
	return result;
}

/* Whether the page cache may hold bytes that the device has not yet taken. */
static bool awaits_device(const struct capture_file *file)
{
	return file->disk.cached || file->in_flight.bytes > file->confirmed.bytes;
}

/* The kernel does not say which pages a failed writeback lost, so none of them counts. */
static int judge_writeback(struct capture_file *file, int result)
{
	if (result) {
		counter_add(&file->disk.sink->written,
			    file->confirmed.packets - file->whole.packets);
		file->whole = file->in_flight = file->confirmed;
		file->disk.cached = 0;
	}
	return result;
}

static int confirm_all(struct capture_file *file)
{
	int result = awaits_device(file) ? judge_writeback(file, disk_write_back(&file->disk)) : 0;

	file->confirmed = file->in_flight = file->whole;
	return result;
}

/* Brings the counts up to date after a disk operation, and passes its result on. */
static int settle(struct capture_file *file, int result)
{
	/* After a failure `stored` is cut back, and no longer says what a pipe was given. */
	backlog_update(&file->backlog, file->disk.fd, file->disk.stored);
	if (result)
		file->backlog.first = file->backlog.count;
	if (!result) {
		reach_mark(file, file->taken);
		if (!awaits_device(file))
			file->confirmed = file->whole;
	} else {
		confirm_all(file);
		disk_cut(&file->disk, file->whole.bytes);
		counter_add(&file->disk.sink->lost, file->taken.packets - file->whole.packets);
		file->taken = file->whole;
		if (file->compressor && file->disk.ours && file->whole.bytes && !end_frame(file))
			file->whole = file->taken;
	}
	file->disk.sink->file_offset = file->disk.size;
	return result;
}

/*
 * A direct write goes to the device at once, and takes the file's size with it. If earlier bytes
 * were still in the page cache, a power cut would leave zeros where they belong.
 */
static int keep_order(struct capture_file *file, const struct span *span)
{
	if (!disk_may_go_direct(&file->disk, span) ||
	    (file->in_flight.bytes <= file->confirmed.bytes && !disk_would_overtake(&file->disk)))
		return 0;
	return confirm_all(file);
}

static int note_in_pipe(struct capture_file *file, const struct span *span)
{
	uint64_t offset = file->disk.size;

	if (file->compressor || !span->packets)
		return backlog_add_piece(&file->backlog, span->packets, offset + span->bytes);
	return backlog_add(&file->backlog, *span, file->format->encoding, offset);
}

static int write_to_disk(struct capture_file *file, struct span *span)
{
	if (!span->data || (file->disk.pipe && note_in_pipe(file, span)))
		return -ENOMEM;
	/* With the frame's end, so that the file is valid while it grows, and after a crash. */
	if (file->compressor && file->disk.ours)
		return disk_write_ahead(&file->disk, span, FRAME_END_BYTES);
	return disk_write(&file->disk, span);
}

int capture_file_write(struct capture_file *file, struct span span)
{
	struct file_mark before = file->taken;
	struct span plain = span;
	int result;

	if (file->compressor) {
		span.data = compressor_piece(file->compressor, span.data, &span.bytes);
		span.headroom = 0;
	}
	if (file->index && span.data) {
		index_builder_note_content_sample(
			file->index, content_sample_of(before.bytes, span.data, span.bytes));
		span_index(file->index, &plain, file->plain_bytes, file->format->encoding,
			   file->format->links);
	}
	file->plain_bytes += plain.bytes;
	result = keep_order(file, &span);
	if (result) { /* the file has gone back, so no more of it is whole */
		file->taken = mark_after(before, &span);
		return settle(file, result);
	}
	result = write_to_disk(file, &span);
	file->taken = mark_after(before, &span);
	file->taken.checksum = file->compressor ? compressor_checksum(file->compressor) : 0;
	reach_mark(file, before);
	/* A write that failed halfway may have left some whole records, which are kept. */
	if (result && !file->compressor && span.packets && file->disk.stored > before.bytes) {
		struct span_limit limit = { UINT64_MAX, file->disk.stored - before.bytes,
					    TIME_NEVER };
		struct span stored = file_format_take(file->format, &span, limit);

		reach_mark(file, mark_after(before, &stored));
	}
	return settle(file, result);
}

int capture_file_write_block(struct capture_file *file, void *block, size_t bytes)
{
	return capture_file_write(file, (struct span){ .data = block, .bytes = bytes });
}

int capture_file_flush(struct capture_file *file)
{
	return settle(file, disk_flush(&file->disk));
}

/* Writeback is awaited a period after it began, so a healthy disk does not hold the writer up. */
int capture_file_confirm(struct capture_file *file, uint64_t now_ns)
{
	uint64_t age_ns = now_ns - file->writeback_ns;
	int result = 0;

	if (!awaits_device(file))
		file->writeback_ns = now_ns;
	if (!awaits_device(file) || age_ns < WRITEBACK_PERIOD_NS)
		return 0;
	if (file->in_flight.bytes > file->confirmed.bytes) {
		result = disk_await_writeback(&file->disk, file->in_flight.bytes);
		file->confirmed = result ? file->confirmed : file->in_flight;
	}
	if (!result && file->disk.cached &&
	    (file->disk.cached >= QUIET_BYTES || age_ns >= QUIET_WRITEBACK_PERIOD_NS)) {
		file->in_flight = file->whole;
		file->writeback_ns = now_ns;
		result = disk_start_writeback(&file->disk);
	}
	return settle(file, judge_writeback(file, result));
}

/*
 * Ends a file made from -r. With no packet it has no header yet, and a pcapng file ends with the
 * statistics of its inputs.
 */
static int end_extract(struct capture_file *file)
{
	const struct file_format *format = file->format;
	uint64_t tick_ns = encoding_tick_ns(format->encoding);
	uint8_t block[PCAPNG_BLOCK_MAX];
	int result = 0;
	size_t bytes;

	if (!file->has_header)
		result = capture_file_write_block(file, block, file_format_header(format, block));
	while (!result && (bytes = extract_next_statistics(format->extract, &file->last_statistics,
							   file->links_described, tick_ns, block)))
		result = capture_file_write_block(file, block, bytes);
	if (!result && (bytes = extract_closing_section(format->extract, block)))
		result = capture_file_write_block(file, block, bytes);
	return result;
}

/*
 * Only at the end is it known that no packet was longer than the inputs' snap length, which the
 * header can then state. An indexed file stays as it is, since the index samples its header.
 */
static int lower_snaplen(struct capture_file *file)
{
	const struct file_format *format = file->format;
	uint32_t snaplen = extract_snaplen(format->extract, format->snaplen, true);

	if (snaplen == format->snaplen || encoding_is_pcapng(format->encoding) ||
	    !file->disk.ours || file->compressor || file->index)
		return 0;
	return disk_amend(&file->disk, offsetof(struct pcap_head, snaplen), &snaplen,
			  sizeof(snaplen));
}

int capture_file_finish(struct capture_file *file)
{
	int result = file->format->extract ? end_extract(file) : 0;

	if (result)
		return result;
	result = file->compressor ? end_frame(file) : 0;
	if (!result)
		result = disk_flush(&file->disk);
	if (!result)
		result = lower_snaplen(file);
	return settle(file, result ? result : confirm_all(file));
}

/* The bytes from here to the first aligned offset at which this frame may end. */
static uint64_t frame_gap(const struct capture_file *file)
{
	uint64_t least =
		MAX(file->taken.bytes + FRAME_PADDING_MIN, file->frame_start + FRAME_BYTES_MIN);

	return ROUND_UP(least, FRAME_ALIGNMENT) - file->taken.bytes;
}

static bool is_framed(const struct capture_file *file)
{
	return file->compressor && (file->index || file->format->framed);
}

size_t capture_file_frame_room(const struct capture_file *file)
{
	if (!is_framed(file))
		return SIZE_MAX;
	return frame_input_max(frame_gap(file) - FRAME_PADDING_MIN);
}

size_t capture_file_padding(const struct capture_file *file)
{
	uint64_t most = (file->taken.bytes - file->frame_start) / PADDING_SHARE;

	if (!is_framed(file) || frame_gap(file) > MIN(most, FRAME_PADDING_MAX))
		return 0;
	return frame_gap(file);
}

int capture_file_pad(struct capture_file *file)
{
	uint8_t padding[FRAME_PADDING_MAX];
	struct span span = { .data = padding, .bytes = capture_file_padding(file) };
	int result;

	frame_pad(padding, span.bytes, file->taken.checksum);
	result = disk_write(&file->disk, &span);
	if (!result) {
		file->frame_start = file->taken.bytes += span.bytes;
		file->taken.ends_frame = true;
		compressor_restart(file->compressor);
	}
	if (!result && file->index)
		index_builder_note_entry(
			file->index, (struct entry_point){ file->frame_start, file->plain_bytes });
	return settle(file, result);
}

int capture_file_seal_index(struct capture_file *file, bool whole, struct error *err)
{
	struct stat status;

	if (whole && file->whole.packets && !fstat(file->disk.fd, &status))
		return index_builder_finish(file->index, &status, true, err);
	index_builder_discard(file->index);
	return 0;
}

void capture_file_leave_pipe(struct capture_file *file)
{
	backlog_update(&file->backlog, file->disk.fd, file->disk.stored);
	if (disk_lacks_reader(&file->disk)) {
		uint64_t unread = file->whole.packets - file->backlog.read_packets;

		counter_add(&file->disk.sink->written, -unread);
		counter_add(&file->disk.sink->lost, unread);
		file->taken.packets = file->whole.packets -= unread;
	}
	backlog_clear(&file->backlog);
}

void capture_file_disown(struct capture_file *file)
{
	counter_add(&file->disk.sink->written, -file->whole.packets);
	counter_add(&file->disk.sink->lost, file->taken.packets);
	file->taken.packets = file->whole.packets = 0;
}

struct span file_format_take(const struct file_format *format, struct span *span,
			     struct span_limit limit)
{
	return format->flows ? lines_take(span, limit) : span_take(span, format->encoding, limit);
}

size_t file_format_header(const struct file_format *format, uint8_t block[PCAPNG_BLOCK_MAX])
{
	const struct link *first = &format->links->links[extract_link(format->extract)];
	struct pcap_head head = {
		.magic = format->encoding == PCAP_NANO ? PCAP_MAGIC_NANO : PCAP_MAGIC_MICRO,
		.major = PCAP_MAJOR,
		.minor = PCAP_MINOR,
		.snaplen = extract_snaplen(format->extract, format->snaplen, false),
		.linktype = first->linktype |
			    (extract_keeps_fcs(format->extract) ? first->pcap_flags : 0),
	};

	if (encoding_is_pcapng(format->encoding))
		return extract_annotate_section(format->extract, block, pcapng_section(block));
	memcpy(block, &head, sizeof(head));
	return sizeof(head);
}

static unsigned links_to_describe(const struct file_format *format)
{
	return encoding_is_pcapng(format->encoding) ? format->links->count : 0;
}

static size_t build_interface(const struct file_format *format, unsigned index,
			      uint8_t block[PCAPNG_BLOCK_MAX])
{
	size_t bytes = pcapng_interface(block, &format->links->links[index], format->snaplen,
					encoding_tick_ns(format->encoding), format->filter);

	return extract_annotate_interface(format->extract, index, block, bytes);
}

/* Other writers read it too, so it is lent with no headroom, and is not changed. */
static int write_annotation(struct capture_file *file, const struct annotation *block)
{
	int result = 0;

	file->last_block = block;
	for (size_t at = 0; !result && at < block->bytes; at += FRAME_INPUT_MAX)
		result = capture_file_write_block(file, (void *)(block->data + at),
						  MIN(block->bytes - at, FRAME_INPUT_MAX));
	return result;
}

int capture_file_describe(struct capture_file *file)
{
	const struct file_format *format = file->format;
	uint8_t block[PCAPNG_BLOCK_MAX];
	const struct annotation *next;
	int result = 0;

	if (format->flows || (!file->has_header && extract_awaits_packet(format->extract)))
		return 0;
	if (!file->has_header)
		result = capture_file_write_block(file, block, file_format_header(format, block));
	file->has_header = true;
	while (!result && file->links_described < links_to_describe(format))
		result = capture_file_write_block(
			file, block, build_interface(format, file->links_described++, block));
	while (!result && (next = extract_next_block(format->extract, file->last_block)))
		result = write_annotation(file, next);
	return result;
}

size_t file_format_header_bytes(const struct file_format *format)
{
	uint8_t block[PCAPNG_BLOCK_MAX];
	size_t total = 0;

	for (unsigned i = 0; !format->flows && i <= links_to_describe(format); i++) {
		size_t bytes = i ? build_interface(format, i - 1, block)
				 : file_format_header(format, block);

		total += format->compress ? frame_bytes_max(bytes) : bytes;
	}
	return total;
}
