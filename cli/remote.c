/* rcap status, reload, rotate and trigger: requests to a running `rcap run`. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/escape.h"
#include "cli/args/control_path.h"
#include "cli/commands.h"
#include "cli/term/console.h"
#include "cli/term/status_table.h"
#include "engine/process/control.h"
#include "steer/rules/rules.h"

/* Rates come from two readings: this far apart at first, and then a period of --watch. */
#define FIRST_PERIOD_NS (500 * NS_PER_MS)
#define WATCH_PERIOD_NS NS_PER_S

#define CURSOR_HOME "\033[H"
#define ERASE_BELOW "\033[J"

enum { TABLE_LINES = 60 };

/*
 * Sends a request and prints the reply. Data that goes to a program is passed on as it is:
 * Prometheus's format has no escape for a control character, so ours would change a label.
 */
static int relay(const char *path, const char *request, bool is_data)
{
	struct reply reply;
	struct error err;

	if (control_ask(path, request, &reply, &err))
		return console_error(&err);
	if (reply.ok && is_data && !isatty(STDOUT_FILENO))
		fputs(reply.text, stdout);
	else
		escape_print_lines(reply.ok ? stdout : stderr, reply.text);
	if (*reply.text && reply.text[strlen(reply.text) - 1] != '\n')
		fputc('\n', reply.ok ? stdout : stderr);
	free(reply.text);
	return reply.ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static json_t *fetch_stats(const char *path, struct error *err)
{
	struct reply reply;
	json_t *stats;

	if (control_ask(path, "status", &reply, err))
		return NULL;
	stats = reply.ok ? json_loads(reply.text, 0, NULL) : NULL;
	free(reply.text);
	if (!stats)
		fail(err, 0, NULL, "the answer on %s is not rcap's statistics", path);
	return stats;
}

static struct status_view choose_view(const struct command_line *line)
{
	bool all = line->flags['a'].times;
	struct status_view view = { SIZE_MAX, all ? SIZE_MAX : TABLE_LINES, false };
	struct winsize size;

	if (all || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
		return view;
	view.columns = (size.ws_col ? size.ws_col : 80) - 1U;
	view.redraws = line->flags['w'].times;
	if (view.redraws)
		view.lines = (size.ws_row ? size.ws_row : 24) - 1U;
	return view;
}

/* It changes no mode of the terminal, so any signal may end it. */
static int draw(json_t *now, json_t *before, const struct command_line *line, struct error *err)
{
	struct status_view view = choose_view(line);

	if (view.redraws)
		fputs(CURSOR_HOME, stdout);
	if (status_table_print(now, before, &view))
		return fail(err, ENOMEM, NULL, "cannot draw the table");
	if (line->flags['w'].times)
		fputs(view.redraws ? ERASE_BELOW : "\n", stdout);
	return fflush(stdout) ? fail(err, errno, NULL, "cannot write standard output") : 0;
}

static int show_table(const char *path, const struct command_line *line)
{
	uint64_t pause_ns = FIRST_PERIOD_NS;
	struct error err;
	json_t *now = fetch_stats(path, &err);
	bool failed = !now;

	setvbuf(stdout, NULL, _IOFBF, 0); /* a screen at a time does not flicker */
	for (bool again = now; again; again = !failed && line->flags['w'].times) {
		json_t *before = now;

		clock_sleep(pause_ns);
		pause_ns = WATCH_PERIOD_NS;
		now = fetch_stats(path, &err);
		failed = !now || draw(now, before, line, &err);
		json_decref(before);
	}
	json_decref(now);
	return failed ? console_error(&err) : EXIT_SUCCESS;
}

static int run(struct command_line *line)
{
	char buffer[PATH_MAX];
	const char *path = line->flags['c'].value ?: control_path_to_ask(buffer);
	unsigned json = line->flags['j'].times, prometheus = line->flags['p'].times;

	if (json + prometheus + line->flags['a'].times + line->flags['w'].times > 1)
		return command_refuse(line,
				      "give only one of --all, --json, --prometheus and --watch");
	if (line->word_count)
		return command_refuse(line, "%s does not apply to rcap %s", line->words[0],
				      line->argv[0]);
	if (strcmp(line->argv[0], "status") != 0) /* the request is the command's name */
		return relay(path, line->argv[0], false);
	if (json || prometheus)
		return relay(path, json ? "status" : "metrics", true);
	return show_table(path, line);
}

static int run_trigger(struct command_line *line)
{
	char buffer[PATH_MAX], request[sizeof("trigger ") + RULES_NAME_BYTES_MAX];

	if (line->word_count != 1)
		return command_refuse(line, "trigger needs the name of one output");
	/* The request is one line, and one that was cut short could name another output. */
	if (strlen(line->words[0]) > RULES_NAME_BYTES_MAX || strpbrk(line->words[0], "\r\n"))
		return command_refuse(line, "no output can be named %s", line->words[0]);
	snprintf(request, sizeof(request), "trigger %s", line->words[0]);
	return relay(line->flags['c'].value ?: control_path_to_ask(buffer), request, false);
}

/* The first four are for `rcap status` alone. */
enum { STATUS_FLAGS = 4 };
static const struct option flags[] = {
	{ "all", no_argument, NULL, 'a' },
	{ "json", no_argument, NULL, 'j' },
	{ "prometheus", no_argument, NULL, 'p' },
	{ "watch", no_argument, NULL, 'w' },
	{ "control", required_argument, NULL, 'c' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

const struct command command_status = {
	.usage = "Usage: rcap status [--all | --watch | --json | --prometheus] [--control PATH]",
	.about = "Shows the rates, hits and losses of a running `rcap run`.\n",
	.flags = flags,
	.run = run,
};

const struct command command_reload = {
	.usage = "Usage: rcap reload [--control PATH]",
	.about = "Makes a running `rcap run` read its rules again, and gives the verdict.\n",
	.flags = flags + STATUS_FLAGS,
	.run = run,
};

const struct command command_rotate = {
	.usage = "Usage: rcap rotate [--control PATH]",
	.about = "Makes a running `rcap run` finish its open files, and waits for that.\n",
	.flags = flags + STATUS_FLAGS,
	.run = run,
};

const struct command command_trigger = {
	.usage = "Usage: rcap trigger OUTPUT [--control PATH]",
	.about = "Makes a trigger output of a running `rcap run` write the packets around now.\n",
	.flags = flags + STATUS_FLAGS,
	.run = run_trigger,
};
