/*
 * Hooks: the programs that -z and `on-close` run on each closed file. A launcher process starts
 * them, with no shell and no capability, at low priority and off the capture cores. It is forked
 * before any device is open or any thread runs, so the capture itself never has to fork.
 */
#ifndef RCAP_ENGINE_PROCESS_HOOKS_H
#define RCAP_ENGINE_PROCESS_HOOKS_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct hooks;

/* Only while the process has one thread. `cpus` may be NULL. */
struct hooks *hooks_start(const cpu_set_t *cpus, const struct notifier *notifier,
			  struct error *err);
/* Does not wait: what the launcher has taken still runs, and the rest is left to a later start. */
void hooks_free(struct hooks *hooks);

/* Queues `program path`. From any thread; never blocks. */
void hooks_submit(struct hooks *hooks, const char *program, const char *path);
/* The same for an output of a rules file, whose next start retries a program that is missing. */
void hooks_submit_patiently(struct hooks *hooks, const char *program, const char *path);
/* Counts and reports a file that went before its hook had ended. From any thread. */
void hooks_miss(struct hooks *hooks, const char *program, const char *path);
/* The runs that have been submitted and have not ended. From any thread. */
uint64_t hooks_pending(const struct hooks *hooks);

/* The rest is for the control thread. */

/* Readable when hooks_service() has something to do. */
int hooks_fd(const struct hooks *hooks);
/* Reports the runs that failed. Returns whether all that were submitted have ended. */
bool hooks_service(struct hooks *hooks);
uint64_t hooks_failures(const struct hooks *hooks);
uint64_t hooks_missed(const struct hooks *hooks);

#endif
