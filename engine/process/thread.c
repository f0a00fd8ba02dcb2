#include "engine/process/thread.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "engine/process/privilege.h"

/* Harmless if it comes from outside: by default it is ignored. */
#define INTERRUPT_SIGNAL SIGURG
#define STACK_BYTES MIB

/* On the stack of thread_start(), so the new thread may use it only until it posts `ready`. */
struct launch {
	const struct thread_config *config;
	struct error *err;
	int result;
	sem_t ready;
};

static void *thread_main(void *argument)
{
	struct launch *launch = argument;
	struct thread_config config = *launch->config;
	int result = config.keep_capabilities ? 0 : privilege_keep(KEEP_NOTHING, launch->err);
	char name[32];

	snprintf(name, sizeof(name), "rcap-%s-%u", config.role, config.number);
	prctl(PR_SET_NAME, name, 0, 0, 0);
	launch->result = result;
	sem_post(&launch->ready);
	if (!result)
		config.body(config.argument);
	return NULL;
}

int thread_start(struct thread *thread, const struct thread_config *config, struct error *err)
{
	struct launch launch = { .config = config, .err = err };
	pthread_attr_t attributes;
	int code;

	sem_init(&launch.ready, 0, 0);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	if (config->cpus)
		pthread_attr_setaffinity_np(&attributes, sizeof(*config->cpus), config->cpus);
	code = pthread_create(&thread->id, &attributes, thread_main, &launch);
	pthread_attr_destroy(&attributes);
	thread->started = !code;
	while (!code && sem_wait(&launch.ready))
		;
	sem_destroy(&launch.ready);
	if (code)
		return fail(err, code,
			    code == EAGAIN ? "raise ulimit -u and -v (TasksMax= in a unit), or use "
					     "fewer outputs and queues"
					   : NULL,
			    "cannot start %s %u", config->role, config->number);
	if (launch.result)
		thread_join(thread);
	return launch.result;
}

static void do_nothing(int number)
{
	(void)number;
}

void thread_interrupt(const struct thread *thread)
{
	/* A handler without SA_RESTART is what makes the call return: signal(7). */
	sigaction(INTERRUPT_SIGNAL, &(struct sigaction){ .sa_handler = do_nothing }, NULL);
	if (thread->started)
		pthread_kill(thread->id, INTERRUPT_SIGNAL);
}

void thread_join(struct thread *thread)
{
	if (thread->started)
		pthread_join(thread->id, NULL);
	thread->started = false;
}
