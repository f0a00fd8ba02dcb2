#include "cli/commands.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/term/console.h"

/* From read_flags(), where any other value is an exit status. */
enum { GO_ON = -1 };

int command_refuse(const struct command_line *line, const char *format, ...)
{
	struct error err = { .remedy = line->command->usage };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(err.what, sizeof(err.what), format, arguments);
	va_end(arguments);
	return console_error(&err);
}

/*
 * getopt_long() has just refused a flag, and `before` is what optind was until then. Inside a
 * cluster such as -xy it has not yet moved past the word, and only optopt names the flag.
 */
static int refuse_flag(const struct command_line *line, int before)
{
	const char *typed = line->argv[optind - 1];
	char letter[] = { '-', (char)optopt, '\0' };

	if (optind == before || strncmp(typed, "--", 2) != 0)
		typed = letter;
	return command_refuse(line, "%s does not apply to rcap %s", typed, line->argv[0]);
}

static int read_flags(struct command_line *line)
{
	const struct command *command = line->command;
	char letters[32];
	struct error err;

	/* The colon silences getopt, and makes it tell a missing value from an unknown flag. */
	snprintf(letters, sizeof(letters), ":h%s", command->letters ?: "");
	for (;;) {
		int before = optind;
		int flag = getopt_long(line->argc, line->argv, letters, command->flags, NULL);

		if (flag == -1)
			break;
		if (flag == '?')
			return refuse_flag(line, before);
		if (flag == ':')
			return command_refuse(line, "%s needs a value", line->argv[optind - 1]);
		if (flag == 'h') {
			printf("%s\n%s", command->usage, command->about ?: "");
			return EXIT_SUCCESS;
		}
		if (flag == 'i' && string_list_add(&line->interfaces, optarg, &err))
			return console_error(&err);
		line->flags[flag].times++;
		line->flags[flag].value = optarg;
	}
	line->words = line->argv + optind;
	line->word_count = line->argc - optind;
	return GO_ON;
}

int command_execute(const struct command *command, int argc, char **argv)
{
	struct command_line line = { .command = command, .argc = argc, .argv = argv };
	int status = command->flags ? read_flags(&line) : GO_ON;

	if (status == GO_ON)
		status = command->run(&line);
	string_list_free(&line.interfaces);
	return status;
}

/* If descriptor 0, 1 or 2 is closed, a capture file could get it, and then collect messages. */
static void fill_standard_descriptors(void)
{
	int fd;

	while ((fd = open("/dev/null", O_RDONLY)) >= 0 && fd <= STDERR_FILENO)
		;
	if (fd >= 0)
		close(fd);
}

int program_run(int (*run)(int argc, char **argv), int argc, char **argv)
{
	struct error err;
	int status, code;

	fill_standard_descriptors();
	status = run(argc, argv);
	if ((code = console_flush_output())) {
		fail(&err, code, NULL, "cannot write standard output");
		return console_error(&err);
	}
	return status;
}
