/*
 * How a program's verbs commands reach the model: a seccomp filter hands over RDMA_VERBS_IOCTL
 * and SIOCETHTOOL, and leaves every other system call alone. Needs Linux 5.19. A test fixture, not
 * a sandbox.
 */
#ifndef NICSIM_HOST_INTERCEPT_H
#define NICSIM_HOST_INTERCEPT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* A thread that waits in the ioctl. */
struct caller {
	int listener;
	uint64_t id;
	int tid;
	int fd;
	uint64_t argument;
	bool is_ethtool;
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
