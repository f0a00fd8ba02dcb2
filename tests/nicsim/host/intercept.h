/*
 * How a program's verbs commands reach the model: a seccomp filter hands over RDMA_VERBS_IOCTL,
 * SIOCETHTOOL and the ioctls of timestamps, and leaves every other system call alone. Needs Linux
 * 5.19. A test fixture, not a sandbox.
 */
#ifndef NICSIM_HOST_INTERCEPT_H
#define NICSIM_HOST_INTERCEPT_H

#include <linux/ptp_clock.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* PTP_SYS_OFFSET_EXTENDED, of Linux 5.0. */
struct offset_extended {
	uint32_t count, reserved[3];
	struct ptp_clock_time times[PTP_MAX_SAMPLES][3];
};

#define OFFSET_EXTENDED _IOWR(PTP_CLK_MAGIC, 9, struct offset_extended)

/* A thread that waits in the ioctl. */
struct caller {
	int listener;
	uint64_t id;
	int tid;
	int fd;
	uint64_t argument;
	uint32_t request;
};

/* Filters this process and its descendants. Returns the descriptor that their calls arrive on. */
int intercept_install(void);

/* False if the caller has gone meanwhile. */
bool intercept_receive(int listener, struct caller *caller);

/* Ends the call with 0 or -errno. */
void caller_answer(const struct caller *caller, int result);

/* Lets the kernel carry the call out. */
void caller_pass_on(const struct caller *caller);

/* Copies fd into the caller, over its descriptor `at` unless that is -1. The number or -errno. */
int caller_give_fd(const struct caller *caller, int fd, int at);

bool caller_stat_fd(const struct caller *caller, int fd, struct stat *status);

/* The kernel's capable(): the thread's effective set, outside any further user namespace. */
bool caller_is_capable(const struct caller *caller, int capability);

#endif
