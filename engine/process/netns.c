#include "engine/process/netns.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/nsfs.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/sysfs.h"
#include "engine/process/privilege.h"

#define DIGITS "0123456789"
#define WHAT_IT_TAKES "give a process id, a name from `ip netns list`, or a path"

struct netns {
	const char *name;
	int fd; /* -1 once the thread has settled */
	ino_t inode;

	/* What tells of its end, and stays readable without privilege. There may be neither. */
	int process_fd; /* /proc/PID/stat, or -1 */
	FILE *mounts;	/* /proc/self/mountinfo, if it is mounted there */
	bool has_ended;

	pthread_mutex_t lock; /* one caller at a time */
	pthread_t thread;
	bool is_settled;
	sem_t asked, answered;
	struct netns_call {
		netns_job *job; /* NULL ends the thread */
		void *context;
		struct error *err;
		int result;
	} call;
};

static void *serve(void *argument)
{
	struct netns *netns = argument;
	struct netns_call *call = &netns->call;

	for (;;) {
		TEMP_FAILURE_RETRY(sem_wait(&netns->asked));
		if (!call->job)
			return NULL;
		call->result = call->job(call->context, call->err);
		sem_post(&netns->answered);
	}
}

static int hand_over(struct netns *netns, netns_job *job, void *context, struct error *err)
{
	netns->call = (struct netns_call){ job, context, err, 0 };
	sem_post(&netns->asked);
	TEMP_FAILURE_RETRY(sem_wait(&netns->answered));
	return netns->call.result;
}

static void end_thread(struct netns *netns)
{
	netns->call.job = NULL;
	sem_post(&netns->asked);
	pthread_join(netns->thread, NULL);
}

static int enter(void *context, struct error *err)
{
	const struct netns *netns = context;

	if (setns(netns->fd, CLONE_NEWNET))
		return fail(err, errno,
			    errno == EPERM ? "it needs CAP_SYS_ADMIN: run it with sudo, or for the "
					     "service see SERVICE in man rcap"
					   : NULL,
			    "cannot enter the network namespace %s", netns->name);
	sysfs_hide_network();
	return 0;
}

static int start_thread(struct netns *netns, struct error *err)
{
	int code = pthread_create(&netns->thread, NULL, serve, netns);

	if (code)
		return fail(err, code, NULL, "cannot start a thread for the network namespace %s",
			    netns->name);
	if (!hand_over(netns, enter, netns, err))
		return 0;
	end_thread(netns);
	return -1;
}

static int refuse_path(const char *name, const char *path, struct error *err)
{
	if (errno == EACCES || errno == EPERM)
		return fail(err, errno,
			    "run it with sudo: another user's process needs CAP_SYS_PTRACE",
			    "cannot open the network namespace %s", name);
	if (errno == ENOENT && !name[strspn(name, DIGITS)])
		return fail(err, 0, WHAT_IT_TAKES, "there is no process %s", name);
	if (errno == ENOENT && !strchr(name, '/'))
		return fail(err, 0, WHAT_IT_TAKES, "there is no network namespace named %s", name);
	return fail(err, errno, WHAT_IT_TAKES, "cannot open the network namespace %s", path);
}

/* The file system is asked first, since merely opening a device or a FIFO has effects. */
static int open_path(struct netns *netns, const char *path, struct error *err)
{
	struct statfs system;
	struct stat status;

	if (statfs(path, &system) ||
	    (system.f_type == NSFS_MAGIC && (netns->fd = open(path, O_RDONLY | O_CLOEXEC)) < 0))
		return refuse_path(netns->name, path, err);
	if (netns->fd < 0 || ioctl(netns->fd, NS_GET_NSTYPE) != CLONE_NEWNET ||
	    fstat(netns->fd, &status))
		return fail(err, 0, WHAT_IT_TAKES, "%s is not a network namespace", path);
	netns->inode = status.st_ino;
	return 0;
}

static bool is_mounted(const struct netns *netns)
{
	char root[32], *line = NULL;
	bool found = false;
	size_t room = 0;

	snprintf(root, sizeof(root), " net:[%llu] ", (unsigned long long)netns->inode);
	fflush(netns->mounts); /* or rewind() may keep the old table in the buffer */
	rewind(netns->mounts);
	while (!found && getline(&line, &room, netns->mounts) > 0)
		found = strstr(line, root);
	free(line);
	return found;
}

/* 0 unless the path is in a process's directory, or is a link to there, as names often are. */
static unsigned long process_of(const char *path)
{
	char target[SYSFS_TEXT_MAX];

	if (sysfs_read_link(target, "%s", path) && *target == '/')
		path = target;
	return strncmp(path, "/proc/", strlen("/proc/"))
		       ? 0
		       : strtoul(path + strlen("/proc/"), NULL, 10);
}

static int watch(struct netns *netns, const char *path, struct error *err)
{
	unsigned long process = process_of(path);
	char status[40];

	snprintf(status, sizeof(status), "/proc/%lu/stat", process);
	if (process ? (netns->process_fd = open(status, O_RDONLY | O_CLOEXEC)) < 0
		    : !(netns->mounts = fopen("/proc/self/mountinfo", "re")))
		return fail(err, errno, NULL, "cannot watch the network namespace %s", netns->name);
	if (netns->mounts && !is_mounted(netns)) {
		fclose(netns->mounts);
		netns->mounts = NULL;
	}
	return 0;
}

