/* `output NAME fifo PATH`: a FIFO for readers that come and go. */
#include "engine/output/output.h"
#include "writer/file/fifo_sink.h"

static int prepare_fifo(struct output *output, struct error *err)
{
	return fifo_make(output->config.path, output->config.group, err);
}

static struct sink *open_fifo(struct output_stream *stream, struct error *err)
{
	const struct output *output = stream->output;
	const struct output_config *config = &output->config;

	return fifo_sink_new(config->path, config->group, &config->format, output->notifier, err);
}

const struct output_kind output_to_fifo = {
	.syntax = { "fifo", "a FIFO", OUTPUT_TARGET_PATH,
		    OUTPUT_FORMAT | OUTPUT_SNAPLEN | OUTPUT_GROUP | OUTPUT_CUTOFF },
	.is_feed = true,
	.opens_late = true,
	.prepare = prepare_fifo,
	.open = open_fifo,
};
