/*
 * Lists captures that are in the store but not in the table: those that were uploaded while
 * ClickHouse was down and have left the disk since, or all once the tables were lost. For the
 * thread of the channel.
 */
#ifndef RCAP_FLEET_SHIP_ADOPT_H
#define RCAP_FLEET_SHIP_ADOPT_H

#include "fleet/ship/channel.h"

struct adoption {
	struct time_span starts; /* it looks at the captures that begin in this */
	/* If set, only at those of this output, from one sequence number to another. */
	const char *output;
	uint64_t first_sequence, last_sequence;

	uint64_t files; /* that it has listed, now or earlier */
};

/* The rows name no series, since a key does not tell which stripe its file came from. */
int adopt_captures(struct ship_channel *channel, struct adoption *adoption);

#endif
