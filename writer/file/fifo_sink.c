/*
 * A FIFO with no reader cannot be opened for writing without blocking (fifo(7)), so the sink tries
 * a non-blocking open() at every write and tick. The backlog remembers where each packet in the
 * pipe ends. Comparing that with the pipe's unread bytes tells which packets the reader really got.
 */
#include "writer/file/fifo_sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* A write blocks until its last byte is in the pipe, and the counts stand still meanwhile. */
#define PART_BYTES RECORD_MAX
#define DRAIN_LOOK_NS (5 * NS_PER_MS)

struct fifo_sink {
	struct sink sink;
	struct file_format format;
	const struct notifier *notifier;
	bool has_reader;
	bool complained; /* since the last reader came */
	/* Writes only the headers: it would count a packet as written once it is in the pipe. */
	struct capture_file file;
	struct backlog backlog;
	const char *path, *group;
};

static struct fifo_sink *fifo_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct fifo_sink, sink);
}

static void count_read(struct fifo_sink *fifo)
{
	const struct disk *pipe = &fifo->file.disk;

	counter_add(&fifo->sink.written, backlog_update(&fifo->backlog, pipe->fd, pipe->stored));
}

/* Closing our end discards what was left unread, so the next reader starts at a header. */
static void detach(struct fifo_sink *fifo)
{
	if (!fifo->has_reader)
		return;
	count_read(fifo);
	counter_add(&fifo->sink.lost, backlog_packets(&fifo->backlog));
	backlog_clear(&fifo->backlog);
	close(fifo->file.disk.fd);
	fifo->has_reader = false;
}

static void check_result(struct fifo_sink *fifo, int result)
{
	if (!result)
		return;
	detach(fifo);
	if (result != -EINTR)
		notify(fifo->notifier, "%s: the reader has gone", fifo->path);
}

/* The descriptor stays non-blocking; the disk layer waits for room. */
static void attach(struct fifo_sink *fifo)
{
	int fd = open(fifo->path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct error err;

	if (fd < 0) {
		if (errno == ENOENT)
			fifo_make(fifo->path, fifo->group, &err); /* there is no reader anyway */
		return;
	}
	if (capture_file_start(&fifo->file, fd, false, &fifo->sink) || !fifo->file.disk.pipe) {
		close(fd);
		return;
	}
	fifo->has_reader = true;
	fifo->complained = false;
}

/* Leaves a reader, if there is one, ready for packets. */
static void follow_reader(struct fifo_sink *fifo)
{
	if (fifo->has_reader)
		count_read(fifo);
	if (fifo->has_reader && disk_lacks_reader(&fifo->file.disk))
		check_result(fifo, -EPIPE);
	if (!fifo->has_reader && !atomic_load(&fifo->sink.abandoned))
		attach(fifo);
	if (fifo->has_reader)
		check_result(fifo, capture_file_describe(&fifo->file));
}

static int write_part(struct fifo_sink *fifo, struct span part)
{
	struct disk *pipe = &fifo->file.disk;
	int result = backlog_add(&fifo->backlog, part, fifo->format.encoding, pipe->stored);

	if (result) {
		counter_add(&fifo->sink.lost, part.packets);
		return 0;
	}
	result = disk_write(pipe, &part);
	count_read(fifo);
	return result;
}

static enum sink_state fifo_write(struct sink *sink, struct span *span, struct error *err)
{
	struct fifo_sink *fifo = fifo_of(sink);
	struct span_limit limit = { UINT64_MAX, PART_BYTES, TIME_NEVER };

	(void)err;
	follow_reader(fifo);
	while (span->packets && fifo->has_reader) {
		struct span part = span_take(span, fifo->format.encoding, limit);

		check_result(fifo, write_part(fifo, part));
	}
	if (span->packets && !fifo->complained && !atomic_load(&sink->abandoned)) {
		notify(fifo->notifier, "%s has no reader; its packets are lost until it has one",
		       fifo->path);
		fifo->complained = true;
	}
	counter_add(&sink->lost, span->packets);
	span->packets = 0;
	return SINK_OPEN;
}

static enum sink_state fifo_tick(struct sink *sink, uint64_t complete_ns, struct error *err)
{
	(void)complete_ns;
	(void)err;
	follow_reader(fifo_of(sink));
	return SINK_OPEN;
}

/*
 * Waits for the reader to empty the pipe. Unread bytes are subtracted from `bytes` and added back
 * as they are read, so that a slow reader shows as progress and is not given up on.
 */
static void await_reader(struct fifo_sink *fifo)
{
	uint64_t taken_back = 0;

	while (backlog_packets(&fifo->backlog) && !disk_lacks_reader(&fifo->file.disk) &&
	       !atomic_load(&fifo->sink.abandoned)) {
		clock_sleep(DRAIN_LOOK_NS);
		count_read(fifo);
		counter_add(&fifo->sink.bytes, taken_back - fifo->backlog.unread_bytes);
		taken_back = fifo->backlog.unread_bytes;
	}
}

static enum sink_state fifo_finish(struct sink *sink, struct error *err)
{
	struct fifo_sink *fifo = fifo_of(sink);

	(void)err;
	follow_reader(fifo); /* one that waits in open() gets an empty capture */
	if (fifo->has_reader)
		await_reader(fifo);
	detach(fifo);
	return SINK_OPEN;
}

static void fifo_free(struct sink *sink)
{
	struct fifo_sink *fifo = fifo_of(sink);

	detach(fifo);
	free(fifo);
}

static const struct sink_ops fifo_sink_ops = {
	.write = fifo_write,
	.tick = fifo_tick,
	.finish = fifo_finish,
	.free = fifo_free,
};

struct sink *fifo_sink_new(const char *path, const char *group, const struct file_format *format,
			   const struct notifier *notifier, struct error *err)
{
	struct fifo_sink *fifo;

	if (fifo_make(path, group, err))
		return NULL;
	fifo = output_calloc(sizeof(*fifo), err);
	if (!fifo)
		return NULL;
	fifo->sink.ops = &fifo_sink_ops;
	fifo->format = *format;
	fifo->notifier = notifier;
	fifo->file.format = &fifo->format;
	fifo->group = group;
	fifo->path = path;
	return &fifo->sink;
}
