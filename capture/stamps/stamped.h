/*
 * The kernel path with a card's hardware timestamps. It wraps a kernel source, and pairs the card's
 * PTP clock with the host's as the mlx5 source does. For the control thread.
 */
#ifndef RCAP_CAPTURE_STAMPS_STAMPED_H
#define RCAP_CAPTURE_STAMPS_STAMPED_H

#include "capture/source.h"

/* Gives a plain kernel source without adapter_stamps, or with a warning if the card has none. */
struct source *stamped_source_open(const struct live_config *config, struct error *err);

#endif
