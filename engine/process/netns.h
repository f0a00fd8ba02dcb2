/*
 * Another network namespace, and a way to work in it. Entering one takes CAP_SYS_ADMIN, which a
 * capture does not keep. So a thread enters it once and stays, and runs the jobs that it is handed
 * while the caller waits. Sockets that a job opens can be used by any thread.
 *
 * NULL stands for rcap's own namespace in every function. netns_run() is for any thread, and the
 * rest for the control thread.
 */
#ifndef RCAP_ENGINE_PROCESS_NETNS_H
#define RCAP_ENGINE_PROCESS_NETNS_H

#include <stdbool.h>

#include "base/error.h"

struct netns;

typedef int netns_job(void *context, struct error *err);

/*
 * Takes a process id, a name of `ip netns` or a path, and borrows it. Gives NULL if that is NULL or
 * leads to rcap's own namespace. Fails if the namespace cannot be entered.
 */
int netns_open(struct netns **opened, const char *name, struct error *err);
void netns_close(struct netns *netns);
bool netns_equal(const struct netns *a, const struct netns *b);

/*
 * Starts the thread that stays, with the capabilities in `keep` (privilege.h). Until then each job
 * gets a thread of its own, so that the process has only one when it changes user. Another call
 * gives up more capabilities.
 */
int netns_settle(struct netns *netns, unsigned number, unsigned keep, struct error *err);

/* The result of the job, whose error then names the namespace. Fails after netns_leave(). */
int netns_run(struct netns *netns, netns_job *job, void *context, struct error *err);
/* Opens, runs one job and closes. */
int netns_visit(const char *name, netns_job *job, void *context, struct error *err);

/*
 * Whether its process has exited, or its name has been deleted. The kernel frees a namespace only
 * once nothing uses it, so close its sockets then, and leave.
 */
bool netns_has_ended(struct netns *netns);
/* For good, since the privilege to enter it again has gone. May be repeated. */
void netns_leave(struct netns *netns);
bool netns_is_left(const struct netns *netns);

#endif
