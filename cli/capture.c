/*
 * `rcap` with no command: a capture as tcpdump would run it, and the flags that only list something
 * (-D, -L, -J and -d).
 */
#include "cli/capture.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/escape.h"
#include "cli/args/arg_hints.h"
#include "cli/args/conflicts.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/dump_filter.h"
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

/* For --announce. It runs on a writer's thread. */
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

/* Completes the one output: a listing or a count without -w, and otherwise a file. */
static void configure_output(struct options *options)
{
	struct daemon_config *config = &options->capture;
	struct output_config *output = &config->output;

	/* A live source cuts packets itself, unless the cut-off needs all their headers. */
	if ((options->files.count || output->cutoff_bytes) && options->gave_snaplen) {
		output->cuts = true;
		output->format.snaplen = config->session.sources.snaplen;
		config->session.sources.snaplen = SNAPLEN_MAX;
	}
	if (!output->path) {
		config->pcapng = true; /* its records keep the interface and the direction */
		output->rotation = (struct rotation){ 0 };
		output->policy = (struct retention_policy){ 0 };
		output->hook = NULL;
		output->kind = options->count_only ? &output_to_nothing : &output_to_caller;
		output->open_sink = printer_open;
		output->context = &options->listing;
		if (!options->count_only && (options->line_buffered || isatty(STDOUT_FILENO)))
			config->session.flush_policy =
				MAX(config->session.flush_policy, FLUSH_PROMPT);
		return;
	}
	output->kind = &output_to_path;
	if (!options->gave_format) {
		size_t length = strlen(output->path);

		output->format.compress = strip_suffix(output->path, &length, ".zst");
		config->pcapng = strip_suffix(output->path, &length, ".pcapng");
		if (!output->format.compress && strip_suffix(output->path, &length, ".gz"))
			console_warn("%s will not be compressed: end the name in .zst, or "
				     "use -z gzip",
				     output->path);
	}
	if (!output->stripes.count && output_is_stream(output->path))
		output->hook = NULL;
	if (options->announce)
		output->closed = announce_file;
}

/* With -w -, the program at the other end of the pipe may be printing to the terminal. */
static bool shares_terminal(const struct options *options)
{
	const char *path = options->capture.output.path;

	if (options->announce && isatty(STDOUT_FILENO))
		return true;
	return path ? is_dash(path) : !options->count_only;
}

static int find_name(void *context, struct error *err)
{
	struct if_nameindex *entry = context;

	return if_indextoname(entry->if_index, entry->if_name) ? 0
							       : fail(err, errno, NULL, "no name");
}

/* For the listing, on its writer's thread. Each network namespace has its own indexes. */
static bool name_index(void *context, unsigned link, unsigned index, char name[IF_NAMESIZE])
{
	const struct main_loop *loop = context;
	struct error ignored;

	return !netns_run(loop->session->sources.attached[link].netns, find_name,
			  &(struct if_nameindex){ index, name }, &ignored);
}

static int watch_input(struct main_loop *loop, struct error *err)
{
	(void)err;
	loop->wake_fd = STDIN_FILENO;
	return 0;
}

static void stop_if_input_ended(struct main_loop *loop)
{
	if (poll(&(struct pollfd){ loop->wake_fd, POLLIN, 0 }, 1, 0) <= 0)
		return;
	loop->wake_fd = -1;
	session_interrupt(loop->session);
}

int capture_configure(struct options *options, struct main_loop *loop, struct error *err)
{
	loop->options = options;
	loop->shares_terminal = shares_terminal(options);
	if (check_options(options, err))
		return -1;
	options->capture.interface.unfiltered = filter_text_is_empty(options->capture.filter);
	configure_output(options);
	options->listing.name_index = name_index;
	options->listing.context = loop;
	return 0;
}

static int capture(struct options *options)
{
	struct main_loop loop = { 0 };
	struct error err;
	int status;

	if (capture_configure(options, &loop, &err))
		return console_error(&err);
	if (options->until_input_ends) {
		loop.before_start = watch_input;
		loop.service = stop_if_input_ended;
	}
	status = main_loop_run(&loop);
	main_loop_destroy(&loop);
	return status;
}

struct question {
	enum action action;
	const char *interface;
};

static int answer(void *context, struct error *err)
{
	const struct question *question = context;

	if (question->action == ACTION_LIST_INTERFACES)
		return list_interfaces(err);
	return question->action == ACTION_LIST_CLOCKS ? list_clocks(question->interface, err)
						      : list_link_types(question->interface, err);
}

static int list(const struct options *options, struct error *err)
{
	struct question question = { .action = options->action };

	if (options->action == ACTION_LIST_INTERFACES)
		return netns_visit(options_netns(options, 0), answer, &question, err);
	for (unsigned i = 0; i < options->interfaces.count; i++) {
		question.interface = options->interfaces.items[i];
		if (netns_visit(options_netns(options, i), answer, &question, err))
			return -1;
	}
	return 0;
}

static int run_action(struct options *options)
{
	bool defaults_to_first = options->action == ACTION_LIST_LINK_TYPES ||
				 options->action == ACTION_LIST_CLOCKS ||
				 (options->action == ACTION_CAPTURE && !options->files.count);
	struct error err;

	if (check_filter_words(options->capture.filter, &err))
		return console_error(&err);
	if ((defaults_to_first || (options->interfaces.count && !options->files.count)) &&
	    interfaces_resolve_options(options, &err))
		return console_error(&err);
	if (options->action == ACTION_CAPTURE)
		return capture(options);
	if (options->action == ACTION_DUMP_FILTER)
		return dump_filter(options);
	return list(options, &err) ? console_error(&err) : EXIT_SUCCESS;
}

int capture_main(int argc, char **argv)
{
	return options_run(FOR_CAPTURE, argc, argv, capture_help, run_action);
}

static int run_quietly(struct options *options)
{
	options->is_quiet = true;
	return run_action(options);
}

static int run_until_input_ends(struct options *options)
{
	options->until_input_ends = true;
	return run_quietly(options);
}

int capture_quietly(int argc, char **argv, bool until_input_ends)
{
	return options_run(FOR_CAPTURE, argc, argv, capture_help,
			   until_input_ends ? run_until_input_ends : run_quietly);
}
