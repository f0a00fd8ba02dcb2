/*
 * Compares all that a command reads with all that it writes, before anything is written, so that a
 * typing error cannot destroy an input. Hard and symbolic links are seen through. For the control
 * thread.
 */
#ifndef RCAP_ENGINE_FILE_CHECK_H
#define RCAP_ENGINE_FILE_CHECK_H

#include "engine/session.h"

/* What flags name, besides -r and -w. Paths may be NULL, and "-" is standard input or output. */
struct command_files {
	const char *const *texts; /* of -F and -V */
	unsigned text_count;
	const char *stats, *html, *control;
	bool prints; /* a listing, a count, a report or --announce goes to standard output */
};

/* Starts as all zeroes. Locks that keep other rcaps off a ring, or a redirected stdout. */
struct file_locks {
	int *fds;
	size_t count, capacity;
};

/*
 * For a prepared session, at its start and at each reload. `outputs` are those of the rules, in
 * their order. What is read is protected from then on (base/guard/guard.h).
 */
int file_check(const struct command_files *files, const struct rules *rules,
	       struct output *const *outputs, const struct session *session,
	       struct file_locks *locks, struct error *err);
void file_locks_release(struct file_locks *locks);

/* The checks that need only a rules file, for `rcap check`. It takes and tests no lock. */
int file_check_rules(const struct rules *rules, struct error *err);

#endif
