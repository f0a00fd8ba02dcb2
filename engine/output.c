#include "engine/output.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/early_file.h"

struct stream {
	struct writer *writer;
	struct thread thread;
	int early_fd;
};

struct output {
	struct output_config config;
	struct crew *crew;
	const struct notifier *notifier;
	struct hooks *hooks;
	atomic_bool told_of_slow_hook;
	_Atomic uint64_t packets_left, bytes_left;
	unsigned stream_count;
	struct stream streams[];
};

static int add_stream(struct output *output, struct error *err)
{
	const struct output_config *config = &output->config;
	struct crew *crew = output->crew;
	struct writer_config writer = {
		.pool = crew->pool,
		.encoding = config->format.encoding,
		.snaplen = config->format.snaplen,
		.shares_pool = config->per_queue && crew->count > 1,
		.replay = crew->replay,
		.window_ns = crew_window_ns(crew),
		.packets_left = config->packets_max ? &output->packets_left : NULL,
		.event_fd = crew->event_fd,
	};
	unsigned first = output->stream_count, count = config->per_queue ? 1 : crew->count;
	struct stream *stream = &output->streams[output->stream_count++];
	struct feed *feeds[WORKERS_MAX];

	for (unsigned i = 0; i < count; i++)
		feeds[i] = &crew->workers[first + i].feed;
	stream->early_fd = -1;
	stream->writer = writer_new(&writer, feeds, count, err);
	return stream->writer ? 0 : -1;
}

struct output *output_new(const struct output_config *config, struct crew *crew,
			  const struct notifier *notifier, struct error *err)
{
	unsigned count = config->per_queue ? crew->count : 1;
	struct output *output = calloc(1, sizeof(*output) + count * sizeof(struct stream));

	if (!output) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	output->config = *config;
	output->crew = crew;
	output->notifier = notifier;
	output->packets_left = config->packets_max;
	output->bytes_left = config->bytes_max;
	while (output->stream_count < count) {
		if (add_stream(output, err)) {
			output_free(output);
			return NULL;
		}
	}
	return output;
}

void output_free(struct output *output)
{
	if (!output)
		return;
	for (unsigned i = 0; i < output->stream_count; i++) {
		thread_join(&output->streams[i].thread);
		writer_free(output->streams[i].writer);
		if (output->streams[i].early_fd >= 0)
			close(output->streams[i].early_fd);
	}
	free(output);
}

const struct output_config *output_config(const struct output *output)
{
	return &output->config;
}

struct lane *output_lane(struct output *output, unsigned worker)
{
	if (output->config.per_queue)
		return writer_lane(output->streams[worker].writer, 0);
	return writer_lane(output->streams[0].writer, worker);
}

static bool is_standard_output(const char *path)
{
	return !strcmp(path, "-");
}

static int stream_path(const struct output *output, unsigned stream, char path[PATH_MAX],
		       struct error *err)
{
	if (output->config.per_queue)
		return name_for_queue(path, output->config.path, stream, err);
	if (snprintf(path, PATH_MAX, "%s", output->config.path) >= PATH_MAX)
		return fail(err, ENAMETOOLONG, NULL, "%s", path);
	return 0;
}

int output_open_early(struct output *output, const struct identity *identity, bool give_away,
		      struct error *err)
{
	const struct output_config *config = &output->config;
	char path[PATH_MAX];

	if (!config->path || is_standard_output(config->path) || rotation_is_on(&config->rotation))
		return 0;
	for (unsigned i = 0; i < output->stream_count; i++)
		if (stream_path(output, i, path, err) ||
		    early_file_open(path, identity, give_away, &output->streams[i].early_fd, err))
			return -1;
	return 0;
}

/* The capture does not wait for a hook, so a ring can catch up with it. */
static void submit_hook(struct output *output, const char *path)
{
	const struct output_config *config = &output->config;
	uint64_t ring_files = config->rotation.bytes ? config->rotation.files : 0;

	if (ring_files && hooks_pending(output->hooks) + 1 >= ring_files * output->stream_count &&
	    !atomic_exchange(&output->told_of_slow_hook, true))
		notify(output->notifier,
		       "warning: %s is a whole ring behind, and may find its files overwritten; "
		       "raise -W",
		       config->hook);
	hooks_submit(output->hooks, config->hook, path);
}

static void file_closed(void *context, const struct closed_file *file)
{
	struct output *output = context;

	if (output->config.closed)
		output->config.closed(output->config.context, file);
	if (output->config.hook)
		submit_hook(output, file->path);
}

static struct sink *open_files(struct output *output, unsigned stream, struct error *err)
{
	const struct output_config *config = &output->config;
	char path[PATH_MAX];
	struct file_sink_config files = {
		.path = path,
		.fd = output->streams[stream].early_fd,
		.format = config->format,
		.rotation = config->rotation,
		.bytes_left = config->bytes_max ? &output->bytes_left : NULL,
		.replay = output->crew->replay,
		.eager = output->crew->pace != PACE_BATCHED,
		.notifier = stream ? NULL : output->notifier,
		.closed = file_closed,
		.context = output,
	};

	if (stream_path(output, stream, path, err))
		return NULL;
	if (is_standard_output(path)) {
		files.path = "standard output";
		files.fd = STDOUT_FILENO;
	}
	output->streams[stream].early_fd = -1;
	return file_sink_open(&files, err);
}

static void run_writer(void *writer)
{
	writer_run(writer);
}

int output_start(struct output *output, struct hooks *hooks, struct error *err)
{
	const struct output_config *config = &output->config;
	const struct crew *crew = output->crew;

	output->hooks = hooks;
	for (unsigned i = 0; i < output->stream_count; i++) {
		struct stream *stream = &output->streams[i];
		struct thread_config thread = {
			.role = "writer",
			.number = i,
			.cpus = crew->replay ? NULL : &crew->placement.others,
			.keep_capabilities = crew->replay,
			.body = run_writer,
			.argument = stream->writer,
		};

		if (config->path || config->open_sink) {
			struct sink *sink = config->path ? open_files(output, i, err)
							 : config->open_sink(config->context,
									     &config->format, err);

			if (!sink)
				return -1;
			writer_attach(stream->writer, sink);
		}
		if (thread_start(&stream->thread, &thread, err))
			return -1;
	}
	return 0;
}

void output_finish(struct output *output)
{
	for (unsigned i = 0; i < output->stream_count; i++)
		writer_finish(output->streams[i].writer);
}

bool output_has_ended(const struct output *output)
{
	for (unsigned i = 0; i < output->stream_count; i++)
		if (output->streams[i].thread.started &&
		    !writer_has_ended(output->streams[i].writer))
			return false;
	return true;
}

void output_abandon(struct output *output)
{
	for (unsigned i = 0; i < output->stream_count; i++) {
		writer_abandon(output->streams[i].writer);
		thread_interrupt(&output->streams[i].thread);
	}
}

enum sink_state output_state(const struct output *output, struct error *err)
{
	enum sink_state gravest = SINK_OPEN;

	for (unsigned i = 0; i < output->stream_count; i++) {
		enum sink_state state = writer_state(output->streams[i].writer, err);

		gravest = MAX(gravest, state);
	}
	return gravest;
}

struct writer_counts output_counts(const struct output *output)
{
	struct writer_counts counts = { 0 };

	for (unsigned i = 0; i < output->stream_count; i++)
		writer_add_counts(output->streams[i].writer, &counts);
	return counts;
}
