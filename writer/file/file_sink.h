/*
 * The sink that writes capture files: one, or a series that rotates by size and by time. Its writer
 * owns it (writer/sink.h).
 */
#ifndef RCAP_WRITER_FILE_FILE_SINK_H
#define RCAP_WRITER_FILE_FILE_SINK_H

#include "base/flow/scope.h"
#include "writer/file/capture_file.h"
#include "writer/file/names.h"
#include "writer/file/period.h"
#include "writer/retention/policy.h"

struct rotation {
	uint64_t bytes;	    /* a file ends with the record that takes it past this; 0: never */
	uint64_t period_ns; /* 0: never */
	enum alignment alignment;
	unsigned files; /* by size, a ring of this many; by time, stop after them; 0: no limit */
};

static inline bool rotation_is_on(const struct rotation *rotation)
{
	return rotation->bytes || rotation->period_ns;
}

struct file_sink_config {
	const char *path;
	int fd; /* if not -1, the one file, already open; the sink closes it */
	struct file_format format;
	struct rotation rotation;
	struct retention_policy policy; /* for the series of `path`; it implies rotation */
	_Atomic uint64_t *bytes_left;	/* a budget for all files, which sinks may share; or NULL */
	uint32_t cutoff_bytes;		/* this and the next two are only for sidecars to report */
	bool headers_only;
	struct flow_scope scope;
	bool replay;	/* periods follow the packets' stamps, not the clock */
	bool eager;	/* flush after every span */
	bool lean;	/* it is one of many, so memory counts for more than compression */
	bool retries;	/* after a failure: say so, count the loss, and try a new file */
	bool secondary; /* not its output's first sink, so it repeats no warning */
	const struct notifier *notifier;
	const struct hook_queue *hook; /* if `closed` submits each file to a hook; or NULL */
	/* Called on the writer's thread for every regular file; must not block. May be NULL. */
	void (*closed)(void *context, const struct closed_file *file);
	void *context;
};

/* How often its files rotate, or 0. An age limit implies a period. */
uint64_t file_sink_period_ns(const struct file_sink_config *config);

/*
 * It takes the series over even on failure, and opens nothing before its start(). The config's
 * pointers, but for the path, must outlive the sink.
 */
struct sink *file_sink_new(const struct file_sink_config *config, struct series *series,
			   struct error *err);

/* The files that it keeps within limits, or NULL. From any thread. */
struct retention *file_sink_retention(struct sink *sink);

#endif
