/*
 * How far each file of one directory has come, in eight bytes a file. It only saves asking the
 * servers again, so losing it loses nothing. It starts as zeroes, and is for one thread.
 */
#ifndef RCAP_FLEET_SHIP_PROGRESS_H
#define RCAP_FLEET_SHIP_PROGRESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum file_progress {
	PROGRESS_NONE,
	PROGRESS_FAILED,  /* it is tried again after a while */
	PROGRESS_STORED,  /* it is in the store, and waits for ClickHouse */
	PROGRESS_DONE,	  /* unless it changes */
	PROGRESS_SETTLED, /* and neither will it change, nor its name come again */
};

struct progress_set {
	uint64_t *entries; /* the key's upper bits, whether it was met, and the progress */
	size_t count, sorted, capacity;
};

/* Keys are hashes. For want of memory it notes nothing. */
void progress_note(struct progress_set *set, uint64_t key, enum file_progress progress);

/*
 * A pass over the directory forgets the files that are gone: those that were neither found nor
 * noted between its beginning and its end. Only what was noted before the beginning is found.
 */
void progress_begin_pass(struct progress_set *set);
enum file_progress progress_find(struct progress_set *set, uint64_t key);
void progress_end_pass(struct progress_set *set);

void progress_clear(struct progress_set *set);

#endif
