/* The kernel source: a TPACKET_V3 ring for each worker, in one symmetric fanout group. */
#ifndef RCAP_CAPTURE_PACKET_KERNEL_H
#define RCAP_CAPTURE_PACKET_KERNEL_H

#include "capture/source.h"

/* Needs CAP_NET_RAW. Fills queues[worker][0]. Its service() fails once the interface is gone. */
struct source *kernel_source_open(const struct live_config *config, struct error *err);

#endif
