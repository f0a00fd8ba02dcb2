#include "cli/main_loop.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/escape.h"
#include "base/units.h"
#include "capture/file/directory.h"
#include "capture/file/files.h"
#include "cli/args/interfaces.h"
#include "cli/term/console.h"
#include "cli/term/report.h"
#include "engine/flows/locate.h"
#include "engine/process/report_file.h"

/* `timeout` signals a command and then its group, which is one request to stop and not two. */
#define SAME_REQUEST_NS (500 * NS_PER_MS)

static int configure_sources(struct main_loop *loop, struct sources_config *sources,
			     struct error *err)
{
	const struct options *options = loop->options;

	if (options->files.count) {
		sources->files = (const char *const *)options->files.items;
		sources->file_count = options->files.count;
		return 0;
	}
	if (options->interfaces.count > SOURCES_MAX)
		return fail(err, 0, NULL, "more than %d interfaces", SOURCES_MAX);
	sources->interfaces = loop->interfaces;
	sources->interface_count = options->interfaces.count;
	for (unsigned i = 0; i < sources->interface_count; i++) {
		struct interface_config *interface = &loop->interfaces[i];

		*interface = options->capture.interface;
		interface->name = options->interfaces.items[i];
		interface->netns = options_netns(options, i);
		if (!sources->may_be_late && interface_configure(interface, options, err))
			return -1;
	}
	return 0;
}

/* A file with no index is slower to search, and nothing of it is missed. */
static void say_unless_of_speed(void *context, const char *line)
{
	if (strncmp(line, "scanning ", strlen("scanning ")) != 0)
		console_notifier.say(context, line);
}

/* What a live capture misses is in its summary, but what a search misses is in notices. */
static const struct notifier *choose_notifier(const struct options *options)
{
	static const struct notifier of_quiet_search = { say_unless_of_speed, NULL };

	if (!options->is_quiet)
		return &console_notifier;
	return options->files.count ? &of_quiet_search : NULL;
}

/* Prints the warnings about the rules, and any failure. */
static struct daemon *prepare_daemon(struct main_loop *loop)
{
	const struct options *options = loop->options;
	struct daemon_config config = options->capture;
	struct sources_config *sources = &config.session.sources;
	struct diagnostics diagnostics = { 0 };
	struct catalog catalog = { 0 };
	struct daemon *daemon = NULL;
	struct error err;

	if (config.flows.count && !sources->choice.remote)
		sources->choice = flows_locate(&catalog, (const char *const *)options->files.items,
					       options->files.count, sources->window, config.decap,
					       &config.flows);
	config.session.notifier = choose_notifier(options);
	config.default_directory = getenv("RCAP_DIRECTORY");
	config.files.prints = !config.rules_path &&
			      (!config.output.path || options->count_only || options->announce);
	if (!configure_sources(loop, sources, &err))
		daemon = daemon_prepare(&config, &diagnostics, &err);
	catalog_destroy(&catalog);
	console_diagnostics(&diagnostics);
	if (!daemon && !diagnostics.errors)
		console_error(&err);
	diagnostics_free(&diagnostics);
	return daemon;
}

/* Many inputs, or many outputs, need more than the usual 1,024. */
static void raise_open_file_limit(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit)) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

/* Signals are read from a descriptor, between turns of the loop, so no handler is needed. */
static int catch_signals(struct main_loop *loop, struct error *err)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGUSR1);
	sigaddset(&signals, SIGUSR2);
	/* Under nohup it stays ignored, unless it means "reload". */
	if (loop->reload || (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN))
		sigaddset(&signals, SIGHUP);
	/* These two come back as errors from the write that caused them. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD,
	       SIG_DFL); /* if it came ignored, waitpid() could not tell how a hook ended */
	sigprocmask(SIG_BLOCK, &signals, NULL);
	loop->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	return loop->signal_fd < 0 ? fail(err, errno, NULL, "cannot catch signals") : 0;
}

/* `--html -` is printed by the command, as its other forms are. */
static int open_reports(struct main_loop *loop, struct error *err)
{
	const struct command_files *files = &loop->options->capture.files;

	if (!is_dash(files->html) &&
	    report_file_open(files->html, loop->session, &loop->html_fd, err))
		return -1;
	return report_file_open(files->stats, loop->session, &loop->stats_fd, err);
}

/* Says it once for each interface, and again whenever one has come back. */
static void say_listening(struct main_loop *loop)
{
	const struct output_config *output = &loop->options->capture.output;
	bool output_cuts = output->cutoff_bytes && output->cuts;
	const struct session *session = loop->session;
	char text[LINK_TYPE_TEXT_MAX];

	for (unsigned i = 0; i < session->config.sources.interface_count; i++) {
		const struct link *link = session_link(session, i);
		unsigned attachment = sources_attachment(&session->sources, i);

		if (attachment && attachment != loop->announced[i] && !loop->options->is_quiet)
			console_say("listening on %s, link-type %s, snapshot length %u bytes",
				    link->name, link_type_text(link->linktype, text),
				    output_cuts ? output->format.snaplen : link->snaplen);
		loop->announced[i] = attachment;
	}
}

static void say_reading(const struct session *session)
{
	const struct sources_config *sources = &session->config.sources;
	char text[LINK_TYPE_TEXT_MAX];

	for (unsigned i = 0; i < sources->file_count; i++) {
		const struct link *link = session_link(session, i);

		if (!file_source_reads(session->sources.files, i))
			continue;
		fprintf(stderr, "reading from %s %s, link-type %s, snapshot length %u\n",
			is_directory(sources->files[i]) ? "directory" : "file",
			ESCAPED(sources->files[i]), link_type_text(link->linktype, text),
			link->snaplen);
	}
}

