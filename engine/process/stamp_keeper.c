#include "engine/process/stamp_keeper.h"

#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture/stamps/setting.h"
#include "engine/process/descriptors.h"

/* It has to outlive whatever ends the capture, a signal to the whole process group included. */
static _Noreturn void become_keeper(int fd, const char *interface_name,
				    const struct identity *identity)
{
	struct error ignored;
	sigset_t all;

	close_as_exec_would(fd); /* one of them may keep a network namespace alive */
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setsid();
	prctl(PR_SET_NAME, "rcap-stamps");
	if (!privilege_drop(identity, KEEP_NET_ADMIN, &ignored))
		stamp_setting_keep(interface_name, fd);
	_exit(0);
}

int stamp_keeper_start(struct stamp_keeper *keeper, const char *interface_name,
		       const struct identity *identity, struct error *err)
{
	int fds[2];
	pid_t pid;

	if (!privilege_can_set_links())
		return 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds))
		return fail(err, errno, NULL, "cannot prepare the adapter's timestamps");
	pid = fork();
	if (!pid) {
		close(fds[1]);
		become_keeper(fds[0], interface_name, identity);
	}
	if (pid < 0) {
		fail(err, errno, NULL, "cannot prepare the adapter's timestamps");
		close(fds[1]);
	} else {
		/* The higher of the two descriptors, which cannot be 0. */
		*keeper = (struct stamp_keeper){ pid, fds[1] };
	}
	close(fds[0]);
	return pid < 0 ? -1 : 0;
}

void stamp_keeper_end(struct stamp_keeper *keeper)
{
	if (!keeper->pid)
		return;
	/* Closing would not do, since processes that were forked later have the socket too. */
	shutdown(keeper->fd, SHUT_WR);
	TEMP_FAILURE_RETRY(waitpid(keeper->pid, NULL, 0));
	close(keeper->fd);
	*keeper = (struct stamp_keeper){ 0 };
}
