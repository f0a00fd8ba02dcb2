/*
 * Finds the files that were removed before they were shipped. Each sidecar names the file before
 * it, which must be in the table or on the disk. A loss becomes a row of the table, so it is
 * counted once, and searches know of it. For the thread of the channel.
 */
#ifndef RCAP_FLEET_SHIP_LOSSES_H
#define RCAP_FLEET_SHIP_LOSSES_H

#include "fleet/ship/channel.h"

enum { LOSSES_RECENT_MAX = 256, LOSSES_AWAITED_MAX = 32 };

/* A file that must be accounted for, with all before it. */
struct predecessor {
	char directory[PATH_MAX];
	uint64_t sequence;
	uint64_t first_sequence, since_ns; /* of the first file that was met there */
	uint64_t until_ns;		   /* where the next begins */
	char name[NAME_MAX + 1];	   /* if it is still on the disk */
};

/* Starts as zeroes. */
struct loss_finder {
	uint64_t recent[LOSSES_RECENT_MAX]; /* hashes of files that have a row, or soon will */
	size_t recent_count;
	/* Files that a later one has overtaken, such as one that could not be read. */
	struct predecessor awaited[LOSSES_AWAITED_MAX];
	size_t awaited_count;
};

/* Before the file's row is added, and again in each run, since `awaited` ends with it. */
int losses_check_before(struct loss_finder *finder, struct ship_channel *channel,
			const struct followed_directory *directory,
			const struct shipped_file *file);
void losses_note_listed(struct loss_finder *finder, const char *directory, uint64_t sequence);
void losses_forget_listed(struct loss_finder *finder);
/* For losses that no later file tells of. */
int losses_check_rest(struct loss_finder *finder, struct ship_channel *channel,
		      struct ship_backlog *backlog);

#endif
