#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, int code, const char *remedy, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(err->what, sizeof(err->what), fmt, args);
	va_end(args);
	err->kind = ERROR_OTHER;
	err->code = code;
	err->remedy = remedy;
}

const char *error_text(const struct error *err, char text[ERROR_TEXT_MAX])
{
	char buffer[128];

	snprintf(text, ERROR_TEXT_MAX, "%s%s%s", err->what, err->code ? ": " : "",
		 err->code ? strerror_r(err->code, buffer, sizeof(buffer)) : "");
	return text;
}

void notify(const struct notifier *notifier, const char *fmt, ...)
{
	char line[2 * ERROR_TEXT_MAX];
	va_list args;

	if (!notifier)
		return;
	va_start(args, fmt);
	vsnprintf(line, sizeof(line), fmt, args);
	va_end(args);
	notifier->say(notifier->context, line);
}
