/* rcap run: the appliance, its signals and its control socket. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/escape.h"
#include "base/units.h"
#include "cli/args/control_path.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/main_loop.h"
#include "cli/systemd.h"
#include "cli/term/console.h"
#include "engine/daemon.h"
#include "engine/process/control.h"

#define ROTATE_WAIT_NS (5 * NS_PER_S)

struct cli_run {
	struct options options;
	struct daemon *daemon;
	struct control *control;
	struct systemd systemd;
};

static const char usage[] =
	"Usage: rcap run RULES [-i IF]... [--directory DIR] [--control PATH] [--wait]\n"
	"       rcap run RULES -r FILE... [--directory DIR]\n"
	"Records by a steering-rules file, or splits a capture by it. SIGHUP reloads it.\n"
	"The rules are in: man rcap.rules. Every flag is in: man rcap\n";

/* The diagnostics, and then the verdict. The caller frees it. */
static char *word_verdict(const struct cli_run *run, const struct diagnostics *diagnostics,
			  enum reload_result result, const struct error *failure)
{
	static const char *const verdicts[] = {
		[RELOAD_REFUSED] = "not reloaded, and the rules in force stay",
		[RELOAD_PARTIAL] =
			"reloaded only in part: the new rules are in force, but the host "
			"may still get what their new take and drop rules match",
		[RELOAD_FATAL] = "the capture failed under the new rules, and is ending",
	};
	const char *findings = diagnostics->text ? diagnostics->text : "";
	const char *path = ESCAPED(run->options.rules_path), *remedy = NULL;
	size_t count = daemon_rules(run->daemon)->rule_count;
	char reason[ERROR_TEXT_MAX], *text;

	if (result == RELOAD_DONE)
		return asprintf(&text, "%srcap: reloaded %s: %zu rule%s\n", findings, path, count,
				plural(count)) < 0
			       ? NULL
			       : text;
	if (diagnostics->errors) {
		snprintf(reason, sizeof(reason), "%u error%s in %s", diagnostics->errors,
			 plural(diagnostics->errors), run->options.rules_path);
	} else {
		error_text(failure, reason);
		remedy = failure->remedy;
	}
	return asprintf(&text, "%srcap: %s: %s\n%s%s%s", findings, verdicts[result],
			ESCAPED(reason), remedy ? "      " : "", remedy ? remedy : "",
			remedy ? "\n" : "") < 0
		       ? NULL
		       : text;
}

static struct reply reload(struct cli_run *run)
{
	struct diagnostics diagnostics = { 0 };
	struct error err = { 0 };
	enum reload_result result = daemon_reload(run->daemon, &diagnostics, &err);
	struct reply reply = { .ok = result == RELOAD_DONE };

	reply.text = word_verdict(run, &diagnostics, result, &err);
	console_text(reply.text);
	systemd_note_reload(&run->systemd, reply.ok);
	diagnostics_free(&diagnostics);
	return reply;
}

static struct reply rotate(struct cli_run *run)
{
	struct session *session = daemon_session(run->daemon);
	uint64_t deadline_ns = clock_steady_ns() + ROTATE_WAIT_NS;

	if (session->phase != PHASE_RUNNING)
		return (struct reply){ false, strdup("rcap: it is stopping\n") };
	output_set_rotate(&session->outputs);
	while (output_set_is_rotating(&session->outputs) && daemon_service(run->daemon)) {
		if (clock_steady_ns() > deadline_ns)
			return (struct reply){ false,
					       strdup("rcap: some outputs have yet to rotate: "
						      "the disk is slow or failing\n") };
		clock_sleep(5 * NS_PER_MS);
	}
	return (struct reply){ .ok = true };
}

static struct reply answer(void *context, const char *request)
{
	struct cli_run *run = context;
	struct stats stats;
	char *text;

	if (!strcmp(request, "reload"))
		return reload(run);
	if (!strcmp(request, "rotate"))
		return rotate(run);
	if (!strcmp(request, "metrics")) {
		text = daemon_metrics(run->daemon);
	} else if (!strcmp(request, "status")) {
		daemon_stats(run->daemon, &stats);
		text = stats_json(&stats);
	} else {
		return (struct reply){ false, strdup("rcap: unknown request\n") };
	}
	return (struct reply){ text, text };
}

