#include "cli/console.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/log_limit.h"
#include "cli/journal.h"

#define ERASE_LINE "\r\033[K"

enum { LINE_BYTES = 8192 };

/* There is one standard error, so its state is the process's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_is_shown, is_journal;
static struct log_limit limit;

static void say_line(enum priority priority, const char *line)
{
	pthread_mutex_lock(&lock);
	if (is_journal)
		journal_print(priority, line);
	else
		fprintf(stderr, "%srcap: %s\n", status_is_shown ? ERASE_LINE : "", line);
	status_is_shown = false;
	pthread_mutex_unlock(&lock);
}

static void say_notice(void *context, const char *line)
{
	bool admitted;

	(void)context;
	pthread_mutex_lock(&lock);
	admitted = !is_journal || log_limit_admit(&limit, line, clock_steady_ns());
	pthread_mutex_unlock(&lock);
	if (admitted)
		say_line(PRIORITY_WARNING, line);
}

const struct notifier console_notifier = { say_notice, NULL };

void console_suit_journal(void)
{
	is_journal = journal_is_stderr();
}

static void tell_suppressed(uint64_t count, const char *latest)
{
	char line[LOG_SAMPLE_MAX + 64];

	snprintf(line, sizeof(line), "suppressed %" PRIu64 " more like this: %s", count, latest);
	journal_print(PRIORITY_WARNING, line);
}

void console_tell_suppressed(uint64_t now_ns)
{
	pthread_mutex_lock(&lock);
	log_limit_expire(&limit, now_ns, tell_suppressed);
	pthread_mutex_unlock(&lock);
}

void console_say(const char *fmt, ...)
{
	char line[LINE_BYTES];
	va_list args;

	va_start(args, fmt);
	vsnprintf(line, sizeof(line), fmt, args);
	va_end(args);
	say_line(PRIORITY_INFO, line);
}

void console_text(const char *text)
{
	if (!text)
		return;
	console_status("");
	if (is_journal)
		say_line(PRIORITY_INFO, text);
	else
		fputs(text, stderr);
}

int console_error(const struct error *err)
{
	char text[ERROR_TEXT_MAX], line[LINE_BYTES];

	snprintf(line, sizeof(line), "%s%s%s", error_text(err, text), err->remedy ? "\n      " : "",
		 err->remedy ? err->remedy : "");
	say_line(PRIORITY_ERROR, line);
	return EXIT_FAILURE;
}

void console_status(const char *line)
{
	struct winsize size;

	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) || !size.ws_col)
		size.ws_col = 80;
	pthread_mutex_lock(&lock);
	if (*line || status_is_shown)
		fprintf(stderr, ERASE_LINE "%.*s", size.ws_col - 1, line);
	status_is_shown = *line;
	pthread_mutex_unlock(&lock);
}

int console_flush_output(void)
{
	static _Atomic int failure;

	if (fflush(stdout) && errno != EPIPE)
		failure = errno;
	return failure;
}
