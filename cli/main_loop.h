/*
 * Runs a capture from its options to its exit status, for every command that captures: it
 * starts the daemon, handles signals, draws the live line and prints the summary. This is the
 * control thread.
 */
#ifndef RCAP_CLI_MAIN_LOOP_H
#define RCAP_CLI_MAIN_LOOP_H

#include "cli/args/options.h"
#include "cli/term/meter.h"

/* A command that needs state in its callbacks embeds this in a struct of its own. */
struct main_loop {
	/* The command sets these, and zeroes the rest. Any callback may be NULL. */
	const struct options *options;
	bool shares_terminal;	/* with a listing or the like, so no live line is drawn */
	bool is_part_of_search; /* so it is not for the loop to say that nothing was found */
	/* Before privileges are dropped. It may set wake_fd. */
	int (*before_start)(struct main_loop *loop, struct error *err);
	/* Once packets are being captured, and that has been announced. */
	int (*after_start)(struct main_loop *loop, struct error *err);
	void (*service)(struct main_loop *loop); /* at each turn */
	void (*reload)(struct main_loop *loop);	 /* on SIGHUP, which otherwise stops the capture */

	struct daemon *daemon; /* NULL, like the session, if it could not be prepared */
	struct session *session;
	int wake_fd; /* a turn begins when it is readable; or -1 */
	int html_fd; /* the file of --html, for the command to take; or -1 */
	int signal_fd, stats_fd;
	uint64_t interrupted_ns;
	struct interface_config interfaces[SOURCES_MAX];
	unsigned announced[SOURCES_MAX]; /* each interface's attachment, when last looked at */
	struct meter meter;
};

/* Prints any failure, and returns the exit status. The session stays, for a last report. */
int main_loop_run(struct main_loop *loop);
/* After main_loop_run(), whatever it returned. */
void main_loop_destroy(struct main_loop *loop);

#endif
