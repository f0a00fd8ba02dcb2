/*
 * A numbered series of -w that --keep holds within its limits. It removes only files that its
 * manifest lists, and that are still what the manifest says. For one thread.
 */
#ifndef RCAP_WRITER_RETENTION_KEPT_SERIES_H
#define RCAP_WRITER_RETENTION_KEPT_SERIES_H

#include "writer/file/names.h"
#include "writer/retention/policy.h"

/* Takes over the series from names_new(), even on failure, and removes what no longer fits. */
struct series *kept_series_new(struct series *names, const char *pattern,
			       const struct retention_policy *policy, const struct hook_queue *hook,
			       const struct notifier *notifier, struct error *err);

#endif
