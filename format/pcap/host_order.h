/*
 * A few link types have headers in the byte order of their file. rcap writes in host order, so it
 * converts them as it reads, as libpcap does.
 */
#ifndef RCAP_FORMAT_PCAP_HOST_ORDER_H
#define RCAP_FORMAT_PCAP_HOST_ORDER_H

#include "base/net/packet.h"

/* For packets from a file in the other byte order. It changes their bytes in place. */
void batch_to_host_order(const struct batch *batch);

#endif
