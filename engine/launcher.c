#include "engine/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RUNNING_MAX = 8 };

struct job {
	TAILQ_ENTRY(job) link;
	pid_t pid;
	char *path;
	char program[];
};

struct launcher {
	int fd;
	TAILQ_HEAD(, job) waiting, running;
	unsigned running_count;
};

/* `trouble` is NULL for success. */
static void reply(const struct launcher *launcher, const char *program, const char *path,
		  const char *trouble)
{
	char line[LAUNCHER_MESSAGE_MAX] = "";

	if (trouble)
		snprintf(line, sizeof(line), "%s %s: %s", program, path, trouble);
	send(launcher->fd, line, strlen(line) + 1, MSG_NOSIGNAL);
}

/* Returns false at the end of the requests. */
static bool accept_job(struct launcher *launcher)
{
	char request[LAUNCHER_MESSAGE_MAX + 2] = "";
	ssize_t bytes = recv(launcher->fd, request, LAUNCHER_MESSAGE_MAX, 0);
	struct job *job;

	if (bytes <= 0)
		return bytes < 0 && errno == ECONNRESET; /* requests may still follow that report */
	job = malloc(sizeof(*job) + (size_t)bytes + 2);
	if (!job) {
		reply(launcher, request, strchr(request, '\0') + 1, "not run: out of memory");
		return true;
	}
	memcpy(job->program, request, (size_t)bytes + 2);
	job->path = strchr(job->program, '\0') + 1;
	TAILQ_INSERT_TAIL(&launcher->waiting, job, link);
	return true;
}

static int spawn(struct job *job)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	int code;

	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	code = posix_spawnp(&job->pid, job->program, &actions, &attributes,
			    (char *[]){ job->program, job->path, NULL }, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return code;
}

static void start_jobs(struct launcher *launcher)
{
	struct job *job, *next;

	for (job = TAILQ_FIRST(&launcher->waiting); job && launcher->running_count < RUNNING_MAX;
	     job = next) {
		int code = spawn(job);

		next = TAILQ_NEXT(job, link);
		TAILQ_REMOVE(&launcher->waiting, job, link);
		if (code) {
			reply(launcher, job->program, job->path, strerror(code));
			free(job);
			continue;
		}
		TAILQ_INSERT_TAIL(&launcher->running, job, link);
		launcher->running_count++;
	}
}

static void reap_jobs(struct launcher *launcher)
{
	struct job *job, *next;
	char trouble[32];
	int status;

	for (job = TAILQ_FIRST(&launcher->running); job; job = next) {
		next = TAILQ_NEXT(job, link);
		if (waitpid(job->pid, &status, WNOHANG) <= 0)
			continue;
		if (WIFSIGNALED(status))
			snprintf(trouble, sizeof(trouble), "killed by signal %d", WTERMSIG(status));
		else
			snprintf(trouble, sizeof(trouble), "exit status %d", WEXITSTATUS(status));
		reply(launcher, job->program, job->path, status ? trouble : NULL);
		TAILQ_REMOVE(&launcher->running, job, link);
		launcher->running_count--;
		free(job);
	}
}

void launcher_run(int socket_fd)
{
	struct launcher launcher = { .fd = socket_fd };
	struct pollfd waits[2] = { { socket_fd, POLLIN, 0 }, { -1, POLLIN, 0 } };
	struct signalfd_siginfo info;
	sigset_t signals;

	TAILQ_INIT(&launcher.waiting);
	TAILQ_INIT(&launcher.running);
	/* A stop signal sent to every process of the capture must not cost its last file's hook. */
	sigfillset(&signals);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	waits[1].fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	while (waits[0].fd >= 0 || launcher.running_count) {
		poll(waits, 2, waits[1].fd < 0 ? 100 : -1);
		if (waits[0].revents && !accept_job(&launcher))
			waits[0].fd = -1;
		while (waits[1].revents && read(waits[1].fd, &info, sizeof(info)) > 0)
			;
		reap_jobs(&launcher);
		start_jobs(&launcher);
	}
}