/*
 * The reports are opened on both sides of the drop of privileges: see report_file_open(). Signals
 * are blocked before any thread starts, so that every thread inherits the mask.
 */
static int start(struct main_loop *loop, struct error *err)
{
	const char *rules_path = loop->options->capture.rules_path;

	if ((loop->before_start && loop->before_start(loop, err)) || open_reports(loop, err) ||
	    catch_signals(loop, err) || daemon_start(loop->daemon, err))
		return -1;
	if (loop->reload && access(rules_path, R_OK))
		console_warn("user %s cannot read %s, so a reload will fail",
			     loop->session->identity.name, rules_path);
	if (open_reports(loop, err))
		return -1;
	say_listening(loop);
	if (!loop->options->is_quiet)
		say_reading(loop->session);
	return loop->after_start ? loop->after_start(loop, err) : 0;
}

/* A job in the background draws nothing, unless -v asks for tcpdump's count. */
static enum meter_kind choose_meter(const struct main_loop *loop)
{
	const struct options *options = loop->options;
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	if (!loop->shares_terminal && isatty(STDERR_FILENO) &&
	    (foreground < 0 || foreground == getpgrp()))
		return options->files.count ? METER_PROGRESS : METER_LIVE;
	return options->verbose && options->capture.output.path && !options->files.count
		       ? METER_COUNT
		       : METER_NONE;
}

static void handle_signals(struct main_loop *loop)
{
	struct signalfd_siginfo info;
	struct stats stats;

	while (read(loop->signal_fd, &info, sizeof(info)) > 0) {
		if (info.ssi_signo == SIGUSR1) {
			daemon_stats(loop->daemon, &stats);
			report_summary(&stats, true);
		} else if (info.ssi_signo == SIGHUP && loop->reload) {
			loop->reload(loop);
		} else if (info.ssi_signo == SIGUSR2) {
			continue; /* tcpdump's "flush"; rcap does so every half second */
		} else if (!loop->interrupted_ns ||
			   clock_steady_ns() - loop->interrupted_ns > SAME_REQUEST_NS) {
			loop->interrupted_ns = clock_steady_ns();
			session_interrupt(loop->session);
		}
	}
}

/* Only a search says that it found nothing. A plain -r stays as silent as tcpdump's. */
static bool is_search(const struct options *options)
{
	return options->files.count && !options->count_only && !options->capture.rules_path &&
	       (options->from || options->to || options->capture.flows.count ||
		is_directory(options->files.items[0]));
}

static int write_stats(const struct main_loop *loop, const struct stats *stats, struct error *err)
{
	const char *path = loop->options->capture.files.stats;
	char *json = stats_json(stats);
	FILE *stream;

	if (!json)
		return fail(err, ENOMEM, NULL, "cannot write %s", path);
	if ((stream = report_file_begin(loop->stats_fd, path, err)))
		fprintf(stream, "%s\n", json);
	free(json);
	return stream ? report_file_end(stream, path, err) : -1;
}

/* A program that has closed its pipe does not miss what could no longer be written to it. */
static uint64_t unwanted_packets(const struct options *options, const struct stats *stats)
{
	return options->is_quiet ? stats_output_total(stats).lost_disk : 0;
}

/* Prints the summary, writes --stats and returns the exit status. */
static int conclude(struct main_loop *loop)
{
	const struct options *options = loop->options;
	int status = loop->session->failed ? console_error(&loop->session->failure) : EXIT_SUCCESS;
	struct stats stats;
	struct error err;
	bool has_loss;

	daemon_stats(loop->daemon, &stats);
	if (options->count_only) {
		uint64_t kept = stats.matched - (stats.output_count ? stats.outputs->cut_off : 0);

		printf("%" PRIu64 " packet%s\n", kept, plural(kept));
		console_flush_output();
	}
	has_loss = stats_lost(&stats) > unwanted_packets(options, &stats) ||
		   stats_suggest_loss(&stats);
	if (!options->files.count && (has_loss || !options->is_quiet))
		report_summary(&stats, false);
	else
		report_stages(&stats, true);
	if (!status && !stats.matched && is_search(options) && !loop->is_part_of_search)
		console_say("no packet matched the %sfilter and the time window; rcap index --list "
			    "shows which times are recorded",
			    options->capture.flows.count ? "flow ID, the " : "");
	if (loop->stats_fd >= 0 && write_stats(loop, &stats, &err))
		status = console_error(&err);
	if (!status && options->fail_on_loss && has_loss)
		status = EXIT_LOSS;
	return status;
}

int main_loop_run(struct main_loop *loop)
{
	struct stats stats;
	struct error err;

	loop->wake_fd = loop->html_fd = loop->stats_fd = -1;
	tzset();
	raise_open_file_limit();
	if (!(loop->daemon = prepare_daemon(loop)))
		return EXIT_FAILURE;
	loop->session = daemon_session(loop->daemon);
	if (start(loop, &err))
		return console_error(&err);
	meter_start(&loop->meter, choose_meter(loop));
	while (daemon_service(loop->daemon)) {
		const int fds[] = { loop->signal_fd, loop->wake_fd };

		say_listening(loop);
		if (meter_is_due(&loop->meter)) {
			session_stats(loop->session, &stats);
			meter_draw(&loop->meter, &stats);
		}
		session_wait(loop->session, fds, ARRAY_SIZE(fds));
		handle_signals(loop);
		if (loop->service)
			loop->service(loop);
	}
	meter_erase(&loop->meter);
	return conclude(loop);
}

void main_loop_destroy(struct main_loop *loop)
{
	daemon_free(loop->daemon);
	if (loop->html_fd >= 0)
		close(loop->html_fd);
}
