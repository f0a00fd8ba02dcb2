/*
 * The commands that can follow `rcap`. To add one, define `const struct command command_NAME` in a
 * file of this folder, and add ROW(NAME) to the table in main.c. Commands run on the main thread.
 */
#ifndef RCAP_CLI_COMMANDS_H
#define RCAP_CLI_COMMANDS_H

#include <getopt.h>

#include "cli/args/words.h"

/* What was typed after `rcap`. It lasts while the command runs. */
struct command_line {
	const struct command *command;
	int argc;
	char **argv; /* argv[0] is the command's name */

	/* The rest is filled in only for a command that lists its flags. */
	struct {
		unsigned times;
		const char *value;     /* the last one given, or NULL */
	} flags[128];		       /* by letter; a long flag has the one in its struct option */
	struct string_list interfaces; /* the value of every -i */
	char **words;		       /* the arguments that are not flags */
	int word_count;
};

struct command {
	const char *usage; /* one line, shown by --help and under a refusal */
	const char *about; /* more lines for --help, or NULL */
	/* For getopt_long(), with --help as 'h'. If NULL, argv is left for run() to read. */
	const struct option *flags;
	const char *letters;		       /* the short flags besides -h, or NULL */
	int (*run)(struct command_line *line); /* returns the exit status */
};

/* Reads the flags, answers -h and --help, and otherwise runs it. Returns the exit status. */
int command_execute(const struct command *command, int argc, char **argv);

/* Prints why the command line is wrong, with the usage under it, and returns EXIT_FAILURE. */
int command_refuse(const struct command_line *line, const char *format, ...) PRINTF_LIKE(2, 3);

/* The body of main(). Output that could not be written makes the exit status a failure. */
int program_run(int (*run)(int argc, char **argv), int argc, char **argv);

/* These are in main.c, capture.c and help.c. */

/* The names in the table; NULL past the last. */
const char *command_name(unsigned index);
/* What runs when no command is named: tcpdump's flags. argv[0] is the program. */
int capture_main(int argc, char **argv);
/*
 * The same for a program that shows all of standard error as a failure: it tells only of errors
 * and loss. `until_input_ends`: it also stops at the end of standard input.
 */
int capture_quietly(int argc, char **argv, bool until_input_ends);
extern const char capture_help[];

#endif
