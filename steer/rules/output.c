/* The `output` statement. */
#include <string.h>

#include "base/net/packet.h"
#include "steer/rules/parser.h"

enum {
	ROTATE,
	KEEP,
	FORMAT,
	SNAPLEN,
	COMPRESS,
	PER_QUEUE,
	ON_CLOSE,
	INDEX,
	STRIPE,
	FIFO,
	GROUP,
	INTERFACE,
	OUTPUT_OPTIONS
};
static const char *const options[] = { "rotate",    "keep",	 "format", "snaplen", "compress",
				       "per-queue", "on-close",	 "index",  "stripe",  "fifo",
				       "group",	    "interface", NULL };

static const struct {
	const char *noun;
	unsigned options;
} kinds[] = {
	[OUTPUT_FILES] = { "files", ~(1U << GROUP) },
	[OUTPUT_FIFO] = { "a FIFO", 1 << FIFO | 1 << GROUP | 1 << FORMAT | 1 << SNAPLEN },
	[OUTPUT_INTERFACE] = { "an interface", 1 << INTERFACE },
};

static bool read_either(struct parser *parser, const struct word *keyword, const char *no,
			const char *yes, bool *value)
{
	int choice = read_choice(parser, keyword, (const char *[]){ no, yes, NULL });

	*value = choice == 1;
	return choice >= 0;
}

/* `compress` alone means zstd. */
static bool read_compression(struct parser *parser, const struct word *keyword, bool *compress)
{
	*compress = true;
	return !value_follows(parser, options) ||
	       read_either(parser, keyword, "none", "zstd", compress);
}

static bool read_stripes(struct parser *parser, const struct word *keyword, struct stripes *stripes)
{
	do {
		struct location location;
		const char *directory = path_resolve(parser, read_path(parser, keyword, &location));

		if (!directory)
			return false;
		for (unsigned i = 0; i < stripes->count; i++)
			if (!strcmp(stripes->directories[i], directory))
				return parse_error(parser, &location, "name each directory once",
						   "%s is already a stripe of this output",
						   directory);
		if (stripes->count == STRIPES_MAX)
			return parse_error(parser, &location, NULL,
					   "an output has at most %d stripes", STRIPES_MAX);
		stripes->directories[stripes->count++] = directory;
	} while (value_follows(parser, options));
	return true;
}

static bool read_output_option(struct parser *parser, int option, const struct word *keyword,
			       struct output_statement *output)
{
	uint64_t *const rotate[] = { &output->rotate_bytes, &output->rotate_ns, NULL };
	struct location location;
	struct word word;
	uint64_t snaplen;

	switch (option) {
	case ROTATE:
		return read_amounts(parser, keyword, rotate);
	case KEEP:
		return read_keep(parser, keyword, &output->keep);
	case FORMAT:
		return read_either(parser, keyword, "pcap", "pcapng", &output->pcapng);
	case SNAPLEN:
		if (!read_count(parser, &statement_syntax, keyword, 0, SNAPLEN_MAX, &snaplen))
			return false;
		output->snaplen = (uint32_t)snaplen;
		return true;
	case COMPRESS:
		return read_compression(parser, keyword, &output->compress);
	case PER_QUEUE:
		return output->per_queue = true;
	case INDEX:
		return output->index = true;
	case STRIPE:
		return read_stripes(parser, keyword, &output->stripes);
	case ON_CLOSE:
		output->on_close = read_path(parser, keyword, &location);
		if (output->on_close && strchr(output->on_close, '/'))
			output->on_close = path_resolve(parser, output->on_close);
		return output->on_close;
	case GROUP:
		return read_word(parser, &statement_syntax, keyword, "the name of a group",
				 &word) &&
		       (output->group = parser_copy(parser, &word));
	case FIFO:
		output->kind = OUTPUT_FIFO;
		return (output->target =
				path_resolve(parser, read_path(parser, keyword, &location)));
	default:
		output->kind = OUTPUT_INTERFACE;
		return (output->target = read_interface_name(parser, keyword));
	}
}

static void check_options(struct parser *parser, const struct output_statement *output,
			  const struct word *seen)
{
	for (int option = 0; option < OUTPUT_OPTIONS; option++)
		if (seen[option].kind != WORD_END && !(kinds[output->kind].options >> option & 1))
			parse_error(parser, &seen[option].location,
				    "remove it, or add a second output with a rule of its own",
				    "'%s' does not apply to an output to %s", options[option],
				    kinds[output->kind].noun);
	if (output->keep.files && output->keep.files < output->stripes.count)
		parse_error(parser, &seen[KEEP].location, "keep more files",
			    "'keep' has no room for one file in each of %u stripes",
			    output->stripes.count);
	if (output->keep.bytes &&
	    output->keep.bytes / MAX(output->stripes.count, 1) < output->rotate_bytes)
		diagnose(parser->diagnostics, SEVERITY_WARNING, &seen[KEEP].location,
			 "keep more, or rotate sooner", "'keep' has no room for one whole file");
}

void parse_output(struct parser *parser, const struct word *keyword)
{
	struct output_statement output = { 0 };
	struct word seen[OUTPUT_OPTIONS] = { 0 };
	struct symbol *symbol;
	int option;

	output.name = read_name(parser, &statement_syntax, keyword, &output.location);
	while ((option = read_option(parser, options, ~(1U << ROTATE | 1U << KEEP), seen)) >= 0)
		if (!read_output_option(parser, option, &seen[option], &output))
			skip_to_option(parser, options);
	check_options(parser, &output, seen);
	if (!output.name || (output.kind != OUTPUT_FILES && !output.target))
		return;
	if ((symbol = symbol_find(&parser->rule_names, output.name, strlen(output.name)))) {
		parse_error(parser, &output.location, "put all its options on one line",
			    "output '%s' is already declared on line %u", output.name,
			    symbol->location.line);
		return;
	}
	if (parser_has_room(parser, &output.location, parser->declared_outputs.count,
			    RULES_OUTPUTS_MAX, "outputs") &&
	    parser_append(parser, &parser->declared_outputs, &output, sizeof(output)) &&
	    (symbol = symbol_add(parser, &parser->rule_names, output.name, &output.location)))
		symbol->index = parser->declared_outputs.count - 1;
}
