#include "cli/watch.h"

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

static int catch_signals(struct watch *watch, struct error *err)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGUSR1);
	sigaddset(&signals, SIGUSR2);
	/* Under nohup it stays ignored, unless it means "reload". */
	if (watch->hangup || (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN))
		sigaddset(&signals, SIGHUP);
	/* These two come back as errors from the write that caused them. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	watch->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	return watch->signal_fd < 0 ? fail(err, errno, NULL, "cannot catch signals") : 0;
}

int watch_begin(struct watch *watch, struct error *err)
{
	watch->session = appliance_session(watch->appliance);
	watch->stats_fd = -1;
	if (report_file_open(watch->options->stats_path, watch->session, &watch->stats_fd, err))
		return -1;
	return catch_signals(watch, err);
}

/* Again whenever an interface has come late, or come back. */
static void say_listening(struct watch *watch)
{
	const struct session *session = watch->session;
	char text[LINK_TYPE_TEXT_MAX];

	for (unsigned i = 0; i < session->config.sources.interface_count; i++) {
		const struct link *link = session_link(session, i);
		unsigned attachment = sources_attachment(&session->sources, i);

		if (attachment && attachment != watch->announced[i])
			console_say("listening on %s, link-type %s, snapshot length %u bytes",
				    link->name, link_type_text(link->linktype, text),
				    link->snaplen);
		watch->announced[i] = attachment;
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

int watch_started(struct watch *watch, struct error *err)
{
	if (report_file_open(watch->options->stats_path, watch->session, &watch->stats_fd, err))
		return -1;
	say_listening(watch);
	say_reading(watch->session);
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

static void handle_signals(struct watch *watch)
{
	struct signalfd_siginfo info;
	struct accounts accounts;

	while (read(watch->signal_fd, &info, sizeof(info)) > 0) {
		if (info.ssi_signo == SIGUSR1) {
			appliance_accounts(watch->appliance, &accounts);
			report_summary(&accounts, true);
		} else if (info.ssi_signo == SIGHUP && watch->hangup) {
			watch->hangup(watch->context);
		} else if (info.ssi_signo == SIGUSR2) {
			continue; /* tcpdump's "flush": one is at most half a second away */
		} else if (!watch->interrupted_ns ||
			   clock_steady_ns() - watch->interrupted_ns > SAME_REQUEST_NS) {
			watch->interrupted_ns = clock_steady_ns();
			session_interrupt(watch->session);
		}
	}
}

/* A plain -r stays as silent as tcpdump's. */
static bool is_search(const struct options *options)
{
	return options->files.count && !options->count_only && !options->rules_path &&
	       (options->from || options->to || is_directory(options->files.items[0]));
}

static int conclude(struct watch *watch)
{
	const struct options *options = watch->options;
	int status =
		watch->session->failed ? console_error(&watch->session->failure) : EXIT_SUCCESS;
	struct accounts accounts;
	struct error err;

	appliance_accounts(watch->appliance, &accounts);
	if (options->count_only) {
		printf("%" PRIu64 " packet%s\n", accounts.matched, plural(accounts.matched));
		console_flush_output();
	}
	if (!options->files.count)
		report_summary(&accounts, false);
	if (!status && !accounts.matched && is_search(options))
		console_say("no packet matched; rcap index --list shows the times that are held");
	if (watch->stats_fd >= 0 &&
	    (report_file_empty(watch->stats_fd, options->stats_path, &err) ||
	     report_json(&accounts, watch->stats_fd, options->stats_path, &err)))
		status = console_error(&err);
	if (!status && options->fail_on_loss && accounts_show_loss(&accounts))
		status = EXIT_LOSS;
	return status;
}

int watch_until_end(struct watch *watch, int fd, bool has_terminal)
{
	const int fds[] = { watch->signal_fd, fd };
	struct accounts accounts;

	meter_start(&watch->meter, choose_meter(watch->options, has_terminal));
	while (appliance_service(watch->appliance)) {
		say_listening(watch);
		if (meter_is_due(&watch->meter)) {
			session_accounts(watch->session, &accounts);
			meter_draw(&watch->meter, &accounts);
		}
		session_wait(watch->session, fds, ARRAY_SIZE(fds));
		handle_signals(watch);
		if (watch->service)
			watch->service(watch->context);
	}
	meter_erase(&watch->meter);
	return conclude(watch);
}
