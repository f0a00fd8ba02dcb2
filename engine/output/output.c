#include "engine/output/output.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/output/forward_sink.h"
#include "engine/process/preopen.h"
#include "writer/file/fifo_sink.h"

/* The streams of one queue, or of all, lie together: one for each stripe. */
struct stream {
	struct output *output;
	struct sink *sink;	     /* the writer's; NULL if packets are only counted */
	struct archive **archive;    /* its stripe's */
	struct retention *retention; /* its files, if they are kept within limits; or NULL */
	struct writer *writer;
	struct thread thread;
	int preopened_fd;
};

struct output {
	struct output_config config;
	struct workers *workers;
	const struct notifier *notifier;
	struct hooks *hooks;
	struct hook_queue hook_queue;
	atomic_bool told_of_slow_hook;
	unsigned stripe_count; /* 1 if it is not striped */
	struct archive *archives[STRIPES_MAX];
	_Atomic uint64_t packets_left, bytes_left;
	sem_t gate;   /* its threads wait here, from output_reserve() */
	bool started; /* or else they end when it opens */
	unsigned stream_count;
	struct stream streams[];
};

static bool stripe_can_resume(void *stream)
{
	struct archive *archive = *((struct stream *)stream)->archive;

	return archive && archive_has_room(archive);
}

static int add_stream(struct output *output, struct error *err)
{
	const struct output_config *config = &output->config;
	struct workers *workers = output->workers;
	unsigned first = output->stream_count / output->stripe_count;
	unsigned stripe = output->stream_count % output->stripe_count;
	unsigned count = config->per_queue ? 1 : workers->count;
	struct stream *stream = &output->streams[output->stream_count++];
	bool striped = output->stripe_count > 1;
	struct writer_config writer = {
		.pool = workers->pool,
		.encoding = config->format.encoding,
		.snaplen = config->format.snaplen,
		.shares_pool =
			config->shares_pool || striped || (config->per_queue && workers->count > 1),
		.finishes_checksums =
			config->target == TARGET_FIFO || config->target == TARGET_INTERFACE,
		.replay = workers->replay,
		.window_ns = workers_window_ns(workers),
		.packets_left = config->packets_max ? &output->packets_left : NULL,
		.can_resume = striped ? stripe_can_resume : NULL,
		.context = stream,
		.event_fd = workers->event_fd,
	};
	struct worker_lanes *workers_lanes[WORKERS_MAX];

	for (unsigned i = 0; i < count; i++)
		workers_lanes[i] = &workers->all[first + i].worker_lanes;
	stream->output = output;
	stream->preopened_fd = -1;
	stream->archive = &output->archives[stripe];
	stream->writer = writer_new(&writer, workers_lanes, count, err);
	if (!stream->writer)
		return -1;
	for (unsigned i = 0; stripe && i < count; i++)
		lane_add_stripe(output_lane(output, first + i), writer_lane(stream->writer, i));
	return 0;
}

