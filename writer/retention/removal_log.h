/* Sums up removed files, so that one line can say what is gone. Starts as zeros. For one thread. */
#ifndef RCAP_WRITER_RETENTION_REMOVAL_LOG_H
#define RCAP_WRITER_RETENTION_REMOVAL_LOG_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct removal_log {
	uint64_t files, bytes;
	uint64_t first_ns, last_ns; /* of their packets; 0 if they had none */
};

void removal_log_add(struct removal_log *log, uint64_t bytes, uint64_t first_ns, uint64_t last_ns);
/* Says what was added since the last time, if anything. */
void removal_log_tell(struct removal_log *log, const struct notifier *notifier, bool warning,
		      const char *subject, const char *reason);

#endif
