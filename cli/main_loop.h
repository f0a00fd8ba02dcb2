/* What the commands that run a session have in common: signals, the live line and the ending. */
#ifndef RCAP_CLI_MAIN_LOOP_H
#define RCAP_CLI_MAIN_LOOP_H

#include "cli/args/options.h"
#include "cli/term/meter.h"
#include "cli/term/report.h"

struct main_loop {
	/* Set before main_loop_begin(). */
	const struct options *options;
	struct daemon *daemon;
	void (*service)(void *context); /* more to do at each turn, or NULL */
	void (*hangup)(void *context);	/* in place of stopping on SIGHUP, or NULL */
	void *context;

	struct session *session;
	int signal_fd, stats_fd;
	uint64_t interrupted_ns;
	unsigned announced[SOURCES_MAX]; /* each interface's attachment, when last looked at */
	struct meter meter;
};

/* Fills in options->capture.session from the flags. `interfaces` must outlive the session. */
int configure_session(struct options *options, struct interface_config interfaces[SOURCES_MAX],
		      struct error *err);

/* Just before the session starts, and just after. */
int main_loop_begin(struct main_loop *loop, struct error *err);
int main_loop_started(struct main_loop *loop, struct error *err);

/*
 * Services the session until it ends, also when `fd`, which may be -1, is readable. Reports on it,
 * and returns the exit status. `has_terminal`: nothing else of this command writes to one.
 */
int main_loop_run(struct main_loop *loop, int fd, bool has_terminal);

#endif
