/* The accounts, for people and for scripts written against tcpdump. */
#ifndef RCAP_CLI_TERM_REPORT_H
#define RCAP_CLI_TERM_REPORT_H

#include "engine/stats/accounts.h"

/* tcpdump's three counts, on three lines or on one, and where any loss was. */
void report_summary(const struct accounts *accounts, bool one_line);

enum { REPORT_LOSS_TEXT_MAX = 256 };

/* For a status line: "0 lost", and then each other kind of loss that there has been. */
const char *report_loss_text(const struct accounts *accounts, char text[REPORT_LOSS_TEXT_MAX]);

/* Writes to an open file, and closes it. */
int report_json(const struct accounts *accounts, int fd, const char *path, struct error *err);

#endif
