/*
 * The flow files and the captures that -r names, and what their names and sidecars say of them.
 * The caller owns the struct. Once it is filled, any thread may read it.
 */
#ifndef RCAP_ENGINE_FLOWS_CATALOG_H
#define RCAP_ENGINE_FLOWS_CATALOG_H

#include "capture/file/directory.h"
#include "engine/flows/minutes.h"
#include "writer/archive/name.h"
#include "writer/archive/sidecar.h"

struct stored_file {
	char *path;
	bool has_flows; /* or else packets */
	bool is_listed; /* in a directory */
	bool is_wanted; /* for the catalog's owner to set */
	uint64_t
		key; /* tells files of one name apart, in a catalog that was not read from a disk */
	uint64_t bytes;
	struct time_span span; /* it holds nothing outside this, which may be all of time */

	/* If `rcap run` named it. */
	const char *output; /* in the path, or else "" */
	size_t output_length;
	unsigned output_number; /* flow files of the same output name share one */
	struct archive_name name;
	dev_t device; /* of the recording, the directory above its own; or else of the file */
	ino_t inode;

	bool has_sidecar;
	struct sidecar sidecar;
};

/* Starts as all zeroes. The flow files come first, by output and then in the order of writing. */
struct catalog {
	struct stored_file *files;
	size_t count, capacity, flow_count;
};

/* It opens no pipe. What cannot be looked at counts as a capture, so that reading it tells why. */
int catalog_fill(struct catalog *catalog, const char *const *paths, unsigned count,
		 struct error *err);
/*
 * The other way to fill it, for files that are known from a list. Of `file`, it needs the path,
 * which it copies, `has_flows`, `key`, `bytes`, `span`, the sidecar, and a number for its recording
 * as `inode`. After the last, call catalog_sort().
 */
int catalog_add_known(struct catalog *catalog, struct stored_file file, struct error *err);
void catalog_sort(struct catalog *catalog);
void catalog_destroy(struct catalog *catalog);

/* NULL if that path is no capture of the catalog's. */
const struct stored_file *catalog_capture(const struct catalog *catalog, const char *path);
/* From the first packet of any capture to the last. */
struct time_span catalog_packet_span(const struct catalog *catalog);

static inline bool same_recording(const struct stored_file *a, const struct stored_file *b)
{
	return a->inode && a->inode == b->inode && a->device == b->device;
}

#endif
