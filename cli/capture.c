/* The main command: a capture, as tcpdump would run it. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/checks.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/interfaces.h"
#include "cli/printer.h"
#include "cli/report.h"
#include "engine/early_file.h"

/* `timeout` signals a command and then its group, which is one request to stop and not two. */
#define SAME_REQUEST_NS (500 * NS_PER_MS)

struct run {
	const struct options *options;
	struct capture *capture;
	int signal_fd, stats_fd;
	uint64_t interrupted_ns;
	struct meter meter;
};

static bool strip_suffix(const char *path, size_t *length, const char *suffix)
{
	size_t bytes = strlen(suffix);

	if (*length < bytes || strncasecmp(path + *length - bytes, suffix, bytes) != 0)
		return false;
	*length -= bytes;
	return true;
}

static void announce_file(void *context, const struct closed_file *file)
{
	(void)context;
	printf("packets=%" PRIu64 " dropped=%" PRIu64 " bytes=%" PRIu64 " file=%s\n", file->packets,
	       file->lost, file->bytes, file->path);
	fflush(stdout);
}

static void configure_output(struct options *options)
{
	struct capture_config *config = &options->capture;
	struct output_config *output = &config->output;

	if (!output->path) {
		config->pcapng = true; /* its records keep the interface and the direction */
		output->rotation = (struct rotation){ 0 };
		output->hook = NULL;
		output->open_sink = options->count_only ? NULL : printer_open;
		if (output->open_sink && (options->line_buffered || isatty(STDOUT_FILENO)))
			config->pace = MAX(config->pace, PACE_PROMPT);
		return;
	}
	if (!options->gave_format) {
		size_t length = strlen(output->path);

		output->format.compress = strip_suffix(output->path, &length, ".zst");
		config->pcapng = strip_suffix(output->path, &length, ".pcapng");
		if (!output->format.compress && strip_suffix(output->path, &length, ".gz"))
			console_say("warning: %s will not be compressed: end the name in .zst, or "
				    "use -z gzip",
				    output->path);
	}
	if (output_is_stream(output->path))
		output->hook = NULL;
	if (options->announce)
		output->closed = announce_file;
}

static int configure_sources(struct options *options, struct interface_config *interfaces,
			     struct error *err)
{
	struct sources_config *sources = &options->capture.sources;
	struct rlimit limit;

	if (options->files.count) {
		sources->files = (const char *const *)options->files.items;
		sources->file_count = options->files.count;
		if (!getrlimit(RLIMIT_NOFILE, &limit)) { /* for files that overlap in time */
			limit.rlim_cur = limit.rlim_max;
			setrlimit(RLIMIT_NOFILE, &limit);
		}
		return 0;
	}
	if (options->interfaces.count > SOURCES_MAX)
		return fail(err, 0, NULL, "more than %d interfaces", SOURCES_MAX);
	sources->interfaces = interfaces;
	sources->interface_count = options->interfaces.count;
	for (unsigned i = 0; i < sources->interface_count; i++) {
		interfaces[i] = options->interface;
		interfaces[i].name = options->interfaces.items[i];
		if (interface_configure(&interfaces[i], options, err))
			return -1;
	}
	return 0;
}