struct output *output_new(const struct output_config *config, struct workers *workers,
			  const struct notifier *notifier, struct error *err)
{
	unsigned count = (config->per_queue ? workers->count : 1) * MAX(config->stripes.count, 1);
	struct output *output = calloc(1, sizeof(*output) + count * sizeof(struct stream) +
						  output_config_text_bytes(config));

	if (!output) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	output_config_copy(&output->config, config, (char *)&output->streams[count]);
	output->stripe_count = MAX(config->stripes.count, 1);
	sem_init(&output->gate, 0, 0);
	output->workers = workers;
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

static void open_gate(struct output *output)
{
	for (unsigned i = 0; i < output->stream_count; i++)
		sem_post(&output->gate);
}

void output_free(struct output *output)
{
	if (!output)
		return;
	open_gate(output);
	for (unsigned i = 0; i < output->stream_count; i++) {
		thread_join(&output->streams[i].thread);
		writer_free(output->streams[i].writer);
		if (output->streams[i].preopened_fd >= 0)
			close(output->streams[i].preopened_fd);
	}
	for (unsigned i = 0; i < output->stripe_count; i++)
		archive_free(output->archives[i]);
	sem_destroy(&output->gate);
	free(output);
}

const struct output_config *output_config(const struct output *output)
{
	return &output->config;
}

unsigned output_writer_count(const struct output *output)
{
	return output->stream_count;
}

struct lane *output_lane(struct output *output, unsigned worker)
{
	if (output->config.per_queue)
		return writer_lane(output->streams[(size_t)worker * output->stripe_count].writer,
				   0);
	return writer_lane(output->streams[0].writer, worker);
}

static bool is_standard_output(const char *path)
{
	return !strcmp(path, "-");
}

static int stream_path(const struct output *output, unsigned stream, char path[PATH_MAX],
		       struct error *err)
{
	const struct output_config *config = &output->config;
	char stem[PATH_MAX];

	if (output_stripe_path(config, stream % output->stripe_count,
			       config->per_queue ? stem : path, err))
		return -1;
	return config->per_queue ? name_for_queue(path, stem, stream / output->stripe_count, err)
				 : 0;
}

int output_preopen(struct output *output, const struct identity *identity, bool give_away,
		   struct error *err)
{
	const struct output_config *config = &output->config;
	char path[PATH_MAX];

	for (unsigned i = 0; config->target == TARGET_ARCHIVE && i < output->stripe_count; i++)
		if (preopen_directory(config->stripes.count ? config->stripes.directories[i]
							    : config->path,
				      identity, err))
			return -1;
	if (config->target != TARGET_PATH || is_standard_output(config->path) ||
	    output_config_is_series(config))
		return 0;
	for (unsigned i = 0; i < output->stream_count; i++)
		if (stream_path(output, i, path, err) ||
		    preopen_file(path, identity, give_away, &output->streams[i].preopened_fd, err))
			return -1;
	return 0;
}

/* The capture does not wait for a hook, so a ring can catch up with it. */
static void submit_hook(void *context, const char *path)
{
	struct output *output = context;
	const struct output_config *config = &output->config;
	uint64_t ring_files = config->rotation.bytes ? config->rotation.files : 0;

	if (ring_files && hooks_pending(output->hooks) + 1 >= ring_files * output->stream_count &&
	    !atomic_exchange(&output->told_of_slow_hook, true))
		notify(output->notifier,
		       "warning: %s is a whole ring behind, and may find its files overwritten; "
		       "raise -W",
		       config->hook);
	if (config->target == TARGET_ARCHIVE)
		hooks_submit_patiently(output->hooks, config->hook, path);
	else
		hooks_submit(output->hooks, config->hook, path);
}

static void miss_hook(void *context, const char *path)
{
	struct output *output = context;

	hooks_miss(output->hooks, output->config.hook, path);
}

static int prepare_archive(struct output *output, unsigned stripe, struct volume_finder volumes,
			   struct error *err)
{
	const struct output_config *config = &output->config;
	const char *directory =
		config->stripes.count ? config->stripes.directories[stripe] : config->path;
	struct retention_policy share =
		retention_policy_share(config->policy, output->stripe_count);
	struct stat status;
	bool exists = !stat(directory, &status);
	struct volume *volume = exists ? output_volume_at(output, &status) : NULL;

	if (volume)
		return fail(err, 0, "name each directory once",
			    "the stripes %s and %s of output %s are the same directory",
			    volume_directory(volume), directory, config->name);
	volume = exists ? volumes.find(volumes.context, &status) : NULL;
	volume = volume ? volume_share(volume)
			: volume_open(directory, !output->workers->replay, err);
	if (!volume)
		return -1;
	output->archives[stripe] = archive_new(volume, config->name, &share, output->notifier, err);
	volume_close(volume);
	return output->archives[stripe] ? 0 : -1;
}

int output_prepare(struct output *output, struct volume_finder volumes, struct error *err)
{
	const struct output_config *config = &output->config;

	if (config->target == TARGET_FIFO)
		return fifo_make(config->path, config->group, err);
	if (config->target == TARGET_INTERFACE)
		return forward_check(config->path, config->format.links, err);
	for (unsigned i = 0; config->target == TARGET_ARCHIVE && i < output->stripe_count; i++)
		if (prepare_archive(output, i, volumes, err))
			return -1;
	return 0;
}

int output_check_floor(struct output *output, struct error *err)
{
	for (unsigned i = 0; i < output->stripe_count && output->archives[i]; i++)
		if (archive_check_floor(output->archives[i], err))
			return -1;
	return 0;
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
	struct archive *archive = *output->streams[stream].archive;
	int queue = config->per_queue ? (int)(stream / output->stripe_count) : QUEUE_ALL;
	char path[PATH_MAX] = "";
	struct file_sink_config files = {
		.path = path,
		.fd = output->streams[stream].preopened_fd,
		.format = config->format,
		.rotation = config->rotation,
		.policy = retention_policy_share(config->policy, output->stream_count),
		.bytes_left = config->bytes_max ? &output->bytes_left : NULL,
		.replay = output->workers->replay,
		.eager = output->workers->flush_policy != FLUSH_BATCHED,
		.secondary = stream,
		.notifier = output->notifier,
		.hook = config->hook ? &output->hook_queue : NULL,
		.closed = file_closed,
		.context = output,
	};

	if (archive)
		return archive_sink_new(archive, queue, &files, err);
	if (stream_path(output, stream, path, err))
		return NULL;
	if (is_standard_output(path)) {
		files.path = "standard output";
		files.fd = STDOUT_FILENO;
	}
	output->streams[stream].preopened_fd = -1;
	return file_sink_open(&files, err);
}

static struct sink *open_sink(struct output *output, unsigned stream, struct error *err)
{
	const struct output_config *config = &output->config;
	struct sink *sink;

	switch (config->target) {
	case TARGET_CUSTOM:
		return config->open_sink(config->context, &config->format, err);
	case TARGET_FIFO:
		return fifo_sink_new(config->path, config->group, &config->format, output->notifier,
				     err);
	case TARGET_INTERFACE:
		return forward_sink_open(config->path, &config->format, output->notifier, err);
	default:
		sink = open_files(output, stream, err);
		output->streams[stream].retention = sink ? file_sink_retention(sink) : NULL;
		return sink;
	}
}

static void run_writer(void *argument)
{
	struct stream *stream = argument;

	while (sem_wait(&stream->output->gate))
		;
	if (stream->output->started)
		writer_run(stream->writer);
}

int output_reserve(struct output *output, struct hooks *hooks, struct error *err)
{
	const struct output_config *config = &output->config;
	const struct workers *workers = output->workers;

	output->hooks = hooks;
	output->hook_queue = (struct hook_queue){ submit_hook, miss_hook, output };
	for (unsigned i = 0; i < output->stream_count; i++) {
		struct stream *stream = &output->streams[i];
		struct thread_config thread = {
			.role = "writer",
			.number = i,
			.cpus = workers->replay ? NULL : &workers->placement.others,
			.keep_capabilities = workers->replay,
			.body = run_writer,
			.argument = stream,
		};

		if (config->target != TARGET_NONE) {
			if (!(stream->sink = open_sink(output, i, err)))
				return -1;
			writer_attach(stream->writer, stream->sink);
		}
		if (thread_start(&stream->thread, &thread, err))
			return -1;
	}
	return 0;
}

int output_start(struct output *output, struct error *err)
{
	for (unsigned i = 0; i < output->stream_count; i++) {
		struct sink *sink = output->streams[i].sink;

		if (sink && sink->ops->start && sink->ops->start(sink, err))
			return -1;
	}
	output->started = true;
	open_gate(output);
	return 0;
}

struct volume *output_volume_at(const struct output *output, const struct stat *directory)
{
	for (unsigned i = 0; i < output->stripe_count && output->archives[i]; i++)
		if (volume_is_at(archive_volume(output->archives[i]), directory))
			return archive_volume(output->archives[i]);
	return NULL;
}

bool output_figures(const struct output *output, struct retention_figures *figures)
{
	*figures = (struct retention_figures){ 0 };
	for (unsigned i = 0; i < output->stripe_count && output->archives[i]; i++)
		retention_figures_add(figures, archive_figures(output->archives[i]));
	for (unsigned i = 0; !output->archives[0] && i < output->stream_count; i++)
		if (output->streams[i].retention)
			retention_figures_add(figures,
					      retention_figures(output->streams[i].retention));
	return output->archives[0] || output->streams[0].retention;
}

struct volume *output_volume(const struct output *output, unsigned stripe)
{
	return stripe < output->stripe_count && output->archives[stripe]
		       ? archive_volume(output->archives[stripe])
		       : NULL;
}

void output_conclude(struct output *output)
{
	for (unsigned i = 0; i < output->stream_count; i++)
		if (output->streams[i].retention)
			retention_conclude(output->streams[i].retention);
}

void output_rotate(struct output *output)
{
	for (unsigned i = 0; output->archives[0] && i < output->stream_count; i++)
		writer_rotate(output->streams[i].writer);
}

bool output_is_rotating(const struct output *output)
{
	for (unsigned i = 0; i < output->stream_count; i++)
		if (writer_is_rotating(output->streams[i].writer))
			return true;
	return false;
}

void output_finish(struct output *output)
{
	for (unsigned i = 0; i < output->stream_count; i++)
		writer_finish(output->streams[i].writer);
}

bool output_has_ended(const struct output *output)
{
	for (unsigned i = 0; output->started && i < output->stream_count; i++)
		if (!writer_has_ended(output->streams[i].writer))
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
