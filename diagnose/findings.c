#include "diagnose/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/escape.h"

void findings_add(struct findings *findings, const char *topic, enum finding_level level,
		  const char *fmt, ...)
{
	va_list args;
	char *text;

	va_start(args, fmt);
	if (!ARRAY_RESERVE(findings->items, findings->capacity, findings->count + 1) ||
	    vasprintf(&text, fmt, args) < 0)
		findings->lacks_memory = true;
	else
		findings->items[findings->count++] = (struct finding){ topic, level, text, NULL };
	va_end(args);
}

void findings_add_error(struct findings *findings, const char *topic, enum finding_level level,
			const char *lead, const struct error *err)
{
	char text[ERROR_TEXT_MAX];

	findings_add(findings, topic, level, "%s%s%s%s", lead, error_text(err, text),
		     err->remedy ? "; " : "", err->remedy ? err->remedy : "");
}

void findings_fix(struct findings *findings, const char *fmt, ...)
{
	va_list args;
	char *fix;

	va_start(args, fmt);
	if (findings->lacks_memory || vasprintf(&fix, fmt, args) < 0)
		findings->lacks_memory = true;
	else
		findings->items[findings->count - 1].fix = fix;
	va_end(args);
}

void findings_free(struct findings *findings)
{
	for (unsigned i = 0; i < findings->count; i++) {
		free(findings->items[i].text);
		free(findings->items[i].fix);
	}
	free(findings->items);
}

bool findings_have(const struct findings *findings, enum finding_level level)
{
	for (unsigned i = 0; i < findings->count; i++)
		if (findings->items[i].level == level)
			return true;
	return false;
}

const char *finding_level_name(enum finding_level level)
{
	static const char *const names[] = { "ok", "note", "not checked", "warning", "problem" };

	return names[level];
}

const char *shell_quote(const char *text, char quoted[QUOTED_MAX])
{
	FILE *out = fmemopen(quoted, QUOTED_MAX, "w");

	*quoted = '\0';
	if (out) {
		fputs(*text == '-' ? "./" : "", out);
		escape_print_for_shell(out, text);
		fclose(out);
	}
	return quoted;
}
