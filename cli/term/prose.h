/* Prose in columns, for the reports of doctor and selftest. It goes to standard output. */
#ifndef RCAP_CLI_TERM_PROSE_H
#define RCAP_CLI_TERM_PROSE_H

enum { REPORT_COLUMNS = 80 };

/* Goes on from column `indent`, starts each further line there, and ends the last. */
void print_wrapped(const char *text, int indent);

#endif
