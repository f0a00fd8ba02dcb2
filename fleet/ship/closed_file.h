/* Learns what a closed file of a recording holds, and what tells it from others. Any thread may
 * call. */
#ifndef RCAP_FLEET_SHIP_CLOSED_FILE_H
#define RCAP_FLEET_SHIP_CLOSED_FILE_H

#include "base/error.h"
#include "engine/flows/minutes.h"
#include "writer/archive/name.h"
#include "writer/archive/sidecar.h"

struct recorded_name {
	char original[NAME_MAX + 1]; /* before a hook compressed the file */
	bool is_copy;
	size_t output_length; /* 0 unless `rcap run` named it, and then `archive` is zeroes */
	struct archive_name archive;
};

void recorded_name_read(struct recorded_name *parsed, const char *directory, const char *name);

struct examined_file {
	char path[PATH_MAX], sidecar_path[PATH_MAX];
	struct recorded_name name;
	int fd;
	uint64_t bytes, modified_ns;
	/*
	 * It is stored, so its making must never change. It is the same wherever the file lies, and
	 * after a hook has compressed it. With no sidecar, it is also the same after it has grown.
	 */
	uint64_t identity;
	struct time_span span;
	bool has_sidecar;
	struct sidecar sidecar;
	uint64_t index_bytes; /* 0 unless its index is sound and finished */
	bool is_damaged;      /* as far as is known without reading all of it */
	struct error damage;
};

/* Fails with ENOENT if it is gone, and with ESTALE if it is changing. Close it either way. */
int closed_file_examine(struct examined_file *file, const char *directory, const char *name,
			bool has_flows, struct error *err);
/* Fails as above, if its name no longer leads to what was examined. */
int closed_file_check(const struct examined_file *file, struct error *err);
void closed_file_close(struct examined_file *file);
/* The time of its first packets or record, or TIME_NEVER if none can be read. */
uint64_t closed_file_start_ns(const char *directory, const char *name, bool has_flows);

#endif
