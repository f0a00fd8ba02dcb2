#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/args/arg_hints.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/term/console.h"

/* With one of the three closed, a capture file could take its place and collect messages. */
static void fill_standard_descriptors(void)
{
	int fd;

	while ((fd = open("/dev/null", O_RDONLY)) >= 0 && fd <= STDERR_FILENO)
		;
	if (fd >= 0)
		close(fd);
}

static int list(const struct options *options, struct error *err)
{
	if (options->action == ACTION_LIST_INTERFACES)
		return list_interfaces(err);
	for (unsigned i = 0; i < options->interfaces.count; i++) {
		const char *name = options->interfaces.items[i];

		if (options->action == ACTION_LIST_CLOCKS ? list_clocks(name, err)
							  : list_link_types(name, err))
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

	if (options->action == ACTION_HELP)
		return command_help();
	if (options->action == ACTION_VERSION)
		return command_version();
	if (check_filter_words(options->capture.filter, &err))
		return console_error(&err);
	if ((defaults_to_first || (options->interfaces.count && !options->files.count)) &&
	    interfaces_resolve(&options->interfaces, &err))
		return console_error(&err);
	if (options->action == ACTION_CAPTURE)
		return command_capture(options);
	if (options->action == ACTION_DUMP_FILTER)
		return command_dump_filter(options);
	return list(options, &err) ? console_error(&err) : EXIT_SUCCESS;
}

static int run_flags(int argc, char **argv)
{
	struct options options;
	struct error err;
	int status = options_parse(&options, COMMAND_CAPTURE, argc, argv, &err)
			     ? console_error(&err)
			     : run_action(&options);

	options_free(&options);
	return status;
}

static const struct {
	const char *name;
	int (*run)(int argc, char **argv);
} commands[] = {
	{ "check", command_check },	  { "doctor", command_doctor },
	{ "explain", command_explain },	  { "index", command_index },
	{ "rdma", command_rdma },	  { "reload", command_reload },
	{ "rotate", command_rotate },	  { "run", command_run },
	{ "selftest", command_selftest }, { "status", command_status },
};

const char *command_name(unsigned index)
{
	return index < ARRAY_SIZE(commands) ? commands[index].name : NULL;
}

static int run_command(int argc, char **argv)
{
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(commands); i++)
		if (!strcmp(argv[1], commands[i].name))
			return commands[i].run(argc - 1, argv + 1);
	return run_flags(argc, argv);
}

int main(int argc, char **argv)
{
	struct error err;
	int status, code;

	fill_standard_descriptors();
	status = run_command(argc, argv);
	if ((code = console_flush_output())) {
		fail(&err, code, NULL, "cannot write standard output");
		return console_error(&err);
	}
	return status;
}
