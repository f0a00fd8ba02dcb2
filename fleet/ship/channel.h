/*
 * One thread's way to the two servers. It gathers rows of the table of files, since the server
 * wants few inserts, and lets the other threads know of each failure.
 */
#ifndef RCAP_FLEET_SHIP_CHANNEL_H
#define RCAP_FLEET_SHIP_CHANNEL_H

#include "fleet/clickhouse/files.h"
#include "fleet/ship/state.h"

enum { NAMES_PER_QUERY = 256 };

/* The owner sets the first three, and zeroes the rest. */
struct ship_channel {
	struct ship_state *state;
	enum ship_kind kind;
	struct clickhouse *db;

	struct ship_counts counts;
	uint64_t failures;
	struct shipped_files rows; /* not sent yet */
	bool has_dropped_rows;	   /* for the owner to clear */
	bool has_met_own_uploads;
};

/* These return -1. */
int channel_database_failed(struct ship_channel *channel, const struct error *err);
int channel_store_failed(struct ship_channel *channel, const struct error *err);

/* Selects among this recorder's files of the channel's kind. */
int channel_select(struct ship_channel *channel, struct shipped_query query,
		   struct shipped_files *found);
/* Copies the row, and fills in its recorder and kind. */
int channel_add(struct ship_channel *channel, const struct shipped_file *row);
/* Sends the rows, or else drops them. */
int channel_flush(struct ship_channel *channel);

/* Tells the watchdog that the thread is alive. The context is the channel. */
void channel_note_progress(void *context);

#endif
