/* The line on standard error that is redrawn while a capture runs. For the control thread. */
#ifndef RCAP_CLI_TERM_METER_H
#define RCAP_CLI_TERM_METER_H

#include "engine/stats/stats.h"

enum meter_kind {
	METER_NONE,
	METER_LIVE,	/* counts, rates and losses */
	METER_PROGRESS, /* a bar, for -r */
	METER_COUNT,	/* tcpdump's "Got N", for -v with -w */
};

struct meter {
	enum meter_kind kind;
	uint64_t started_ns, drawn_ns;
	uint64_t packets, bytes; /* when it was last drawn */
};

void meter_start(struct meter *meter, enum meter_kind kind);
bool meter_is_due(const struct meter *meter);
void meter_draw(struct meter *meter, const struct stats *stats);
void meter_erase(const struct meter *meter);

#endif
