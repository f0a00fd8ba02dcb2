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
#include "engine/process/report_file.h"

/* `timeout` signals a command and then its group, which is one request to stop and not two. */
#define SAME_REQUEST_NS (500 * NS_PER_MS)

int configure_session(struct options *options, struct interface_config interfaces[SOURCES_MAX],
		      struct error *err)
{
	struct sources_config *sources = &options->capture.session.sources;
	struct rlimit limit;

	options->capture.session.notifier = &console_notifier;
	tzset();
	if (!getrlimit(RLIMIT_NOFILE, &limit)) { /* for many inputs, or many outputs */
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
	if (options->files.count) {
		sources->files = (const char *const *)options->files.items;
		sources->file_count = options->files.count;
		return 0;
	}
	if (options->interfaces.count > SOURCES_MAX)
		return fail(err, 0, NULL, "more than %d interfaces", SOURCES_MAX);
	sources->interfaces = interfaces;
	sources->interface_count = options->interfaces.count;
	for (unsigned i = 0; i < sources->interface_count; i++) {
		interfaces[i] = options->interface;
		interfaces[i].name = options->interfaces.items[i];
		if (!sources->may_be_late && interface_configure(&interfaces[i], options, err))
			return -1;
	}
	return 0;
}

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
	if (loop->hangup || (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN))
		sigaddset(&signals, SIGHUP);
	/* These two come back as errors from the write that caused them. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	loop->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	return loop->signal_fd < 0 ? fail(err, errno, NULL, "cannot catch signals") : 0;
}

int main_loop_begin(struct main_loop *loop, struct error *err)
{
	loop->session = daemon_session(loop->daemon);
	loop->stats_fd = -1;
	if (report_file_open(loop->options->stats_path, loop->session, &loop->stats_fd, err))
		return -1;
	return catch_signals(loop, err);
}

/* Again whenever an interface has come late, or come back. */
static void say_listening(struct main_loop *loop)
{
	const struct session *session = loop->session;
	char text[LINK_TYPE_TEXT_MAX];

	for (unsigned i = 0; i < session->config.sources.interface_count; i++) {
		const struct link *link = session_link(session, i);
		unsigned attachment = sources_attachment(&session->sources, i);

		if (attachment && attachment != loop->announced[i])
			console_say("listening on %s, link-type %s, snapshot length %u bytes",
				    link->name, link_type_text(link->linktype, text),
				    link->snaplen);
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

int main_loop_started(struct main_loop *loop, struct error *err)
{
	if (report_file_open(loop->options->stats_path, loop->session, &loop->stats_fd, err))
		return -1;
	say_listening(loop);
	say_reading(loop->session);
	return 0;
}

static enum meter_kind choose_meter(const struct options *options, bool has_terminal)
{
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	if (has_terminal && isatty(STDERR_FILENO) && (foreground < 0 || foreground == getpgrp()))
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
		} else if (info.ssi_signo == SIGHUP && loop->hangup) {
			loop->hangup(loop->context);
		} else if (info.ssi_signo == SIGUSR2) {
			continue; /* tcpdump's "flush": one is at most half a second away */
		} else if (!loop->interrupted_ns ||
			   clock_steady_ns() - loop->interrupted_ns > SAME_REQUEST_NS) {
			loop->interrupted_ns = clock_steady_ns();
			session_interrupt(loop->session);
		}
	}
}

/* A plain -r stays as silent as tcpdump's. */
static bool is_search(const struct options *options)
{
	return options->files.count && !options->count_only && !options->rules_path &&
	       (options->from || options->to || is_directory(options->files.items[0]));
}

static int conclude(struct main_loop *loop)
{
	const struct options *options = loop->options;
	int status = loop->session->failed ? console_error(&loop->session->failure) : EXIT_SUCCESS;
	struct stats stats;
	struct error err;

	daemon_stats(loop->daemon, &stats);
	if (options->count_only) {
		printf("%" PRIu64 " packet%s\n", stats.matched, plural(stats.matched));
		console_flush_output();
	}
	if (!options->files.count)
		report_summary(&stats, false);
	if (!status && !stats.matched && is_search(options))
		console_say("no packet matched; rcap index --list shows the times that are held");
	if (loop->stats_fd >= 0 && (report_file_empty(loop->stats_fd, options->stats_path, &err) ||
				    report_json(&stats, loop->stats_fd, options->stats_path, &err)))
		status = console_error(&err);
	if (!status && options->fail_on_loss && stats_show_loss(&stats))
		status = EXIT_LOSS;
	return status;
}

int main_loop_run(struct main_loop *loop, int fd, bool has_terminal)
{
	const int fds[] = { loop->signal_fd, fd };
	struct stats stats;

	meter_start(&loop->meter, choose_meter(loop->options, has_terminal));
	while (daemon_service(loop->daemon)) {
		say_listening(loop);
		if (meter_is_due(&loop->meter)) {
			session_stats(loop->session, &stats);
			meter_draw(&loop->meter, &stats);
		}
		session_wait(loop->session, fds, ARRAY_SIZE(fds));
		handle_signals(loop);
		if (loop->service)
			loop->service(loop->context);
	}
	meter_erase(&loop->meter);
	return conclude(loop);
}
