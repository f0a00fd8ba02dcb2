/*
 * The list of the files that rcap wrote in one series of -w, which is what lets --keep remove them
 * in a later run. It is a hidden file in the deepest directory that all of the series' names share.
 * docs/outputs.md gives its format. For one thread.
 */
#ifndef RCAP_WRITER_RETENTION_MANIFEST_H
#define RCAP_WRITER_RETENTION_MANIFEST_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct manifest_entry {
	const char *path;
	uint64_t number;	    /* in its name */
	uint64_t bytes, written_ns; /* both 0 while it is open */
	uint64_t first_ns, last_ns;
};

struct manifest;

/* Makes it if it is missing. Fails if another rcap has it, or if it cannot be trusted. */
struct manifest *manifest_open(const char *pattern, bool dated, struct error *err);
void manifest_close(struct manifest *manifest);

/*
 * Calls `take` with the last entry for each name, newest first. The entry lasts for the call.
 * Stops with -1 when `take` returns false, for want of memory.
 */
int manifest_read(struct manifest *manifest,
		  bool (*take)(void *context, const struct manifest_entry *entry), void *context,
		  struct error *err);

void manifest_append(struct manifest *manifest, const struct manifest_entry *entry);
/* Whether it has grown far past this many files, or has missed an entry. */
bool manifest_needs_rewrite(const struct manifest *manifest, uint64_t files);
/* Replaces it with what `fill` appends. After a failure it is as it was. */
int manifest_rewrite(struct manifest *manifest, void (*fill)(void *context), void *context,
		     struct error *err);

#endif
