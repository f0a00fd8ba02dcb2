/* Named, pinned threads that hold no capability. For the control thread. */
#ifndef RCAP_ENGINE_PROCESS_THREAD_H
#define RCAP_ENGINE_PROCESS_THREAD_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>

#include "base/error.h"

struct thread {
	pthread_t id;
	bool started;
};

struct thread_config {
	const char *role; /* the thread is named rcap-ROLE-NUMBER */
	unsigned number;
	const cpu_set_t *cpus;	/* NULL: anywhere */
	bool keep_capabilities; /* a replay runs as whoever started it */
	void (*body)(void *argument);
	void *argument;
};

/* Returns once the thread has given up its capabilities. */
int thread_start(struct thread *thread, const struct thread_config *config, struct error *err);
/* Makes a system call that the thread is blocked in return EINTR. */
void thread_interrupt(const struct thread *thread);
/* Accepts a thread that never started. */
void thread_join(struct thread *thread);

#endif
