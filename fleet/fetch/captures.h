/* The shipped captures that a fetch may have to read. The list owns their strings. */
#ifndef RCAP_FLEET_FETCH_CAPTURES_H
#define RCAP_FLEET_FETCH_CAPTURES_H

#include "fleet/clickhouse/files.h"

struct shipped_capture {
	char *url, *recorder;
	char *local_path; /* where it lay in the recording, as far as its name tells */
	struct time_span span;
	bool has_index;
	bool has_unread_sidecar; /* in the store; the rest comes from a sidecar */
	bool is_lossless;
	uint64_t written_bytes, holes, hole_bytes;
};

/* Starts as all zeroes. */
struct shipped_captures {
	struct shipped_capture *all;
	size_t count, capacity;
};

/* It copies the URL and the recorder, and makes the path. */
int shipped_captures_add(struct shipped_captures *list, struct shipped_capture capture,
			 struct error *err);
/* For a capture that is in a store. */
int shipped_captures_add_file(struct shipped_captures *list, const struct shipped_file *file,
			      struct error *err);
/* By recorder, and then as a search of its directory would take them. */
void shipped_captures_sort(struct shipped_captures *list);
void shipped_captures_free(struct shipped_captures *list);

void shipped_capture_note_sidecar(struct shipped_capture *capture, const struct sidecar *sidecar);

#endif
