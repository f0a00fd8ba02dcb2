/*
 * The statistics as text, for people and for scripts written against tcpdump. For the control
 * thread.
 */
#ifndef RCAP_CLI_TERM_REPORT_H
#define RCAP_CLI_TERM_REPORT_H

#include "engine/stats/stats.h"

/* tcpdump's three counts, on three lines or on one, and where any loss was. */
void report_summary(const struct stats *stats, bool one_line);
/* A line for each count of the stages that is not 0. The summary includes them. */
void report_stages(const struct stats *stats, bool only_warnings);

enum { REPORT_LOSS_TEXT_MAX = 256 };

/* For a status line: "0 lost", and then each other kind of loss that there has been. */
const char *report_loss_text(const struct stats *stats, char text[REPORT_LOSS_TEXT_MAX]);

#endif
