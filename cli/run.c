/*
 * `rcap run`: a capture by a rules file. To the main loop it adds the control socket, reloading,
 * and the reports to systemd.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "cli/args/control_path.h"
#include "cli/args/interfaces.h"
#include "cli/commands.h"
#include "cli/main_loop.h"
#include "cli/systemd.h"
#include "cli/term/console.h"
#include "engine/process/control.h"

#define ROTATE_WAIT_NS (5 * NS_PER_S)

struct service {
	struct main_loop loop;
	struct control *control; /* NULL if there is no socket */
	struct systemd systemd;
};

static const char usage[] =
	"Usage: rcap run RULES [-i IF]... [--directory DIR] [--control PATH] [--wait]\n"
	"       rcap run RULES -r FILE... [--directory DIR]\n"
	"Records by a steering-rules file, or splits a capture by it. SIGHUP reloads it.\n"
	"The rules are in: man rcap.rules. Every flag is in: man rcap\n";

static struct service *service_of(struct main_loop *loop)
{
	return CONTAINER_OF(loop, struct service, loop);
}

/* Logs how a reload went, and returns the same lines for the client. The caller frees them. */
static char *tell_verdict(const struct main_loop *loop, enum reload_result result,
			  const struct error *cause)
{
	static const char *const verdicts[] = {
		[RELOAD_REFUSED] = "not reloaded, and the rules in force stay",
		[RELOAD_PARTIAL] =
			"reloaded only in part: the new rules are in force, but the host "
			"may still get what their new take and drop rules match",
		[RELOAD_FATAL] = "the capture failed under the new rules, and is ending",
	};
	size_t count = daemon_rules(loop->daemon)->rule_count;
	struct error verdict;

	if (result == RELOAD_DONE)
		error_set(&verdict, 0, NULL, "reloaded %s: %zu rule%s",
			  loop->options->capture.rules_path, count, plural(count));
	else
		error_set(&verdict, cause->code, cause->remedy, "%s: %s", verdicts[result],
			  cause->what);
	if (result == RELOAD_DONE)
		console_say("%s", verdict.what);
	else
		console_error(&verdict);
	return console_error_text(&verdict);
}

static struct reply reload(struct service *service)
{
	const struct main_loop *loop = &service->loop;
	struct diagnostics diagnostics = { 0 };
	struct error err = { 0 };
	enum reload_result result = daemon_reload(loop->daemon, &diagnostics, &err);
	struct reply reply = { .ok = result == RELOAD_DONE };
	char *verdict;

	if (diagnostics.errors)
		error_set(&err, 0, NULL, "%u error%s in %s", diagnostics.errors,
			  plural(diagnostics.errors), loop->options->capture.rules_path);
	console_diagnostics(&diagnostics);
	verdict = tell_verdict(loop, result, &err);
	if (asprintf(&reply.text, "%s%s", diagnostics.text ?: "", verdict ?: "") < 0)
		reply.text = NULL;
	systemd_note_reload(&service->systemd, reply.ok);
	free(verdict);
	diagnostics_free(&diagnostics);
	return reply;
}

/* Answers only when the files are closed, so that the client can use them at once. */
static struct reply rotate(struct daemon *daemon)
{
	struct session *session = daemon_session(daemon);
	uint64_t deadline_ns = clock_steady_ns() + ROTATE_WAIT_NS;

	if (session->phase != PHASE_RUNNING)
		return (struct reply){ false, strdup("rcap: it is stopping\n") };
	output_set_rotate(&session->outputs);
	while (output_set_is_rotating(&session->outputs) && daemon_service(daemon)) {
		if (clock_steady_ns() > deadline_ns)
			return (struct reply){ false,
					       strdup("rcap: some outputs have yet to rotate: "
						      "the disk is slow or failing\n") };
		clock_sleep(5 * NS_PER_MS);
	}
	return (struct reply){ .ok = true };
}

static struct reply trigger(struct daemon *daemon, const char *name)
{
	struct error err;

	if (daemon_trigger(daemon, name, &err))
		return (struct reply){ false, console_error_text(&err) };
	console_say("output %s was fired by rcap trigger", name);
	return (struct reply){ .ok = true };
}

static struct reply answer(void *context, const char *request)
{
	struct service *service = context;
	struct daemon *daemon = service->loop.daemon;
	struct stats stats;
	char *text;

	if (!strcmp(request, "reload"))
		return reload(service);
	if (!strcmp(request, "rotate"))
		return rotate(daemon);
	if (!strncmp(request, "trigger ", strlen("trigger ")))
		return trigger(daemon, request + strlen("trigger "));
	if (!strcmp(request, "metrics")) {
		text = daemon_metrics(daemon);
	} else if (!strcmp(request, "status")) {
		daemon_stats(daemon, &stats);
		text = stats_json(&stats);
	} else {
		return (struct reply){ false, strdup("rcap: unknown request\n") };
	}
	return (struct reply){ text, text };
}

static void serve(struct main_loop *loop)
{
	struct service *service = service_of(loop);

	if (service->control)
		control_service(service->control, answer, service);
	systemd_service(&service->systemd);
	console_tell_suppressed(clock_steady_ns());
}

static void reload_on_signal(struct main_loop *loop)
{
	free(reload(service_of(loop)).text);
}

/* Recording matters more than the socket, so only one that --control names is worth failing for. */
static int open_control(struct main_loop *loop, struct error *err)
{
	const char *named = loop->options->capture.files.control, *path = named;
	struct service *service = service_of(loop);
	char buffer[PATH_MAX], text[ERROR_TEXT_MAX];

	if (!path && session_is_replay(loop->session))
		return 0;
	if (!path && !(path = control_path_to_serve(buffer))) {
		console_warn("no control socket: name one with --control");
		return 0;
	}
	service->control = control_open(path, session_identity(loop->session), err);
	if (service->control)
		loop->wake_fd = control_fd(service->control);
	else if (named)
		return -1;
	else
		console_warn("%s; name another with --control", error_text(err, text));
	return 0;
}

static int tell_systemd(struct main_loop *loop, struct error *err)
{
	return systemd_begin(&service_of(loop)->systemd, loop->session, err);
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

static int run_service(struct options *options)
{
	struct service service = {
		.loop.options = options,
		.loop.before_start = open_control,
		.loop.after_start = tell_systemd,
		.loop.service = serve,
		.loop.reload = options->files.count ? NULL : reload_on_signal,
	};
	struct error err;
	int status;

	if (!options->capture.rules_path) {
		fputs(usage, stderr);
		return EXIT_FAILURE;
	}
	if (check_sources(options, &err) ||
	    (options->interfaces.count && interfaces_resolve_options(options, &err)))
		return console_error(&err);
	status = main_loop_run(&service.loop);
	systemd_end(&service.systemd);
	control_close(service.control);
	main_loop_destroy(&service.loop);
	console_tell_suppressed(TIME_NEVER);
	return status;
}

static int run(struct command_line *line)
{
	console_suit_journal();
	return options_run(FOR_RUN, line->argc, line->argv, usage, run_service);
}

const struct command command_run = { .run = run };
