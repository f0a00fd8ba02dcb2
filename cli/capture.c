/* The main command: a capture, as tcpdump would run it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/escape.h"
#include "cli/args/conflicts.h"
#include "cli/commands.h"
#include "cli/main_loop.h"
#include "cli/term/console.h"
#include "cli/term/printer.h"

static bool strip_suffix(const char *path, size_t *length, const char *suffix)
{
	size_t bytes = strlen(suffix);

	if (*length < bytes || strncasecmp(path + *length - bytes, suffix, bytes) != 0)
		return false;
	*length -= bytes;
	return true;
}

static void announce_file(void *context, const struct closed_file *file)
{
	uint64_t lost = loss_count_shown(loss_detail_count(&file->detail, file->lost));
	char dropped[24] = "unknown", detail[LOSS_DETAIL_TEXT_MAX];

	(void)context;
	if (lost != LOSS_UNKNOWN)
		snprintf(dropped, sizeof(dropped), "%" PRIu64, lost);
	printf("packets=%" PRIu64 " dropped=%s bytes=%" PRIu64 "%s file=%s\n", file->packets,
	       dropped, file->bytes, loss_detail_text(&file->detail, detail), ESCAPED(file->path));
	console_flush_output();
}

static void configure_output(struct options *options)
{
	struct daemon_config *config = &options->capture;
	struct output_config *output = &config->output;

	/* A live source cuts packets itself. */
	if (options->files.count && options->gave_snaplen) {
		output->cuts = true;
		output->format.snaplen = config->session.sources.snaplen;
	}
	if (!output->path) {
		config->pcapng = true; /* its records keep the interface and the direction */
		output->rotation = (struct rotation){ 0 };
		output->policy = (struct retention_policy){ 0 };
		output->hook = NULL;
		output->target = options->count_only ? TARGET_NONE : TARGET_CUSTOM;
		output->open_sink = printer_open;
		output->context = &options->listing;
		if (!options->count_only && (options->line_buffered || isatty(STDOUT_FILENO)))
			config->session.flush_policy =
				MAX(config->session.flush_policy, FLUSH_PROMPT);
		return;
	}
	output->target = TARGET_PATH;
	if (!options->gave_format) {
		size_t length = strlen(output->path);

		output->format.compress = strip_suffix(output->path, &length, ".zst");
		config->pcapng = strip_suffix(output->path, &length, ".pcapng");
		if (!output->format.compress && strip_suffix(output->path, &length, ".gz"))
			console_say("warning: %s will not be compressed: end the name in .zst, or "
				    "use -z gzip",
				    output->path);
	}
	if (!output->stripes.count && output_is_stream(output->path))
		output->hook = NULL;
	if (options->announce)
		output->closed = announce_file;
}

/* With -w -, the program at the other end of the pipe has it. */
static bool has_terminal(const struct options *options)
{
	const char *path = options->capture.output.path;

	if (options->announce && isatty(STDOUT_FILENO))
		return false;
	return path ? strcmp(path, "-") != 0 : options->count_only;
}

int command_capture(struct options *options)
{
	struct interface_config interfaces[SOURCES_MAX];
	struct main_loop loop = { .options = options };
	const char *filter = options->capture.filter;
	struct error err;
	int status;

	options->interface.unfiltered = !filter[strspn(filter, " \t\r\n")];
	if (check_options(options, &err) || configure_session(options, interfaces, &err))
		return console_error(&err);
	configure_output(options);
	loop.daemon = options_prepare(options);
	if (!loop.daemon)
		return EXIT_FAILURE;
	if (main_loop_begin(&loop, &err) || daemon_start(loop.daemon, &err) ||
	    main_loop_started(&loop, &err))
		status = console_error(&err);
	else
		status = main_loop_run(&loop, -1, has_terminal(options));
	daemon_free(loop.daemon);
	return status;
}
