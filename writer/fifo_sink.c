#include "writer/fifo_sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIFO_MODE = 0660 }; /* the umask has the last word */

struct fifo_sink {
	struct sink sink;
	struct file_format format;
	const struct notifier *notifier;
	bool has_reader;
	bool complained; /* since the last reader came */
	struct capture_file file;
	char path[];
};

static struct fifo_sink *fifo_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct fifo_sink, sink);
}

int fifo_prepare(const char *path, struct error *err)
{
	struct stat status;

	if (stat(path, &status) && mkfifo(path, FIFO_MODE) && errno != EEXIST)
		return fail(err, errno, "make it with mkfifo, for the user that rcap runs as",
			    "cannot make the FIFO %s", path);
	if (stat(path, &status) || !S_ISFIFO(status.st_mode))
		return fail(err, 0, "remove it, or choose another path", "%s is not a FIFO", path);
	if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS))
		return fail(err, errno, "let the user that rcap runs as write it",
			    "cannot write the FIFO %s", path);
	return 0;
}

/* Closing our end discards what was left unread, so the next reader starts at a header. */
static void detach(struct fifo_sink *fifo)
{
	if (fifo->has_reader)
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
			fifo_prepare(fifo->path, &err); /* if it fails, there is still no reader */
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
	if (fifo->has_reader && disk_lacks_reader(&fifo->file.disk))
		check_result(fifo, -EPIPE);
	if (!fifo->has_reader && !atomic_load(&fifo->sink.abandoned))
		attach(fifo);
	if (fifo->has_reader)
		check_result(fifo, capture_file_describe(&fifo->file));
}

static enum sink_state fifo_write(struct sink *sink, struct span *span, struct error *err)
{
	struct fifo_sink *fifo = fifo_of(sink);
	struct span_limit limit = { UINT64_MAX, FRAME_INPUT_MAX, TIME_NEVER };

	(void)err;
	follow_reader(fifo);
	while (span->packets && fifo->has_reader) {
		struct span part = span_take(span, fifo->format.encoding, limit);

		check_result(fifo, capture_file_write(&fifo->file, part));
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

static enum sink_state fifo_finish(struct sink *sink, struct error *err)
{
	struct fifo_sink *fifo = fifo_of(sink);

	(void)err;
	follow_reader(fifo); /* one that waits in open() gets an empty capture */
	if (fifo->has_reader)
		check_result(fifo, capture_file_finish(&fifo->file));
	detach(fifo);
	return SINK_OPEN;
}

static void fifo_free(struct sink *sink)
{
	struct fifo_sink *fifo = fifo_of(sink);

	detach(fifo);
	compressor_free(fifo->file.compressor);
	free(fifo);
}

static const struct sink_ops fifo_sink_ops = { fifo_write, fifo_tick, fifo_finish, fifo_free };

struct sink *fifo_sink_open(const char *path, const struct file_format *format,
			    const struct notifier *notifier, struct error *err)
{
	size_t path_bytes = strlen(path) + 1;
	struct fifo_sink *fifo = calloc(1, sizeof(*fifo) + path_bytes);

	if (!fifo) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	fifo->sink.ops = &fifo_sink_ops;
	fifo->format = *format;
	fifo->notifier = notifier;
	fifo->file.format = &fifo->format;
	memcpy(fifo->path, path, path_bytes);
	if (fifo_prepare(path, err) ||
	    (format->compress && !(fifo->file.compressor = compressor_new(err)))) {
		fifo_free(&fifo->sink);
		return NULL;
	}
	return &fifo->sink;
}
