#include "cli/term/screen.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/units.h"

#define ENTER_SCREEN "\033[?1049h"
#define LEAVE_SCREEN "\033[?1049l"
#define GO_HOME "\033[H"
#define ERASE_LINE "\033[2K"
#define ERASE_BELOW "\033[J"
/* In case a character is wider than one column. */
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

enum { DEFAULT_ROWS = 24, DEFAULT_COLUMNS = 80 };

static bool is_in_foreground(void)
{
	pid_t foreground = tcgetpgrp(STDOUT_FILENO);

	return foreground < 0 || foreground == getpgrp();
}

bool screen_is_available(void)
{
	const char *kind = getenv("TERM");

	return isatty(STDOUT_FILENO) && is_in_foreground() && !(kind && !strcmp(kind, "dumb"));
}

static bool send_control(const char *control)
{
	return is_in_foreground() && write(STDOUT_FILENO, control, strlen(control)) > 0;
}

/* Ctrl-Z gives the shell its own screen, until `fg`. */
static void suspend(int number)
{
	int code = errno;

	(void)number;
	send_control(WRAP_ON LEAVE_SCREEN);
	raise(SIGSTOP);
	send_control(ENTER_SCREEN);
	errno = code;
}

void screen_open(struct screen *screen)
{
	int held_fd = isatty(STDERR_FILENO) ? memfd_create("messages", MFD_CLOEXEC) : -1;

	*screen = (struct screen){ .is_open = true, .stderr_fd = -1 };
	if (held_fd >= 0) {
		if ((screen->stderr_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0)
			dup2(held_fd, STDERR_FILENO);
		close(held_fd);
	}
	send_control(ENTER_SCREEN);
	sigaction(SIGTSTP, &(struct sigaction){ .sa_handler = suspend, .sa_flags = SA_RESTART },
		  NULL);
}

void screen_close(struct screen *screen)
{
	char text[BUFSIZ];
	ssize_t bytes;
	off_t at = 0;

	if (!screen->is_open)
		return;
	screen->is_open = false;
	signal(SIGTSTP, SIG_DFL);
	send_control(WRAP_ON LEAVE_SCREEN);
	if (screen->stderr_fd < 0)
		return;
	while ((bytes = pread(STDERR_FILENO, text, sizeof(text), at)) > 0 &&
	       (bytes = write(screen->stderr_fd, text, (size_t)bytes)) > 0)
		at += bytes;
	dup2(screen->stderr_fd, STDERR_FILENO);
	close(screen->stderr_fd);
}

/* What of a text goes on one row of the screen. */
struct screen_row {
	const char *start;
	int bytes;
};

/* Takes it off the front of the text. Two spaces between words make a line a row of a table. */
static struct screen_row take_row(const char **text, unsigned columns)
{
	const char *start = *text, *line_end = strchrnul(start, '\n'), *end = start;
	const char *words = start + strspn(start, " ");

	for (unsigned used = 0; end < line_end && used < columns; used++)
		while ((*++end & 0xc0) == 0x80)
			;
	/* Even in a table, since a part of a number would be misread. */
	if (end < line_end && end > words)
		end = memrchr(words, ' ', (size_t)(end - words) + 1) ?: end;
	if (end == line_end || memmem(words, (size_t)(line_end - words), "  ", 2))
		*text = line_end + (*line_end == '\n');
	else
		*text = end + (*end == ' ');
	return (struct screen_row){ start, (int)(end - start) };
}

/* Takes a paragraph off the front of the text, with the empty lines after it. Returns its rows. */
static unsigned take_paragraph(const char **text, unsigned columns)
{
	unsigned rows = 0;

	for (; **text && **text != '\n'; rows++)
		take_row(text, columns);
	*text += strspn(*text, "\n");
	return rows;
}

/* The rows that the text takes, if no paragraph has more than `most`, or the first twice that. */
static unsigned count_rows(const char *text, unsigned columns, unsigned most)
{
	unsigned total = 0;

	for (unsigned limit = 2 * most; *text; limit = most) {
		unsigned rows = take_paragraph(&text, columns);

		total += MIN(rows, limit) + (*text != '\0');
	}
	return total;
}

struct screen_pen {
	unsigned rows_left, columns;
};

/* The last row stays empty, so that nothing scrolls. */
static void draw_row(struct screen_pen *pen, const char *text)
{
	struct screen_row row = take_row(&text, pen->columns);

	if (!pen->rows_left)
		return;
	pen->rows_left--;
	printf(ERASE_LINE "%.*s\n", row.bytes, row.start);
}

static void draw_paragraph(struct screen_pen *pen, const char *text, unsigned rows, unsigned most)
{
	unsigned shown = rows > most ? most - 1 : rows;
	char note[48];

	for (unsigned i = 0; i < shown; i++) {
		draw_row(pen, text);
		take_row(&text, pen->columns);
	}
	snprintf(note, sizeof(note), "... %u more line%s", rows - shown, plural(rows - shown));
	if (shown < rows)
		draw_row(pen, note);
}

void screen_draw(const char *text)
{
	struct winsize size = { 0 };
	struct screen_pen pen;
	unsigned most;

	if (!is_in_foreground())
		return;
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	pen = (struct screen_pen){ (size.ws_row ?: DEFAULT_ROWS) - 1u,
				   size.ws_col ?: DEFAULT_COLUMNS };
	most = MAX(pen.rows_left, 2);
	while (most > 2 && count_rows(text, pen.columns, most) > pen.rows_left)
		most--;
	fputs(WRAP_OFF GO_HOME, stdout);
	for (unsigned limit = 2 * most; *text; limit = most) {
		const char *paragraph = text;
		unsigned rows = take_paragraph(&text, pen.columns);

		draw_paragraph(&pen, paragraph, rows, limit);
		if (*text)
			draw_row(&pen, "");
	}
	fputs(ERASE_BELOW WRAP_ON, stdout);
}
