/* The accounts, for people and for scripts written against tcpdump. */
#ifndef RCAP_CLI_REPORT_H
#define RCAP_CLI_REPORT_H

#include "engine/accounts.h"

/* tcpdump's three counts, on three lines or on one, and where any loss was. */
void report_summary(const struct accounts *accounts, bool one_line);

/* Replaces the contents of an open file, and closes it. */
int report_json(const struct accounts *accounts, int fd, const char *path, struct error *err);

enum meter_kind { METER_NONE, METER_LIVE, METER_PROGRESS, METER_COUNT };

/* The line that is redrawn while a capture runs. */
struct meter {
	enum meter_kind kind;
	uint64_t started_ns, drawn_ns;
	uint64_t packets, bytes; /* when it was last drawn */
};

void meter_start(struct meter *meter, enum meter_kind kind);
bool meter_is_due(const struct meter *meter);
void meter_draw(struct meter *meter, const struct accounts *accounts);
void meter_erase(const struct meter *meter);

#endif
