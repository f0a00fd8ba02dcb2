/*
 * The kernel source, which works on any interface: a packet socket with a TPACKET_V3 ring for each
 * worker, in one fanout group (packet(7)). The mlx5 source uses one too, for what its flow rules
 * cannot see. For the control thread; capture/source.h gives the life cycle.
 */
#ifndef RCAP_CAPTURE_PACKET_KERNEL_H
#define RCAP_CAPTURE_PACKET_KERNEL_H

#include "capture/source.h"

/* Needs CAP_NET_RAW. Fills queues[worker][0]. Its service() fails once the interface is gone. */
struct source *kernel_source_open(const struct live_config *config, struct error *err);

/* The same, but a PACKET_FANOUT_CBPF program picks each packet's worker, unless it is empty. */
struct source *kernel_source_open_with_fanout(const struct live_config *config,
					      const struct sock_fprog *fanout, struct error *err);

#endif
