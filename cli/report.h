/* The accounts, for people and for scripts written against tcpdump. */
#ifndef RCAP_CLI_REPORT_H
#define RCAP_CLI_REPORT_H

#include "engine/accounts.h"

/* tcpdump's three counts, on three lines or on one, and where any loss was. */
void report_summary(const struct accounts *accounts, bool one_line);

/* Replaces the contents of an open file, and closes it. */
int report_json(const struct accounts *accounts, int fd, const char *path, struct error *err);

#endif
