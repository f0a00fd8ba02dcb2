#include "writer/capture_file.h"

#include <errno.h>

#include "format/pcap.h"
#include "format/pcapng.h"

int capture_file_start(struct capture_file *file, int fd, bool ours, struct sink *sink)
{
	file->taken = file->whole = (struct file_mark){ 0 };
	file->has_header = false;
	file->links_described = 0;
	if (file->compressor)
		compressor_restart(file->compressor);
	return disk_start(&file->disk, fd, ours, sink);
}

static struct file_mark mark_after(struct file_mark mark, const struct span *span)
{
	return (struct file_mark){ mark.bytes + span->bytes, mark.packets + span->packets,
				   MAX(mark.newest_ns, span->newest_ns) };
}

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
	struct span span = { .data = memcpy(end, frame_end, sizeof(end)), .bytes = sizeof(end) };
	int result = disk_write(&file->disk, &span);

	file->taken.bytes += result ? 0 : sizeof(end);
	return result;
}

/* Brings the counts up to date after a disk operation, and passes its result on. */
static int settle(struct capture_file *file, int result)
{
	if (!result) {
		reach_mark(file, file->taken);
	} else {
		disk_cut(&file->disk, file->whole.bytes);
		counter_add(&file->disk.sink->lost, file->taken.packets - file->whole.packets);
		file->taken = file->whole;
		if (file->compressor && file->disk.ours && file->whole.bytes && !end_frame(file))
			file->whole = file->taken;
	}
	file->disk.sink->file_offset = file->disk.size;
	return result;
}

int capture_file_write(struct capture_file *file, struct span span)
{
	struct file_mark before = file->taken;
	int result;

	if (file->compressor) {
		span.data = compressor_piece(file->compressor, span.data, &span.bytes);
		span.headroom = 0;
	}
	result = span.data ? disk_write(&file->disk, &span) : -ENOMEM;
	/* So that the file is valid while it grows, and after a crash. */
	if (!result && file->compressor && file->disk.ours)
		result = disk_write_ahead(&file->disk, frame_end, FRAME_END_BYTES);
	file->taken = mark_after(before, &span);
	reach_mark(file, before);
	if (result && !file->compressor && span.packets && file->disk.stored > before.bytes) {
		struct span_limit limit = { UINT64_MAX, file->disk.stored - before.bytes,
					    TIME_NEVER };
		struct span stored = span_take(&span, file->format->encoding, limit);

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

int capture_file_finish(struct capture_file *file)
{
	int result = file->compressor ? end_frame(file) : 0;

	return settle(file, result ? result : disk_flush(&file->disk));
}

void capture_file_disown(struct capture_file *file)
{
	counter_add(&file->disk.sink->written, -file->whole.packets);
	counter_add(&file->disk.sink->lost, file->taken.packets);
	file->taken.packets = file->whole.packets = 0;
}

static size_t build_header(const struct file_format *format, uint8_t block[PCAPNG_BLOCK_MAX])
{
	const struct link *first = &format->links->links[0];
	struct pcap_head head = {
		.magic = format->encoding == PCAP_NANO ? PCAP_MAGIC_NANO : PCAP_MAGIC_MICRO,
		.major = 2,
		.minor = 4,
		.snaplen = format->snaplen,
		.linktype = first->linktype | first->pcap_flags,
	};

	if (encoding_is_pcapng(format->encoding))
		return pcapng_section(block);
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
	return pcapng_interface(block, &format->links->links[index], format->snaplen,
				encoding_tick_ns(format->encoding), format->filter);
}

int capture_file_describe(struct capture_file *file)
{
	const struct file_format *format = file->format;
	uint8_t block[PCAPNG_BLOCK_MAX];
	int result = 0;

	if (!file->has_header)
		result = capture_file_write_block(file, block, build_header(format, block));
	file->has_header = true;
	while (!result && file->links_described < links_to_describe(format))
		result = capture_file_write_block(
			file, block, build_interface(format, file->links_described++, block));
	return result;
}

size_t file_format_header_bytes(const struct file_format *format)
{
	uint8_t block[PCAPNG_BLOCK_MAX];
	size_t total = 0;

	for (unsigned i = 0; i <= links_to_describe(format); i++) {
		size_t bytes =
			i ? build_interface(format, i - 1, block) : build_header(format, block);

		total += format->compress ? frame_bytes_max(bytes) : bytes;
	}
	return total;
}
