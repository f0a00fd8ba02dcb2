#include "format/pcap/pcapng.h"

#include <inttypes.h>
#include <stdio.h>

enum { BLOCK_HEAD = 8, SHB_USERAPPL = 4, IF_FILTER = 11 };

static uint8_t *put32(uint8_t *at, uint32_t value)
{
	return mempcpy(at, &value, sizeof(value));
}

static uint8_t *put_pair(uint8_t *at, uint16_t first, uint16_t second)
{
	return mempcpy(at, (uint16_t[]){ first, second }, 4);
}

static uint8_t *put_padding(uint8_t *at, size_t after_bytes)
{
	return mempcpy(at, "\0\0\0", -after_bytes % 4);
}

static uint8_t *put_option(uint8_t *at, uint16_t code, const void *value, size_t bytes)
{
	return put_padding(mempcpy(put_pair(at, code, (uint16_t)bytes), value, bytes), bytes);
}

static uint8_t *put_text(uint8_t *at, uint16_t code, const char *text)
{
	return *text ? put_option(at, code, text, strlen(text)) : at;
}

/* Adds the end of options, and fills in the type and both sizes. */
static size_t close_block(uint8_t *block, uint32_t type, uint8_t *at)
{
	uint32_t size = (uint32_t)(at - block) + 8;

	put32(put_pair(at, 0, 0), size);
	put32(put32(block, type), size);
	return size;
}

size_t pcapng_section(uint8_t block[PCAPNG_BLOCK_MAX])
{
	uint8_t *at = put_pair(put32(block + BLOCK_HEAD, PCAPNG_BYTE_ORDER), 1, 0);

	at = mempcpy(at, &(int64_t){ -1 }, 8); /* the section's length is not given */
	at = put_text(at, SHB_USERAPPL, "rcap " RCAP_VERSION);
	return close_block(block, PCAPNG_SECTION, at);
}

size_t pcapng_interface(uint8_t block[PCAPNG_BLOCK_MAX], const struct link *link, uint32_t snaplen,
			uint64_t tick_ns, const char *filter)
{
	uint8_t *at = put32(put_pair(block + BLOCK_HEAD, (uint16_t)link->linktype, 0), snaplen);
	size_t filter_bytes = filter ? strlen(filter) : 0;
	char comment[256];

	at = put_text(at, IF_NAME, link->name);
	at = put_option(at, IF_TSRESOL, &(uint8_t){ tick_ns == 1 ? 9 : 6 }, 1);
	if (filter_bytes && filter_bytes < UINT16_MAX) {
		/* A leading zero says that the filter is libpcap's text. */
		at = mempcpy(put_pair(at, IF_FILTER, (uint16_t)(1 + filter_bytes)), "", 1);
		at = put_padding(mempcpy(at, filter, filter_bytes), 1 + filter_bytes);
	}
	if (link->clock) {
		snprintf(comment, sizeof(comment), "clock: %s", link->clock);
		at = put_text(at, OPTION_COMMENT, comment);
	}
	return close_block(block, PCAPNG_INTERFACE, at);
}

size_t pcapng_statistics(uint8_t block[PCAPNG_STATISTICS_MAX], unsigned link, uint64_t tick_ns,
			 const struct pcapng_statistics *statistics)
{
	uint64_t lost_in_host = statistics->lost_in_kernel + statistics->lost_in_buffers;
	uint8_t *at = store_ticks(put32(block + BLOCK_HEAD, link), statistics->end_ns / tick_ns);
	struct loss_count before_host = missed_dropped(&statistics->detail.missed);
	char comment[96 + LOSS_DETAIL_TEXT_MAX], detail[LOSS_DETAIL_TEXT_MAX];

	loss_count_add(&before_host,
		       loss_detail_count(&statistics->detail, statistics->lost_in_adapter));
	at = store_ticks(put_pair(at, ISB_STARTTIME, 8), statistics->start_ns / tick_ns);
	at = store_ticks(put_pair(at, ISB_ENDTIME, 8), statistics->end_ns / tick_ns);
	if (loss_count_shown(before_host) != LOSS_UNKNOWN)
		at = put_option(at, ISB_IFDROP, &before_host.packets, 8);
	at = put_option(at, ISB_OSDROP, &lost_in_host, 8);
	loss_detail_text(&statistics->detail, detail);
	snprintf(comment, sizeof(comment),
		 "lost: %" PRIu64 " in the kernel, %" PRIu64 " in buffers%s%s",
		 statistics->lost_in_kernel, statistics->lost_in_buffers, *detail ? ";" : "",
		 detail);
	return close_block(block, PCAPNG_STATISTICS, put_text(at, OPTION_COMMENT, comment));
}
