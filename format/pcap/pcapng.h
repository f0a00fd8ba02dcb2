/*
 * Builds the pcapng blocks that surround the packets, in the caller's buffer. Each function returns
 * the bytes that it wrote. Any thread may call.
 */
#ifndef RCAP_FORMAT_PCAP_PCAPNG_H
#define RCAP_FORMAT_PCAP_PCAPNG_H

#include "base/net/link.h"
#include "format/pcap/options.h"

enum {
	PCAPNG_BLOCK_MAX = 68 * 1024, /* of those written here: an option holds under 64 KiB */
	PCAPNG_STATISTICS_MAX = 512,
};

/* For one interface, over the time that one file was open. */
struct pcapng_statistics {
	uint64_t start_ns, end_ns;
	uint64_t lost_in_adapter, lost_in_kernel, lost_in_buffers;
	struct loss_detail detail;
};

size_t pcapng_section(uint8_t block[PCAPNG_BLOCK_MAX]);
size_t pcapng_interface(uint8_t block[PCAPNG_BLOCK_MAX], const struct link *link, uint32_t snaplen,
			uint64_t tick_ns, const char *filter);
size_t pcapng_statistics(uint8_t block[PCAPNG_STATISTICS_MAX], unsigned link, uint64_t tick_ns,
			 const struct pcapng_statistics *statistics);

#endif
