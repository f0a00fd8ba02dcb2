#include "cli/term/console.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/escape.h"
#include "base/log_limit.h"
#include "cli/term/journal.h"

#define ERASE_LINE "\r\033[K"

enum { LINE_BYTES = 8192 };

/* There is one standard error, so its state is the process's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_is_shown, is_journal;
static struct log_limit limit;

/* Accepts NULL. */
static void show_lines(enum priority priority, const char *prefix, const char *lines)
{
	if (!lines)
		return;
	pthread_mutex_lock(&lock);
	if (is_journal)
		journal_print(priority, lines);
	else
		fprintf(stderr, "%s%s%s", status_is_shown ? ERASE_LINE : "", prefix, lines);
	status_is_shown = false;
	pthread_mutex_unlock(&lock);
}

static void say_line(enum priority priority, const char *line)
{
	char shown[ESCAPE_GROWTH * LINE_BYTES + 1];

	escape_text(line, shown, sizeof(shown) - 1);
	memcpy(shown + strlen(shown), "\n", 2);
	show_lines(priority, "rcap: ", shown);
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
	char line[ESCAPE_GROWTH * LOG_SAMPLE_MAX + 64];
	size_t used = (size_t)snprintf(line, sizeof(line),
				       "suppressed %" PRIu64 " more like this: ", count);

	escape_text(latest, line + used, sizeof(line) - used);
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

void console_warn(const char *fmt, ...)
{
	char line[LINE_BYTES] = "warning: ";
	va_list args;

	va_start(args, fmt);
	vsnprintf(line + strlen(line), sizeof(line) - strlen(line), fmt, args);
	va_end(args);
	say_line(PRIORITY_WARNING, line);
}

void console_diagnostics(const struct diagnostics *diagnostics)
{
	const char *text = diagnostics->text;
	char *lines = NULL;
	size_t bytes;
	FILE *out;

	if (!text || !(out = open_memstream(&lines, &bytes)))
		return;
	escape_print_lines(out, text);
	fclose(out);
	show_lines(diagnostics->errors ? PRIORITY_ERROR : PRIORITY_WARNING, "", lines);
	free(lines);
}

char *console_error_text(const struct error *err)
{
	char text[ERROR_TEXT_MAX], *lines = NULL;
	size_t bytes;
	FILE *out = open_memstream(&lines, &bytes);

	if (!out)
		return NULL;
	fputs("rcap: ", out);
	escape_print(out, error_text(err, text));
	if (err->remedy) {
		fputs("\n      ", out);
		escape_print(out, err->remedy);
	}
	fputc('\n', out);
	fclose(out);
	return lines;
}

int console_error(const struct error *err)
{
	char text[ERROR_TEXT_MAX], *lines = console_error_text(err);

	if (lines)
		show_lines(PRIORITY_ERROR, "", lines);
	else /* it may be the very error that memory has run out */
		say_line(PRIORITY_ERROR, error_text(err, text));
	free(lines);
	return EXIT_FAILURE;
}

void console_status(const char *line)
{
	char shown[LINE_BYTES];
	struct winsize size;

	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) || !size.ws_col)
		size.ws_col = 80;
	pthread_mutex_lock(&lock);
	if (*line || status_is_shown)
		fprintf(stderr, ERASE_LINE "%s",
			escape_text(line, shown, MIN(sizeof(shown), size.ws_col)));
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
