#include "engine/output/output.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/output/forward_sink.h"
#include "engine/process/early_file.h"
#include "writer/file/fifo_sink.h"

/* The streams of one queue, or of all, lie together: one for each stripe. */
struct stream {
	struct output *output;
	struct sink *sink;	  /* the writer's; NULL if packets are only counted */
	struct archive **archive; /* its stripe's */
	struct shelf *shelf;	  /* its files, if they are kept within limits; or NULL */
	struct writer *writer;
	struct thread thread;
	int early_fd;
};

struct output {
	struct output_config config;
	struct crew *crew;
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
	struct crew *crew = output->crew;
	unsigned first = output->stream_count / output->stripe_count;
	unsigned stripe = output->stream_count % output->stripe_count;
	unsigned count = config->per_queue ? 1 : crew->count;
	struct stream *stream = &output->streams[output->stream_count++];
	bool striped = output->stripe_count > 1;
	struct writer_config writer = {
		.pool = crew->pool,
		.encoding = config->format.encoding,
		.snaplen = config->format.snaplen,
		.shares_pool =
			config->shares_pool || striped || (config->per_queue && crew->count > 1),
		.finishes_checksums =
			config->target == TARGET_FIFO || config->target == TARGET_INTERFACE,
		.replay = crew->replay,
		.window_ns = crew_window_ns(crew),
		.packets_left = config->packets_max ? &output->packets_left : NULL,
		.can_resume = striped ? stripe_can_resume : NULL,
		.context = stream,
		.event_fd = crew->event_fd,
	};
	struct feed *feeds[WORKERS_MAX];

	for (unsigned i = 0; i < count; i++)
		feeds[i] = &crew->workers[first + i].feed;
	stream->output = output;
	stream->early_fd = -1;
	stream->archive = &output->archives[stripe];
	stream->writer = writer_new(&writer, feeds, count, err);
	if (!stream->writer)
		return -1;
	for (unsigned i = 0; stripe && i < count; i++)
		lane_add_stripe(output_lane(output, first + i), writer_lane(stream->writer, i));
	return 0;
}

struct output *output_new(const struct output_config *config, struct crew *crew,
			  const struct notifier *notifier, struct error *err)
{
	unsigned count = (config->per_queue ? crew->count : 1) * MAX(config->stripes.count, 1);
	struct output *output = calloc(1, sizeof(*output) + count * sizeof(struct stream) +
						  output_config_text_bytes(config));

	if (!output) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	output_config_copy(&output->config, config, (char *)&output->streams[count]);
	output->stripe_count = MAX(config->stripes.count, 1);
	sem_init(&output->gate, 0, 0);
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
		if (output->streams[i].early_fd >= 0)
			close(output->streams[i].early_fd);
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

int output_open_early(struct output *output, const struct identity *identity, bool give_away,
		      struct error *err)
{
	const struct output_config *config = &output->config;
	char path[PATH_MAX];

	for (unsigned i = 0; config->target == TARGET_ARCHIVE && i < output->stripe_count; i++)
		if (early_directory_make(config->stripes.count ? config->stripes.directories[i]
							       : config->path,
					 identity, err))
			return -1;
	if (config->target != TARGET_PATH || is_standard_output(config->path) ||
	    output_config_is_series(config))
		return 0;
	for (unsigned i = 0; i < output->stream_count; i++)
		if (stream_path(output, i, path, err) ||
		    early_file_open(path, identity, give_away, &output->streams[i].early_fd, err))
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

static int prepare_archive(struct output *output, unsigned stripe, struct store_finder stores,
			   struct error *err)
{
	const struct output_config *config = &output->config;
	const char *directory =
		config->stripes.count ? config->stripes.directories[stripe] : config->path;
	struct retention share = retention_share(config->retention, output->stripe_count);
	struct stat status;
	bool exists = !stat(directory, &status);
	struct store *store = exists ? output_store_at(output, &status) : NULL;

	if (store)
		return fail(err, 0, "name each directory once",
			    "the stripes %s and %s of output %s are the same directory",
			    store_directory(store), directory, config->name);
	store = exists ? stores.find(stores.context, &status) : NULL;
	store = store ? store_share(store) : store_open(directory, !output->crew->replay, err);
	if (!store)
		return -1;
	output->archives[stripe] = archive_new(store, config->name, &share, output->notifier, err);
	store_close(store);
	return output->archives[stripe] ? 0 : -1;
}

int output_prepare(struct output *output, struct store_finder stores, struct error *err)
{
	const struct output_config *config = &output->config;

	if (config->target == TARGET_FIFO)
		return fifo_make(config->path, config->group, err);
	if (config->target == TARGET_INTERFACE)
		return forward_check(config->path, config->format.links, err);
	for (unsigned i = 0; config->target == TARGET_ARCHIVE && i < output->stripe_count; i++)
		if (prepare_archive(output, i, stores, err))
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
		.fd = output->streams[stream].early_fd,
		.format = config->format,
		.rotation = config->rotation,
		.retention = retention_share(config->retention, output->stream_count),
		.bytes_left = config->bytes_max ? &output->bytes_left : NULL,
		.replay = output->crew->replay,
		.eager = output->crew->pace != PACE_BATCHED,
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
	output->streams[stream].early_fd = -1;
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
		output->streams[stream].shelf = sink ? file_sink_shelf(sink) : NULL;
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
	const struct crew *crew = output->crew;

	output->hooks = hooks;
	output->hook_queue = (struct hook_queue){ submit_hook, miss_hook, output };
	for (unsigned i = 0; i < output->stream_count; i++) {
		struct stream *stream = &output->streams[i];
		struct thread_config thread = {
			.role = "writer",
			.number = i,
			.cpus = crew->replay ? NULL : &crew->placement.others,
			.keep_capabilities = crew->replay,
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

struct store *output_store_at(const struct output *output, const struct stat *directory)
{
	for (unsigned i = 0; i < output->stripe_count && output->archives[i]; i++)
		if (store_is_at(archive_store(output->archives[i]), directory))
			return archive_store(output->archives[i]);
	return NULL;
}

bool output_figures(const struct output *output, struct shelf_figures *figures)
{
	*figures = (struct shelf_figures){ 0 };
	for (unsigned i = 0; i < output->stripe_count && output->archives[i]; i++)
		shelf_figures_add(figures, archive_figures(output->archives[i]));
	for (unsigned i = 0; !output->archives[0] && i < output->stream_count; i++)
		if (output->streams[i].shelf)
			shelf_figures_add(figures, shelf_figures(output->streams[i].shelf));
	return output->archives[0] || output->streams[0].shelf;
}

struct store *output_store(const struct output *output, unsigned stripe)
{
	return stripe < output->stripe_count && output->archives[stripe]
		       ? archive_store(output->archives[stripe])
		       : NULL;
}

void output_conclude(struct output *output)
{
	for (unsigned i = 0; i < output->stream_count; i++)
		if (output->streams[i].shelf)
			shelf_conclude(output->streams[i].shelf);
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
