#include "engine/output/output.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"

/* More than four queues mean a faster link, and so get more room in all. */
enum { METER_FLOWS_MIN = FLOW_METER_FLOWS / 4 };

static bool stripe_can_resume(void *context)
{
	struct output_stream *stream = context;
	const struct output_kind *kind = stream->output->config.kind;

	return kind->has_room && kind->has_room(stream);
}

static int add_stream(struct output *output, struct error *err)
{
	const struct output_config *config = &output->config;
	struct workers *workers = output->workers;
	unsigned first = output->stream_count / output->stripe_count;
	unsigned stripe = output->stream_count % output->stripe_count;
	unsigned count = config->per_queue ? 1 : workers->count;
	struct output_stream *stream = &output->streams[output->stream_count++];
	bool striped = output->stripe_count > 1;
	struct writer_config writer = {
		.pool = workers->pool,
		.encoding = config->format.encoding,
		.snaplen = config->format.snaplen,
		.shares_pool =
			config->shares_pool || striped || (config->per_queue && workers->count > 1),
		.finishes_checksums = config->kind->is_feed,
		.replay = workers->replay,
		.window_ns = workers_window_ns(workers),
		.packets_left = config->packets_max ? &output->packets_left : NULL,
		.can_resume = striped ? stripe_can_resume : NULL,
		.context = stream,
		.trigger = output->trigger,
		.event_fd = workers->event_fd,
	};
	struct worker_lanes *lanes[WORKERS_MAX];

	for (unsigned i = 0; i < count; i++)
		lanes[i] = &workers->all[first + i].worker_lanes;
	stream->output = output;
	stream->preopened_fd = -1;
	stream->first_worker = first;
	stream->stripe = stripe;
	stream->writer = writer_new(&writer, lanes, count, err);
	if (!stream->writer)
		return -1;
	/* Workers know only the lanes of the first stripe, which lead to the others. */
	for (unsigned i = 0; stripe && i < count; i++)
		lane_add_stripe(output_lane(output, first + i), writer_lane(stream->writer, i));
	return 0;
}

static int add_stages(struct output *output, struct error *err)
{
	struct workers *workers = output->workers;

	if (!(output->stages = array_new_unshared(workers->count, sizeof(*output->stages))))
		return fail(err, ENOMEM, NULL, "cannot allocate an output");
	for (unsigned i = 0; i < workers->count; i++) {
		output->stages[i].lane = output_lane(output, i);
		if (output_stages_init(&output->stages[i], &output->config, workers, i, err))
			return -1;
	}
	return 0;
}

struct output *output_new(const struct output_config *config, struct workers *workers,
			  const struct notifier *notifier, struct error *err)
{
	unsigned count = (config->per_queue ? workers->count : 1) * MAX(config->stripes.count, 1);
	struct output *output =
		output_calloc(sizeof(*output) + count * sizeof(struct output_stream) +
				      output_config_text_bytes(config),
			      err);

	if (!output)
		return NULL;
	output_config_copy(&output->config, config, (char *)&output->streams[count]);
	output->stripe_count = MAX(config->stripes.count, 1);
	sem_init(&output->gate, 0, 0);
	output->workers = workers;
	output->notifier = notifier;
	output->packets_left = config->packets_max;
	output->bytes_left = config->bytes_max;
	if (config->trigger.memory_bytes &&
	    !(output->trigger = trigger_new(&config->trigger, config->format.links->links,
					    workers->count, pool_numa_node(workers->pool), err)))
		goto undo;
	while (output->stream_count < count)
		if (add_stream(output, err))
			goto undo;
	if (output_has_stages(config) && add_stages(output, err))
		goto undo;
	return output;
undo:
	output_free(output);
	return NULL;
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
	FOR_EACH_STREAM(stream, output) {
		thread_join(&stream->thread);
		writer_free(stream->writer);
		if (stream->preopened_fd >= 0)
			close(stream->preopened_fd);
	}
	if (output->config.kind->destroy)
		output->config.kind->destroy(output);
	trigger_free(output->trigger);
	sem_destroy(&output->gate);
	free(output->stages);
	free(output);
}

const struct output_config *output_config(const struct output *output)
{
	return &output->config;
}

struct lane *output_lane(struct output *output, unsigned worker)
{
	if (output->config.per_queue)
		return writer_lane(output->streams[(size_t)worker * output->stripe_count].writer,
				   0);
	return writer_lane(output->streams[0].writer, worker);
}

struct output_stages *output_stages(const struct output *output, unsigned worker)
{
	return output->stages ? &output->stages[worker] : NULL;
}

struct flow_meter_config output_meter_config(struct output_stream *stream)
{
	uint32_t flows = FLOW_METER_FLOWS;

	while (flows > METER_FLOWS_MIN && flows * stream->output->stream_count > FLOW_METER_FLOWS)
		flows /= 2;
	return (struct flow_meter_config){ .flows = flows,
					   .ended_early = &stream->flows_ended_early };
}

static void run_writer(void *argument)
{
	struct output_stream *stream = argument;

	while (sem_wait(&stream->output->gate))
		;
	if (stream->output->started)
		writer_run(stream->writer);
}

int output_reserve(struct output *output, struct hooks *hooks, struct error *err)
{
	const struct output_kind *kind = output->config.kind;
	const struct workers *workers = output->workers;

	output->hooks = hooks;
	for (unsigned i = 0; i < output->stream_count; i++) {
		struct output_stream *stream = &output->streams[i];
		struct thread_config thread = {
			.role = "writer",
			.number = i,
			.cpus = workers->replay ? NULL : &workers->placement.others,
			.keep_capabilities = workers->replay,
			.body = run_writer,
			.argument = stream,
		};

		if (kind->open) {
			if (!(stream->sink = kind->open(stream, err)))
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
	FOR_EACH_STREAM(stream, output)
		if (stream->sink && stream->sink->ops->start &&
		    stream->sink->ops->start(stream->sink, err))
			return -1;
	if (output->trigger && !output->workers->replay)
		trigger_arm(output->trigger);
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

struct trigger *output_trigger(const struct output *output)
{
	return output->trigger;
}

bool output_is_rotating(const struct output *output)
{
	FOR_EACH_STREAM(stream, output)
		if (writer_is_rotating(stream->writer))
			return true;
	return false;
}

void output_divide_pool(struct output *output, unsigned targets)
{
	FOR_EACH_STREAM(stream, output)
		writer_set_peers(stream->writer, targets);
}

void output_finish(struct output *output)
{
	FOR_EACH_STREAM(stream, output)
		writer_finish(stream->writer);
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
	FOR_EACH_STREAM(stream, output) {
		writer_abandon(stream->writer);
		thread_interrupt(&stream->thread);
	}
}

enum sink_state output_state(const struct output *output, struct error *err)
{
	enum sink_state worst = SINK_OPEN;

	FOR_EACH_STREAM(stream, output) {
		enum sink_state state = writer_state(stream->writer, err);

		worst = MAX(worst, state);
	}
	return worst;
}

struct writer_counts output_counts(const struct output *output)
{
	struct writer_counts counts = { 0 };

	FOR_EACH_STREAM(stream, output)
		writer_add_counts(stream->writer, &counts);
	return counts;
}
