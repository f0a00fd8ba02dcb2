/*
 * Standard error when it leads to systemd's journal, which reads a priority from "<N>" at the start
 * of each line: sd-daemon(3). console.c calls it under its lock.
 */
#ifndef RCAP_CLI_TERM_JOURNAL_H
#define RCAP_CLI_TERM_JOURNAL_H

#include <stdbool.h>

/* As syslog numbers them. */
enum priority { PRIORITY_ERROR = 3, PRIORITY_WARNING = 4, PRIORITY_INFO = 6 };

bool journal_is_stderr(void);

/* Prints each line of the text with the priority in front. */
void journal_print(enum priority priority, const char *text);

#endif
