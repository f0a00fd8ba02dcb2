/* Reads flow files on all cores. For the main thread. */
#ifndef RCAP_ENGINE_FLOWS_SCAN_H
#define RCAP_ENGINE_FLOWS_SCAN_H

#include "capture/file/unread.h"
#include "engine/flows/catalog.h"
#include "engine/flows/record_filter.h"

struct flow_scan {
	const struct catalog *catalog; /* its wanted flow files are read, the last first */
	const struct record_filter *filter;
	/* Gets what matches, on one thread at a time. It returns false to end the scan. */
	bool (*take)(void *context, const struct stored_file *file,
		     const struct flow_record *record);
	void *context;
	struct unread *unread; /* gets each file that could not be read whole */
};

void flow_scan_run(const struct flow_scan *scan);

#endif
