/*
 * Standard error: messages, and beneath them one line that is redrawn in place. Whatever is given
 * is escaped, so a message may hold any name, and is one line. Thread-safe.
 */
#ifndef RCAP_CLI_TERM_CONSOLE_H
#define RCAP_CLI_TERM_CONSOLE_H

#include <stdint.h>

#include "base/error.h"
#include "steer/rules/diagnostic.h"

enum { EXIT_LOSS = 2 };

/* Prints "rcap: LINE". */
extern const struct notifier console_notifier;

void console_say(const char *fmt, ...) PRINTF_LIKE(1, 2);
/* The same, after "warning: ". */
void console_warn(const char *fmt, ...) PRINTF_LIKE(1, 2);
/*
 * Prints the errors and warnings of a rules file. In the journal, all are as urgent as the worst.
 */
void console_diagnostics(const struct diagnostics *diagnostics);
/* Prints the cause and its remedy, and returns EXIT_FAILURE. */
int console_error(const struct error *err);
/* The lines that console_error() prints, for the caller to free. NULL if memory is short. */
char *console_error_text(const struct error *err);

/*
 * If standard error is the journal, lines get priorities and the notifier's are rate-limited from
 * now on. Call it before any thread starts.
 */
void console_suit_journal(void);
/* Says what the limit held back in the periods that are over by then; TIME_NEVER ends them all. */
void console_tell_suppressed(uint64_t now_ns);

/* Draws the line, cut to the terminal's width. An empty one erases it. Only for a terminal. */
void console_status(const char *line);

/*
 * Flushes standard output. Returns the errno value of this or any earlier call that failed, since
 * stdio drops what it could not write; or 0. A reader that has gone is no failure.
 */
int console_flush_output(void);

#endif
