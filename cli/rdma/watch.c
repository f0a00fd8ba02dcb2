#include "cli/rdma/watch.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/term/console.h"
#include "engine/process/descriptors.h"

#define WATCH_PERIOD_NS NS_PER_S
#define REST_MAX_NS (5 * NS_PER_S)

enum { EXIT_NO_READER = 3 };

/* A mutex is not fair: without the turnstile, a busy analysis would keep the control thread out. */
void rdma_watch_lock(struct rdma_watch *watch)
{
	pthread_mutex_lock(&watch->turnstile);
	pthread_mutex_lock(&watch->lock);
	pthread_mutex_unlock(&watch->turnstile);
}

void rdma_watch_unlock(struct rdma_watch *watch)
{
	pthread_mutex_unlock(&watch->lock);
}

void rdma_watch_start(struct rdma_watch *watch, rdma_reporter *report, void *context, bool is_json)
{
	watch->report = report;
	watch->context = context;
	watch->is_json = is_json;
	watch->redraws = !is_json && screen_is_available();
	if (watch->redraws)
		screen_open(&watch->screen);
	else
		watch->due_ns = clock_steady_ns() + WATCH_PERIOD_NS;
}

/* JSON has no raw newline in a string, so none is missed. */
static ssize_t write_without_newlines(void *out, const char *text, size_t bytes)
{
	for (const char *end = text + bytes; text < end;) {
		const char *stop = memchr(text, '\n', (size_t)(end - text)) ?: end;

		fwrite(text, 1, (size_t)(stop - text), out);
		text = stop + (stop < end);
	}
	return ferror(out) ? 0 : (ssize_t)bytes;
}

static int write_as_line(const struct rdma_watch *watch, struct error *err)
{
	cookie_io_functions_t functions = { .write = write_without_newlines };
	FILE *line = fopencookie(stdout, "w", functions);
	int result;

	if (!line)
		return fail(err, errno, NULL, "cannot make the report");
	result = watch->report(watch->context, line, err);
	fclose(line);
	if (!result)
		putchar('\n');
	return result;
}

static int draw_on_screen(const struct rdma_watch *watch, struct error *err)
{
	char *text = NULL;
	size_t bytes;
	FILE *stream = open_memstream(&text, &bytes);
	int result;

	if (!stream)
		return fail(err, errno, NULL, "cannot make the report");
	result = watch->report(watch->context, stream, err);
	if (!fclose(stream) && !result)
		screen_draw(text);
	free(text);
	return result;
}

static int write_report(const struct rdma_watch *watch, struct error *err)
{
	char heading[40];
	struct tm now;

	if (watch->is_json)
		return write_as_line(watch, err);
	if (watch->redraws)
		return draw_on_screen(watch, err);
	strftime(heading, sizeof(heading), "--- %F %T ---",
		 localtime_r(&(time_t){ time(NULL) }, &now));
	puts(heading);
	return watch->report(watch->context, stdout, err);
}

static _Noreturn void report_as_child(const struct rdma_watch *watch, const cpu_set_t *cpus)
{
	static char buffer[64 * KIB]; /* a screen at a time does not flicker */
	struct error err;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGTSTP, SIG_DFL);
	close_as_exec_would(-1);
	sched_setaffinity(0, sizeof(*cpus), cpus); /* a replay has none, and stays as it is */
	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	if (write_report(watch, &err))
		_exit(EXIT_FAILURE);
	_exit(fflush(stdout) || ferror(stdout) ? EXIT_NO_READER : EXIT_SUCCESS);
}

static void warn_once(struct rdma_watch *watch, const char *cause)
{
	if (!watch->has_warned)
		console_warn("--watch left out a report: %s", cause);
	watch->has_warned = true;
}

void rdma_watch_redraw(struct rdma_watch *watch, const struct session *session)
{
	pid_t child;

	rdma_watch_lock(watch);
	if (!(child = fork()))
		report_as_child(watch, &session->workers.placement.others);
	if (child < 0)
		warn_once(watch, strerror(errno));
	rdma_watch_unlock(watch);
	watch->child = MAX(child, 0);
	watch->forked_ns = clock_steady_ns();
	watch->due_ns = watch->forked_ns + WATCH_PERIOD_NS;
}

/* Returns whether standard output took the child's report. */
static bool reap(struct rdma_watch *watch, int flags)
{
	uint64_t now_ns = clock_steady_ns();
	int status = 0;

	if (!watch->child || !TEMP_FAILURE_RETRY(waitpid(watch->child, &status, flags)))
		return true;
	watch->child = 0;
	/* A slow report is followed by as long a rest. */
	watch->due_ns = MAX(watch->due_ns, now_ns + MIN(now_ns - watch->forked_ns, REST_MAX_NS));
	if (WIFSIGNALED(status))
		warn_once(watch, strsignal(WTERMSIG(status)));
	else if (WEXITSTATUS(status) == EXIT_FAILURE)
		warn_once(watch, strerror(ENOMEM));
	return !WIFEXITED(status) || WEXITSTATUS(status) != EXIT_NO_READER;
}

bool rdma_watch_is_due(struct rdma_watch *watch, struct session *session)
{
	if (!reap(watch, WNOHANG) && session->phase == PHASE_RUNNING)
		session_interrupt(session);
	return watch->report && !watch->child && session->phase == PHASE_RUNNING &&
	       !session->interruptions && clock_steady_ns() >= watch->due_ns;
}

void rdma_watch_stop(struct rdma_watch *watch)
{
	reap(watch, 0);
	screen_close(&watch->screen);
}

int rdma_watch_write_last(const struct rdma_watch *watch, struct error *err)
{
	return watch->redraws ? watch->report(watch->context, stdout, err)
			      : write_report(watch, err);
}
