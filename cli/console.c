#include "cli/console.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ERASE_LINE "\r\033[K"

/* There is one standard error, so its state is the process's. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool status_is_shown;

static void say_line(void *context, const char *line)
{
	(void)context;
	pthread_mutex_lock(&lock);
	fprintf(stderr, "%srcap: %s\n", status_is_shown ? ERASE_LINE : "", line);
	status_is_shown = false;
	pthread_mutex_unlock(&lock);
}

const struct notifier console_notifier = { say_line, NULL };

void console_say(const char *fmt, ...)
{
	char line[8192];
	va_list args;

	va_start(args, fmt);
	vsnprintf(line, sizeof(line), fmt, args);
	va_end(args);
	say_line(NULL, line);
}

void console_text(const char *text)
{
	if (!text)
		return;
	console_status("");
	fputs(text, stderr);
}

int console_error(const struct error *err)
{
	char text[ERROR_TEXT_MAX];

	console_say("%s%s%s", error_text(err, text), err->remedy ? "\n      " : "",
		    err->remedy ? err->remedy : "");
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
