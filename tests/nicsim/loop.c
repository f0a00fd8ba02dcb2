#include "tests/nicsim/loop.h"

#include <linux/sockios.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/nicsim/host/ethtool.h"
#include "tests/nicsim/host/stamping.h"
#include "tests/nicsim/verbs/verbs.h"

/* Doorbells and closes wake nobody, so the model looks for them: sooner if a frame is waiting. */
enum { STALLED_NS = 50000, IDLE_NS = 1000000, LAST_BATCHES = 64 };

/* Waking for each frame would cost more than its work, so after a small batch some may gather. */
enum { SMALL_BATCH_FRAMES = 32, GATHER_NS = 100000 };

enum slot { SIGNALS, CHANGES, CONTROL, WAITING, WIRE, HOST, FIRST_LISTENER };

struct loop {
	struct control *control;
	struct nic *nic;
	int signal_fd, status;
	pid_t child; /* 0 once it has ended */
	struct pollfd fds[FIRST_LISTENER + LISTENERS_MAX];
};

static void signal_take(struct loop *loop)
{
	struct signalfd_siginfo info;

	if (read(loop->signal_fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGCHLD) {
		if (waitpid(loop->child, &loop->status, WNOHANG) > 0)
			loop->child = 0;
	} else if (info.ssi_code != SI_KERNEL || getpgid(loop->child) != getpgrp()) {
		/* A terminal signals the whole group, so the child has had that one already. */
		kill(loop->child, (int)info.ssi_signo);
	}
}

static void events_wait(struct loop *loop, const struct timespec *timeout)
{
	const struct control *control = loop->control;
	const struct nic *nic = loop->nic;
	bool wants_wire =
		!control->is_forwarding && !nic->is_held && !frames_first(&nic->from_wire);
	bool wants_host = !control->is_forwarding && !frames_first(&nic->from_host);
	const int fds[FIRST_LISTENER] = {
		[SIGNALS] = loop->signal_fd,
		[CHANGES] = nic->netdev.changes_fd,
		[CONTROL] = control->waiting_fd < 0 ? control->fd : -1,
		[WAITING] = control->waiting_fd,
		[WIRE] = wants_wire ? nic->wire.receive_fd : -1,
		[HOST] = wants_host ? nic->netdev.fd : -1,
	};
	size_t count = FIRST_LISTENER + control->listener_count;

	for (size_t i = 0; i < count; i++)
		loop->fds[i] = (struct pollfd){
			.fd = i < FIRST_LISTENER ? fds[i] : control->listeners[i - FIRST_LISTENER],
			.events = i == WAITING ? 0 : POLLIN,
		};
	ppoll(loop->fds, count, timeout, NULL);
}

static void verbs_answer(struct nic *nic, struct caller *caller)
{
	int result = verbs_serve(nic, caller);

	nic_flush(nic);
	caller_answer(caller, result);
}

static void caller_serve(struct nic *nic, struct caller *caller)
{
	if (caller->request == SIOCETHTOOL)
		ethtool_serve(nic, caller);
	else if (caller->request == SIOCGHWTSTAMP || caller->request == SIOCSHWTSTAMP)
		stamping_serve_setting(nic, caller);
	else if (_IOC_TYPE(caller->request) == PTP_CLK_MAGIC)
		stamping_serve_clock(nic, caller);
	else
		verbs_answer(nic, caller);
}

static void listeners_serve(struct loop *loop)
{
	struct control *control = loop->control;

	for (size_t i = control->listener_count; i--;) {
		short events = loop->fds[FIRST_LISTENER + i].revents;
		struct caller caller;

		if (events & POLLIN && intercept_receive(control->listeners[i], &caller)) {
			caller_serve(loop->nic, &caller);
		} else if (events & POLLHUP) {
			close(control->listeners[i]);
			control->listeners[i] = control->listeners[--control->listener_count];
		}
	}
}

static void events_serve(struct loop *loop)
{
	contexts_reap(loop->nic);
	if (loop->fds[CHANGES].revents)
		device_refresh(loop->nic);
	listeners_serve(loop);
	if (loop->fds[WAITING].revents)
		control_end_wait(loop->control);
	if (loop->fds[CONTROL].revents)
		control_serve(loop->control);
	if (loop->fds[SIGNALS].revents)
		signal_take(loop);
}

/* Returns whether it got anywhere. */
static bool work_do(const struct loop *loop)
{
	uint64_t frames;

	if (loop->control->is_forwarding)
		return control_step_forward(loop->control);
	frames = nic_move(loop->nic);
	if (frames && frames < SMALL_BATCH_FRAMES)
		nanosleep(&(struct timespec){ .tv_nsec = GATHER_NS }, NULL);
	return frames;
}

int loop_run(struct control *control, int signal_fd, pid_t child)
{
	struct nic *nic = control->nic;
	struct loop loop = {
		.control = control, .nic = nic, .signal_fd = signal_fd, .child = child
	};
	bool is_stalled = false;

	while (loop.child) {
		/*
		 * Frames are read first, so that they meet every change made before they were sent.
		 */
		bool has_work = control->is_forwarding || nic_fetch(nic);
		struct timespec timeout = { .tv_nsec = IDLE_NS };

		if (has_work)
			timeout.tv_nsec = is_stalled ? STALLED_NS : 0;
		else
			control_note_settled(control);
		events_wait(&loop, has_work || !TAILQ_EMPTY(&nic->contexts) ? &timeout : NULL);
		events_serve(&loop);
		is_stalled = !work_do(&loop) && has_work;
	}
	/* What COMMAND sent last still belongs on the wire. */
	contexts_reap(nic);
	for (int i = 0; i < LAST_BATCHES && nic_fetch(nic); i++)
		nic_move(nic);
	return loop.status;
}
