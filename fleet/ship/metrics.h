/* The shipper's statistics in Prometheus's text format. Any thread may call. */
#ifndef RCAP_FLEET_SHIP_METRICS_H
#define RCAP_FLEET_SHIP_METRICS_H

#include "fleet/ship/state.h"

/* Text for the caller to free, or NULL if there is no memory. */
char *ship_metrics_text(const struct ship_config *config, const struct ship_stats *stats);

#endif
