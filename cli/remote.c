/* rcap status, reload and rotate: requests to a running `rcap run`. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/control_path.h"
#include "engine/control.h"

static int ask(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "control", required_argument, NULL, 'c' },
		{ "json", no_argument, NULL, 'j' },
		{ 0 },
	};
	char buffer[PATH_MAX];
	const char *path = control_path_to_ask(buffer);
	struct reply reply;
	struct error err;
	int flag;

	while ((flag = getopt_long(argc, argv, ":", flags, NULL)) == 'c' || flag == 'j')
		if (flag == 'c')
			path = optarg;
	if (flag != -1 || optind < argc) {
		fprintf(stderr, "Usage: rcap %s [--control PATH]\n", argv[0]);
		return EXIT_FAILURE;
	}
	if (control_ask(path, argv[0], &reply, &err))
		return console_error(&err);
	fputs(reply.text, reply.ok ? stdout : stderr);
	free(reply.text);
	return reply.ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_status(int argc, char **argv)
{
	return ask(argc, argv);
}

int command_reload(int argc, char **argv)
{
	return ask(argc, argv);
}

int command_rotate(int argc, char **argv)
{
	return ask(argc, argv);
}
