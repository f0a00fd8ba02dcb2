/*
 * What a file system has free, and whether removing files is raising it. Some show the space of a
 * removed file only seconds later. Where a snapshot or a reader holds the file, it never comes.
 * Makes no system call, and starts as zeros. For one thread at a time.
 */
#ifndef RCAP_WRITER_RETENTION_FREE_SPACE_H
#define RCAP_WRITER_RETENTION_FREE_SPACE_H

#include <stdbool.h>
#include <stdint.h>

/* The fields are the module's. */
struct free_space {
	uint64_t seen_bytes;
	/* Removals that have yet to show, what was free before them, and rcap's writes since. */
	uint64_t files, removed_bytes, before_bytes, written_bytes, since_ns;
	unsigned doublings; /* of how many such files are allowed */
	unsigned probes;    /* one more file each, ever more rarely */
};

/* Takes a reading, with what rcap has written since the last. */
void free_space_see(struct free_space *space, uint64_t free_bytes, uint64_t written_bytes);
/* A file of this size was removed since the last reading. */
void free_space_removed(struct free_space *space, uint64_t bytes, uint64_t now_ns);

/* The last reading, and what may still be expected to show. */
uint64_t free_space_expected(const struct free_space *space, uint64_t now_ns);
/* False while too many removals have not shown. */
bool free_space_may_remove(const struct free_space *space, uint64_t now_ns);
/* How long a removal has not shown; 0 if all have. */
uint64_t free_space_wait_ns(const struct free_space *space, uint64_t now_ns);
/* Whether that is longer than any file system takes. */
bool free_space_is_held(const struct free_space *space, uint64_t now_ns);

#endif
