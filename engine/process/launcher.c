#include "engine/process/launcher.h"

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

#include "base/guard/guard.h"
#include "format/index/index.h"
#include "writer/retention/hook_mark.h"

enum { RUNNING_MAX = 8 };

struct job {
	TAILQ_ENTRY(job) link;
	enum request_kind kind;
	pid_t pid;
	int mark_fd; /* negative with none */
	char *path;
	char program[];
};

struct launcher {
	int fd;
	TAILQ_HEAD(, job) waiting, running;
	unsigned running_count;
	bool told_of_index;
};

/* `remark` may be NULL. */
static void reply(const struct launcher *launcher, enum reply_kind kind, const char *program,
		  const char *path, const char *remark)
{
	char line[LAUNCHER_MESSAGE_MAX] = { (char)kind };

	if (remark)
		snprintf(line + 1, sizeof(line) - 1, "%s %s: %s", program, path, remark);
	send(launcher->fd, line, strlen(line) + 1, MSG_NOSIGNAL);
}

static void end_job(const struct launcher *launcher, struct job *job, enum reply_kind kind,
		    const char *remark, bool keep_mark)
{
	if (job->mark_fd >= 0)
		hook_mark_unlock(job->mark_fd, job->path, !keep_mark);
	reply(launcher, kind, job->program, job->path, remark);
	free(job);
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
		reply(launcher, REPLY_FAILED, request + 1, strchr(request, '\0') + 1,
		      "not run: out of memory");
		return true;
	}
	job->kind = (enum request_kind)request[0];
	memcpy(job->program, request + 1, (size_t)bytes + 1);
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

static void start_job(struct launcher *launcher, struct job *job)
{
	bool patient = job->kind == REQUEST_PATIENT;
	int code;

	job->mark_fd = job->kind == REQUEST_UNMARKED ? -EBADF : hook_mark_lock(job->path);
	/*
	 * A restart submits files again. With the mark gone, the hook has run or is counted as
	 * missed; with the mark locked, an earlier launcher is still running it.
	 */
	if (job->mark_fd == -ENOENT || job->mark_fd == -EWOULDBLOCK) {
		end_job(launcher, job, REPLY_DONE, NULL, true);
	} else if ((code = spawn(job))) {
		end_job(launcher, job, patient ? REPLY_FAILED : REPLY_MISSED, strerror(code),
			patient);
	} else {
		TAILQ_INSERT_TAIL(&launcher->running, job, link);
		launcher->running_count++;
	}
}

static void start_jobs(struct launcher *launcher)
{
	struct job *job, *next;

	for (job = TAILQ_FIRST(&launcher->waiting); job && launcher->running_count < RUNNING_MAX;
	     job = next) {
		next = TAILQ_NEXT(job, link);
		TAILQ_REMOVE(&launcher->waiting, job, link);
		start_job(launcher, job);
	}
}

/* A hook such as gzip replaces the capture, whose index is then of no use. */
static bool remove_orphaned_index(const char *capture)
{
	char path[PATH_MAX];

	return access(capture, F_OK) && errno == ENOENT && index_path(path, capture) &&
	       !guard_remove(path, (struct guard_cause){ .kind = FILE_INDEX }, NULL);
}

/* A hook that was killed, as at a shutdown, keeps its mark, so the next start runs it again. */
static void judge_job(struct launcher *launcher, struct job *job, int status)
{
	char remark[96] = "";

	if (remove_orphaned_index(job->path) && !status && !launcher->told_of_index) {
		launcher->told_of_index = true;
		snprintf(remark, sizeof(remark),
			 "the hook replaces or moves each capture, so its index is removed");
	}
	if (WIFSIGNALED(status))
		snprintf(remark, sizeof(remark), "killed by signal %d", WTERMSIG(status));
	else if (status)
		snprintf(remark, sizeof(remark), "exit status %d", WEXITSTATUS(status));
	end_job(launcher, job, status ? REPLY_FAILED : REPLY_DONE, *remark ? remark : NULL,
		WIFSIGNALED(status));
}

static void reap_jobs(struct launcher *launcher)
{
	struct job *job, *next;
	int status;

	for (job = TAILQ_FIRST(&launcher->running); job; job = next) {
		next = TAILQ_NEXT(job, link);
		if (waitpid(job->pid, &status, WNOHANG) <= 0)
			continue;
		TAILQ_REMOVE(&launcher->running, job, link);
		launcher->running_count--;
		judge_job(launcher, job, status);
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
		/* Without a signalfd, look for ended children ten times a second. */
		poll(waits, 2, waits[1].fd < 0 ? 100 : -1);
		if (waits[0].revents && !accept_job(&launcher))
			waits[0].fd = -1;
		while (waits[1].revents && read(waits[1].fd, &info, sizeof(info)) > 0)
			;
		reap_jobs(&launcher);
		start_jobs(&launcher);
	}
}
