/*
 * A few link types have headers in the byte order of their file. rcap writes in host order, so it
 * converts them as it reads, as libpcap does. Any thread may call.
 */
#ifndef RCAP_FORMAT_PCAP_HOST_ORDER_H
#define RCAP_FORMAT_PCAP_HOST_ORDER_H

#include "base/net/packet.h"

#include <stddef.h>

/* For packets from a file in the other byte order. It changes their bytes in place. */
void batch_to_host_order(const struct batch *batch);

/* Changes the byte order of `count` adjacent fields, each of `bytes`. */
void reverse_fields(uint8_t *at, size_t bytes, size_t count);

#endif
