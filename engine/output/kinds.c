/* The table of kind.h as arrays, and the two kinds that are too small for a file of their own. */
#include "engine/output/output.h"

#define KIND_OF(kind) &(kind),
#define SYNTAX_OF(kind) &(kind).syntax,

const struct output_kind *const output_kinds[] = { OUTPUT_KINDS(KIND_OF) };
const struct output_syntax *const output_syntaxes[] = { OUTPUT_KINDS(SYNTAX_OF) NULL };

static struct sink *open_callers_sink(struct output_stream *stream, struct error *err)
{
	const struct output_config *config = &stream->output->config;

	return config->open_sink(config->context, &config->format, err);
}

const struct output_kind output_to_caller = { .open = open_callers_sink };
const struct output_kind output_to_nothing = { .open = NULL };