static int catch_signals(struct run *run, struct error *err)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGUSR1);
	sigaddset(&signals, SIGUSR2);
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN) /* nohup */
		sigaddset(&signals, SIGHUP);
	/* These two come back as errors from the write that caused them. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	run->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	return run->signal_fd < 0 ? fail(err, errno, NULL, "cannot catch signals") : 0;
}

static int start(struct run *run, struct error *err)
{
	const struct identity *identity = capture_identity(run->capture);
	const char *stats_path = run->options->stats_path;

	if (stats_path && !strcmp(stats_path, "-"))
		run->stats_fd = STDOUT_FILENO;
	else if (stats_path && identity &&
		 early_file_open(stats_path, identity, run->options->capture.user, &run->stats_fd,
				 err))
		return -1;
	if (catch_signals(run, err) || capture_start(run->capture, err))
		return -1;
	if (stats_path && run->stats_fd < 0 && (run->stats_fd = open_for_writing(stats_path)) < 0)
		return fail(err, errno, NULL, "%s", stats_path);
	return 0;
}

static void say_ready(const struct run *run)
{
	const struct sources_config *sources = &run->options->capture.sources;
	char text[LINK_TYPE_TEXT_MAX];

	for (unsigned i = 0; i < sources->interface_count; i++) {
		const struct link *link = capture_link(run->capture, i);

		console_say("listening on %s, link-type %s, snapshot length %u bytes", link->name,
			    link_type_text(link->linktype, text), link->snaplen);
	}
	for (unsigned i = 0; i < sources->file_count; i++) {
		const struct link *link = capture_link(run->capture, i);

		fprintf(stderr, "reading from file %s, link-type %s, snapshot length %u\n",
			sources->files[i], link_type_text(link->linktype, text), link->snaplen);
	}
}

static enum meter_kind choose_meter(const struct options *options)
{
	bool lists_packets = !options->capture.output.path && !options->count_only;
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	if (lists_packets || (options->announce && isatty(STDOUT_FILENO)))
		return METER_NONE;
	/* With -w -, the program at the other end of the pipe has the terminal. */
	if (isatty(STDERR_FILENO) && (foreground < 0 || foreground == getpgrp()) &&
	    (options->count_only || strcmp(options->capture.output.path, "-") != 0))
		return options->files.count ? METER_PROGRESS : METER_LIVE;
	return options->verbose && !options->files.count ? METER_COUNT : METER_NONE;
}

static void handle_signals(struct run *run)
{
	struct signalfd_siginfo info;
	struct accounts accounts;

	while (read(run->signal_fd, &info, sizeof(info)) > 0) {
		if (info.ssi_signo == SIGUSR1) {
			capture_accounts(run->capture, &accounts);
			report_summary(&accounts, true);
		} else if (info.ssi_signo == SIGUSR2) {
			continue; /* tcpdump's "flush": one is at most half a second away */
		} else if (!run->interrupted_ns ||
			   clock_steady_ns() - run->interrupted_ns > SAME_REQUEST_NS) {
			run->interrupted_ns = clock_steady_ns();
			capture_interrupt(run->capture);
		}
	}
}

static void watch(struct run *run)
{
	struct accounts accounts;

	meter_start(&run->meter, choose_meter(run->options));
	while (capture_service(run->capture)) {
		if (meter_is_due(&run->meter)) {
			capture_accounts(run->capture, &accounts);
			meter_draw(&run->meter, &accounts);
		}
		capture_wait(run->capture, run->signal_fd);
		handle_signals(run);
	}
	meter_erase(&run->meter);
}

static int conclude(struct run *run)
{
	const struct options *options = run->options;
	const struct error *failure = capture_failure(run->capture);
	int status = failure ? console_error(failure) : EXIT_SUCCESS;
	struct accounts accounts;
	struct error err;

	capture_accounts(run->capture, &accounts);
	if (options->count_only) {
		printf("%" PRIu64 " packet%s\n", accounts.matched, plural(accounts.matched));
		fflush(stdout);
	}
	if (!options->files.count)
		report_summary(&accounts, false);
	if (run->stats_fd >= 0 && report_json(&accounts, run->stats_fd, options->stats_path, &err))
		status = console_error(&err);
	if (!status && options->fail_on_loss && accounts_lost(&accounts))
		status = EXIT_LOSS;
	return status;
}

int command_capture(struct options *options)
{
	struct run run = { .options = options, .signal_fd = -1, .stats_fd = -1 };
	struct interface_config interfaces[SOURCES_MAX];
	struct error err;
	int status;

	if (check_options(options, &err) || configure_sources(options, interfaces, &err))
		return console_error(&err);
	configure_output(options);
	options->capture.notifier = &console_notifier;
	tzset();
	run.capture = capture_prepare(&options->capture, &err);
	if (!run.capture || start(&run, &err)) {
		status = console_error(&err);
	} else {
		say_ready(&run);
		watch(&run);
		status = conclude(&run);
	}
	capture_free(run.capture);
	return status;
}
