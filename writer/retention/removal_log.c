#include "writer/retention/removal_log.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/timestamp.h"
#include "base/units.h"

void removal_log_add(struct removal_log *log, uint64_t bytes, uint64_t first_ns, uint64_t last_ns)
{
	log->files++;
	log->bytes += bytes;
	if (first_ns && (!log->first_ns || first_ns < log->first_ns))
		log->first_ns = first_ns;
	log->last_ns = MAX(log->last_ns, last_ns);
}

void removal_log_tell(struct removal_log *log, const struct notifier *notifier, bool warning,
		      const char *subject, const char *reason)
{
	char size[QUANTITY_TEXT_MAX], from[TIMESTAMP_TEXT_MAX], to[TIMESTAMP_TEXT_MAX];
	char span[2 * TIMESTAMP_TEXT_MAX + 32] = "no packets";

	if (!log->files)
		return;
	if (log->last_ns)
		snprintf(span, sizeof(span), "packets from %s to %s",
			 timestamp_format(log->first_ns, from), timestamp_format(log->last_ns, to));
	notify(notifier, "%s%s: removed %" PRIu64 " file%s (%sB) with %s, %s",
	       warning ? "warning: " : "", subject, log->files, plural(log->files),
	       format_quantity((double)log->bytes, size), span, reason);
	*log = (struct removal_log){ 0 };
}
