/*
 * The statistics of `rcap run` in Prometheus's text format. docs/monitoring.md lists the names. Any
 * thread may call.
 */
#ifndef RCAP_ENGINE_STATS_METRICS_H
#define RCAP_ENGINE_STATS_METRICS_H

#include "engine/stats/stats.h"

/* Text for the caller to free, or NULL if there is no memory. stats->rules must be set. */
char *metrics_text(const struct stats *stats);

#endif
