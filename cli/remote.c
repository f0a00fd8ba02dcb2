/* rcap status, reload and rotate: requests to a running `rcap run`. */
#include <errno.h>
#include <getopt.h>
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

/* What rates are measured over. */
#define GLANCE_NS (500 * NS_PER_MS)
#define WATCH_PERIOD_NS NS_PER_S

#define CURSOR_HOME "\033[H"
#define ERASE_BELOW "\033[J"

enum { TABLE_LINES = 60 };

enum flag {
	FLAG_NONE,
	FLAG_CONTROL = 256,
	FLAG_ALL,
	FLAG_JSON,
	FLAG_PROMETHEUS,
	FLAG_WATCH,
};

/* The first four are for `rcap status` alone. */
enum { STATUS_FLAGS = 4 };
static const struct option flags[] = {
	{ "all", no_argument, NULL, FLAG_ALL },
	{ "json", no_argument, NULL, FLAG_JSON },
	{ "prometheus", no_argument, NULL, FLAG_PROMETHEUS },
	{ "watch", no_argument, NULL, FLAG_WATCH },
	{ "control", required_argument, NULL, FLAG_CONTROL },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

struct remote {
	const char *path;
	enum flag form;
	char default_path[PATH_MAX];
};

/* Returns false, with the exit status, if the command has ended here. */
static bool parse(struct remote *remote, int argc, char **argv, const struct option *taken,
		  const char *usage, int *status)
{
	int flag;

	remote->path = control_path_to_ask(remote->default_path);
	remote->form = FLAG_NONE;
	while ((flag = getopt_long(argc, argv, "+:h", taken, NULL)) >= FLAG_CONTROL) {
		if (flag == FLAG_CONTROL)
			remote->path = optarg;
		else if (remote->form)
			break;
		else
			remote->form = (enum flag)flag;
	}
	if (flag == -1 && optind == argc)
		return true;
	if (flag == ':')
		console_say("%s needs a value", argv[optind - 1]);
	else if (flag >= FLAG_CONTROL)
		console_say("give only one of --all, --json, --prometheus and --watch");
	else if (flag == '?' && optopt && optopt < FLAG_CONTROL)
		console_say("-%c does not apply to rcap %s", optopt, argv[0]);
	else if (flag != 'h')
		console_say("%s does not apply to rcap %s", argv[optind - (flag != -1)], argv[0]);
	fputs(usage, flag == 'h' ? stdout : stderr);
	*status = flag == 'h' ? EXIT_SUCCESS : EXIT_FAILURE;
	return false;
}

/* A metric's label has no escape for a control character, so only a terminal gets ours. */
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
		fail(err, 0, NULL, "the answer on %s is not rcap's accounts", path);
	return stats;
}

static struct status_view choose_view(enum flag form)
{
	struct status_view view = { SIZE_MAX, form == FLAG_ALL ? SIZE_MAX : TABLE_LINES, false };
	struct winsize size;

	if (form == FLAG_ALL || ioctl(STDOUT_FILENO, TIOCGWINSZ, &size))
		return view;
	view.columns = (size.ws_col ? size.ws_col : 80) - 1U;
	view.redraws = form == FLAG_WATCH;
	if (view.redraws)
		view.lines = (size.ws_row ? size.ws_row : 24) - 1U;
	return view;
}

/* It changes no mode of the terminal, so any signal may end it. */
static int draw(json_t *now, json_t *before, enum flag form, struct error *err)
{
	struct status_view view = choose_view(form);

	if (view.redraws)
		fputs(CURSOR_HOME, stdout);
	if (status_table_print(now, before, &view))
		return fail(err, ENOMEM, NULL, "cannot draw the table");
	if (form == FLAG_WATCH)
		fputs(view.redraws ? ERASE_BELOW : "\n", stdout);
	return fflush(stdout) ? fail(err, errno, NULL, "cannot write standard output") : 0;
}

static int show_table(const struct remote *remote)
{
	uint64_t pause_ns = GLANCE_NS;
	struct error err;
	json_t *now = fetch_stats(remote->path, &err);
	bool failed = !now;

	setvbuf(stdout, NULL, _IOFBF, 0); /* a screen at a time does not flicker */
	for (bool again = now; again; again = !failed && remote->form == FLAG_WATCH) {
		json_t *before = now;

		clock_sleep(pause_ns);
		pause_ns = WATCH_PERIOD_NS;
		now = fetch_stats(remote->path, &err);
		failed = !now || draw(now, before, remote->form, &err);
		json_decref(before);
	}
	json_decref(now);
	return failed ? console_error(&err) : EXIT_SUCCESS;
}

int command_status(int argc, char **argv)
{
	static const char usage[] =
		"Usage: rcap status [--all | --watch | --json | --prometheus] [--control PATH]\n"
		"Shows the rates, hits and losses of a running `rcap run`.\n";
	struct remote remote;
	int status;

	if (!parse(&remote, argc, argv, flags, usage, &status))
		return status;
	if (remote.form == FLAG_JSON || remote.form == FLAG_PROMETHEUS)
		return relay(remote.path, remote.form == FLAG_JSON ? "status" : "metrics", true);
	return show_table(&remote);
}

static int order(int argc, char **argv, const char *usage)
{
	struct remote remote;
	int status;

	if (!parse(&remote, argc, argv, flags + STATUS_FLAGS, usage, &status))
		return status;
	return relay(remote.path, argv[0], false);
}

int command_reload(int argc, char **argv)
{
	return order(argc, argv,
		     "Usage: rcap reload [--control PATH]\n"
		     "Makes a running `rcap run` read its rules again, and gives the verdict.\n");
}

int command_rotate(int argc, char **argv)
{
	return order(argc, argv,
		     "Usage: rcap rotate [--control PATH]\n"
		     "Makes a running `rcap run` finish its open files, and waits for that.\n");
}