static int find(struct netns *netns, struct error *err)
{
	const char *name = netns->name;
	char path[PATH_MAX];

	if (!*name)
		return fail(err, 0, WHAT_IT_TAKES, "the name of the network namespace is empty");
	if (!name[strspn(name, DIGITS)])
		snprintf(path, sizeof(path), "/proc/%s/ns/net", name);
	else
		snprintf(path, sizeof(path), "%s%s", strchr(name, '/') ? "" : "/run/netns/", name);
	return open_path(netns, path, err) || watch(netns, path, err) ? -1 : 0;
}

static bool is_own(const struct netns *netns)
{
	struct stat own;

	return !stat("/proc/self/ns/net", &own) && own.st_ino == netns->inode;
}

int netns_open(struct netns **opened, const char *name, struct error *err)
{
	struct netns *netns;
	int result;

	*opened = NULL;
	if (!name)
		return 0;
	if (!(netns = malloc(sizeof(*netns))))
		return fail(err, errno, NULL, "cannot open the network namespace %s", name);
	*netns = (struct netns){ .name = name, .fd = -1, .process_fd = -1 };
	pthread_mutex_init(&netns->lock, NULL);
	sem_init(&netns->asked, 0, 0);
	sem_init(&netns->answered, 0, 0);
	if ((result = find(netns, err)) || is_own(netns) || (result = start_thread(netns, err))) {
		netns_close(netns);
		return result;
	}
	end_thread(netns);
	*opened = netns;
	return 0;
}

void netns_close(struct netns *netns)
{
	if (!netns)
		return;
	netns_leave(netns);
	if (netns->fd >= 0)
		close(netns->fd);
	if (netns->process_fd >= 0)
		close(netns->process_fd);
	if (netns->mounts)
		fclose(netns->mounts);
	free(netns);
}

bool netns_equal(const struct netns *a, const struct netns *b)
{
	return a && b ? a->inode == b->inode : a == b;
}

static int keep_only(void *keep, struct error *err)
{
	return privilege_keep(*(unsigned *)keep, err);
}

int netns_settle(struct netns *netns, unsigned number, unsigned keep, struct error *err)
{
	char name[16];

	if (!netns)
		return 0;
	if (!netns->is_settled) {
		if (start_thread(netns, err))
			return -1;
		netns->is_settled = true;
		close(netns->fd);
		netns->fd = -1;
		snprintf(name, sizeof(name), "rcap-netns-%u", number % 100);
		pthread_setname_np(netns->thread, name);
	}
	return netns_run(netns, keep_only, &keep, err);
}

static int run_locked(struct netns *netns, netns_job *job, void *context, struct error *err)
{
	int result;

	if (netns_is_left(netns))
		return fail(err, 0, NULL, "it has ended");
	if (!netns->is_settled && start_thread(netns, err))
		return -1;
	result = hand_over(netns, job, context, err);
	if (!netns->is_settled)
		end_thread(netns);
	return result;
}

int netns_run(struct netns *netns, netns_job *job, void *context, struct error *err)
{
	struct error cause;
	int result;

	if (!netns)
		return job(context, err);
	pthread_mutex_lock(&netns->lock);
	result = run_locked(netns, job, context, &cause);
	pthread_mutex_unlock(&netns->lock);
	if (!result)
		return 0;
	fail(err, cause.code, cause.remedy, "netns %s: %s", netns->name, cause.what);
	err->kind = cause.kind;
	return -1;
}

int netns_visit(const char *name, netns_job *job, void *context, struct error *err)
{
	struct netns *netns;
	int result = netns_open(&netns, name, err) ?: netns_run(netns, job, context, err);

	netns_close(netns);
	return result;
}

/* The state follows the name in parentheses. A zombie has left its namespaces: proc(5). */
static bool has_exited(int process_fd)
{
	char line[128] = "";
	const char *name_end;

	if (pread(process_fd, line, sizeof(line) - 1, 0) < 0)
		return errno == ESRCH;
	name_end = strrchr(line, ')');
	return name_end && !strncmp(name_end, ") Z", 3);
}

bool netns_has_ended(struct netns *netns)
{
	if (!netns)
		return false;
	if (netns->process_fd >= 0)
		netns->has_ended |= has_exited(netns->process_fd);
	/* The kernel signals each change of the mounts. */
	if (netns->mounts && poll(&(struct pollfd){ fileno(netns->mounts), POLLPRI, 0 }, 1, 0) > 0)
		netns->has_ended |= !is_mounted(netns);
	return netns->has_ended;
}

void netns_leave(struct netns *netns)
{
	if (!netns || !netns->is_settled)
		return;
	pthread_mutex_lock(&netns->lock);
	end_thread(netns);
	netns->is_settled = false;
	pthread_mutex_unlock(&netns->lock);
}

bool netns_is_left(const struct netns *netns)
{
	return netns && !netns->is_settled && netns->fd < 0;
}
