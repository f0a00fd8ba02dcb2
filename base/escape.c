#include "base/escape.h"

#include <string.h>
#include <unicode/utf8.h>

#include "base/text_file.h"

#define SHELL_PLAIN "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789%+,-./:=@_"

/* One character as it is printed. */
struct shown {
	char text[ESCAPE_GROWTH * U8_MAX_LENGTH + 1];
	bool is_escaped;
};

/* Moves *text past its first character. */
static struct shown show_next(const char **text)
{
	const char *from = *text;
	struct shown shown = { 0 };
	uint32_t code = text_next(text);
	size_t bytes = (size_t)(*text - from);

	shown.is_escaped = !text_is_printable(code);
	if (!shown.is_escaped)
		memcpy(shown.text, from, bytes);
	else if (code == '\n' || code == '\r' || code == '\t')
		memcpy(shown.text, code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t", 3);
	else
		for (size_t i = 0; i < bytes; i++)
			snprintf(shown.text + ESCAPE_GROWTH * i, ESCAPE_GROWTH + 1, "\\x%02x",
				 (uint8_t)from[i]);
	return shown;
}

const char *escape_text(const char *text, char *buffer, size_t bytes)
{
	size_t used = 0;

	while (*text) {
		struct shown shown = show_next(&text);
		size_t length = strlen(shown.text);

		if (used + length >= bytes)
			break;
		memcpy(buffer + used, shown.text, length);
		used += length;
	}
	buffer[used] = '\0';
	return buffer;
}

void escape_print(FILE *out, const char *text)
{
	while (*text)
		fputs(show_next(&text).text, out);
}

void escape_print_lines(FILE *out, const char *text)
{
	while (*text)
		if (*text == '\n')
			fputc(*text++, out);
		else
			fputs(show_next(&text).text, out);
}

static bool needs_escapes(const char *text)
{
	while (*text)
		if (show_next(&text).is_escaped)
			return true;
	return false;
}

/*
 * Inside '...' nothing is special, so a quote is written as '\''. Escapes need $'...', in which a
 * quote or a backslash takes a backslash.
 */
void escape_print_for_shell(FILE *out, const char *word)
{
	bool escapes = needs_escapes(word);

	if (*word && !word[strspn(word, SHELL_PLAIN)]) {
		fputs(word, out);
		return;
	}
	fputs(escapes ? "$'" : "'", out);
	while (*word) {
		if (*word == '\'' && !escapes)
			fputs("'\\'", out);
		else if ((*word == '\'' || *word == '\\') && escapes)
			fputc('\\', out);
		fputs(show_next(&word).text, out);
	}
	fputc('\'', out);
}

int escape_for_column(const char *text, char *buffer, size_t bytes)
{
	const char *at = escape_text(text, buffer, bytes);
	int width = 0;

	for (; *at; width++)
		text_next(&at);
	return width;
}