static void service(void *context)
{
	struct cli_run *run = context;

	if (run->control)
		control_service(run->control, answer, run);
	systemd_service(&run->systemd);
	console_tell_suppressed(clock_steady_ns());
}

static void hangup(void *context)
{
	free(reload(context).text);
}

/* Only a socket that was asked for by name is worth failing for. */
static int open_control(struct cli_run *run, struct error *err)
{
	const struct session *session = daemon_session(run->daemon);
	const char *path = run->options.control_path;
	char buffer[PATH_MAX], text[ERROR_TEXT_MAX];

	if (!path && session_is_replay(session))
		return 0;
	if (!path && !(path = control_path_to_serve(buffer))) {
		console_say("warning: no control socket: name one with --control");
		return 0;
	}
	run->control = control_open(path, session_identity(session), err);
	if (run->control)
		return 0;
	if (run->options.control_path)
		return -1;
	console_say("warning: %s; name another with --control", error_text(err, text));
	return 0;
}

static void warn_if_unreadable(const struct cli_run *run)
{
	const struct session *session = daemon_session(run->daemon);

	if (!session_is_replay(session) && access(run->options.rules_path, R_OK))
		console_say("warning: user %s cannot read %s, so a reload will fail",
			    session->identity.name, run->options.rules_path);
}

static int start_and_run(struct cli_run *run)
{
	struct main_loop loop = {
		.options = &run->options,
		.daemon = run->daemon,
		.service = service,
		.hangup = run->options.files.count ? NULL : hangup,
		.context = run,
	};
	struct error err;

	if (open_control(run, &err) || main_loop_begin(&loop, &err) ||
	    daemon_start(run->daemon, &err))
		return console_error(&err);
	warn_if_unreadable(run);
	if (main_loop_started(&loop, &err) || systemd_begin(&run->systemd, loop.session, &err))
		return console_error(&err);
	return main_loop_run(&loop, run->control ? control_fd(run->control) : -1, true);
}

static int check_sources(const struct options *options, struct error *err)
{
	bool waits = options->capture.session.sources.may_be_late;

	if (options->clock && !options->files.count && (waits || !options->interfaces.count))
		return fail(err, 0, "name it with -i, and leave out --wait",
			    "-j needs an interface whose clocks can be looked at now");
	if (!options->files.count || (!waits && !options->interfaces.count))
		return 0;
	return fail(err, 0, "give either interfaces or files", "%s does not apply beside -r",
		    waits ? "--wait" : "-i");
}

static int prepare_and_run(struct cli_run *run)
{
	struct options *options = &run->options;
	struct interface_config interfaces[SOURCES_MAX];
	struct error err;
	int status;

	if (check_sources(options, &err) ||
	    (options->interfaces.count && interfaces_resolve(&options->interfaces, &err)) ||
	    configure_session(options, interfaces, &err))
		return console_error(&err);
	run->daemon = options_prepare(options);
	status = run->daemon ? start_and_run(run) : EXIT_FAILURE;
	systemd_end(&run->systemd);
	control_close(run->control);
	daemon_free(run->daemon);
	console_tell_suppressed(TIME_NEVER);
	return status;
}

int command_run(int argc, char **argv)
{
	struct cli_run run = { 0 };
	struct error err;
	int status;

	console_suit_journal();
	if (options_parse(&run.options, COMMAND_RUN, argc, argv, &err)) {
		status = console_error(&err);
	} else if (run.options.action == ACTION_VERSION) {
		status = command_version();
	} else if (run.options.action == ACTION_HELP || !run.options.rules_path) {
		fputs(usage, run.options.action ? stdout : stderr);
		status = run.options.action ? EXIT_SUCCESS : EXIT_FAILURE;
	} else {
		status = prepare_and_run(&run);
	}
	options_free(&run.options);
	return status;
}
