#include "engine/process/hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/process/descriptors.h"
#include "engine/process/launcher.h"
#include "engine/process/privilege.h"
#include "writer/retention/hook_mark.h"

enum { LOWEST_PRIORITY = 19, PENDING_MAX = 100000 };

struct hook_request {
	STAILQ_ENTRY(hook_request) link;
	size_t bytes;
	char text[];
};

struct hooks {
	int fd;
	pid_t launcher;
	bool launcher_gone;
	const struct notifier *notifier;
	_Atomic uint64_t pending, failures, missed;
	pthread_mutex_t lock;
	STAILQ_HEAD(, hook_request) unsent; /* the socket holds only a few hundred */
};

static _Noreturn void become_launcher(int fd, const cpu_set_t *cpus)
{
	struct error err;

	/* It may outlive a killed rcap, and must not keep the control socket from the next. */
	close_as_exec_would(fd);
	/* Its own session, so that Ctrl-C stops the capture and not a half-done compression. */
	setsid();
	/* systemd hears the main process alone, and logs a warning for any other that speaks. */
	unsetenv("NOTIFY_SOCKET");
	unsetenv("WATCHDOG_USEC");
	unsetenv("WATCHDOG_PID");
	prctl(PR_SET_NAME, "rcap-hooks", 0, 0, 0);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || privilege_keep(KEEP_NOTHING, &err) ||
	    write(fd, "", 1) != 1)
		_exit(1);
	/* Only now, since the capture waits for that byte. */
	setpriority(PRIO_PROCESS, 0, LOWEST_PRIORITY);
	if (cpus)
		sched_setaffinity(0, sizeof(*cpus), cpus);
	launcher_run(fd);
	_exit(0);
}

/* Returns once the launcher has dropped its capabilities. False if it died instead. */
static bool await_launcher(int fd)
{
	char byte;

	errno = ECHILD;
	return TEMP_FAILURE_RETRY(read(fd, &byte, 1)) == 1;
}

struct hooks *hooks_start(const cpu_set_t *cpus, const struct notifier *notifier, struct error *err)
{
	struct hooks *hooks = calloc(1, sizeof(*hooks));
	int fds[2];

	if (!hooks || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds)) {
		fail(err, errno, NULL, "cannot prepare to run programs");
		free(hooks);
		return NULL;
	}
	pthread_mutex_init(&hooks->lock, NULL);
	STAILQ_INIT(&hooks->unsent);
	hooks->fd = fds[0];
	hooks->notifier = notifier;
	hooks->launcher = fork();
	if (!hooks->launcher) {
		close(fds[0]);
		become_launcher(fds[1], cpus);
	}
	close(fds[1]);
	if (hooks->launcher < 0 || !await_launcher(hooks->fd)) {
		fail(err, errno, NULL, "cannot prepare to run programs");
		hooks_free(hooks);
		return NULL;
	}
	return hooks;
}

/*
 * Stops at a full socket, unless `last_try`. Requests that a dead launcher cannot take are counted
 * as failures by hooks_service().
 */
static void send_requests(struct hooks *hooks, bool last_try)
{
	struct hook_request *request;

	pthread_mutex_lock(&hooks->lock);
	while ((request = STAILQ_FIRST(&hooks->unsent))) {
		if (send(hooks->fd, request->text, request->bytes, MSG_DONTWAIT | MSG_NOSIGNAL) <
		    0) {
			if (errno == EAGAIN && !last_try)
				break;
			notify(hooks->notifier, "%s %s: not run: the launcher is %s",
			       request->text + 1, strchr(request->text, '\0') + 1,
			       errno == EAGAIN ? "too far behind" : "gone");
		}
		STAILQ_REMOVE_HEAD(&hooks->unsent, link);
		free(request);
	}
	pthread_mutex_unlock(&hooks->lock);
}

void hooks_free(struct hooks *hooks)
{
	if (!hooks)
		return;
	send_requests(hooks, true);
	pthread_mutex_destroy(&hooks->lock);
	close(hooks->fd);
	if (hooks->launcher > 0 && !hooks->pending)
		waitpid(hooks->launcher, NULL, 0);
	free(hooks);
}

/* `marked` is the kind of request to make if the file has a hook mark. */
static void submit(struct hooks *hooks, enum request_kind marked, const char *program,
		   const char *path)
{
	enum request_kind kind = hook_mark_exists(path) ? marked : REQUEST_UNMARKED;
	char text[LAUNCHER_MESSAGE_MAX];
	/* No program should take a file's name for an option. */
	size_t bytes = 1 + (size_t)snprintf(text, sizeof(text), "%c%.*s%c%s%s", (int)kind, PATH_MAX,
					    program, '\0', *path == '-' ? "./" : "", path);
	struct hook_request *request =
		hooks->pending < PENDING_MAX ? malloc(sizeof(*request) + bytes) : NULL;

	if (!request) {
		hooks->failures++;
		hooks->missed += kind == REQUEST_UNMARKED;
		notify(hooks->notifier, "%s %s: not run: too many are waiting", program, path);
		return;
	}
	request->bytes = bytes;
	memcpy(request->text, text, bytes);
	hooks->pending++;
	pthread_mutex_lock(&hooks->lock);
	STAILQ_INSERT_TAIL(&hooks->unsent, request, link);
	pthread_mutex_unlock(&hooks->lock);
	send_requests(hooks, false);
}

void hooks_submit(struct hooks *hooks, const char *program, const char *path)
{
	submit(hooks, REQUEST_MARKED, program, path);
}

void hooks_submit_patiently(struct hooks *hooks, const char *program, const char *path)
{
	submit(hooks, REQUEST_PATIENT, program, path);
}

void hooks_miss(struct hooks *hooks, const char *program, const char *path)
{
	hooks->missed++;
	notify(hooks->notifier, "warning: %s %s: missed: the file went before its hook had ended",
	       program, path);
}

uint64_t hooks_pending(const struct hooks *hooks)
{
	return hooks->pending;
}

int hooks_fd(const struct hooks *hooks)
{
	return hooks->launcher_gone ? -1 : hooks->fd;
}

bool hooks_service(struct hooks *hooks)
{
	char line[LAUNCHER_MESSAGE_MAX];
	ssize_t bytes;

	send_requests(hooks, false);
	while ((bytes = recv(hooks->fd, line, sizeof(line) - 1, MSG_DONTWAIT)) > 0) {
		line[bytes] = '\0';
		hooks->pending--;
		hooks->failures += *line != REPLY_DONE;
		hooks->missed += *line == REPLY_MISSED;
		if (line[1])
			notify(hooks->notifier, "%s%s", *line == REPLY_DONE ? "warning: " : "",
			       line + 1);
	}
	if (!bytes || errno != EAGAIN) {
		hooks->launcher_gone = true;
		hooks->failures += atomic_exchange(&hooks->pending, 0);
	}
	return !hooks->pending;
}

uint64_t hooks_failures(const struct hooks *hooks)
{
	return hooks->failures;
}

uint64_t hooks_missed(const struct hooks *hooks)
{
	return hooks->missed;
}
