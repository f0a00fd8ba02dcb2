/* What the reader and its two parsers share. */
#ifndef RCAP_FORMAT_PCAP_PARSER_H
#define RCAP_FORMAT_PCAP_PARSER_H

#include "base/bytes.h"
#include "format/pcap/reader.h"

bool pcap_has_magic(const uint8_t *start);
int pcap_parse(struct reader *reader, struct batch *batch, unsigned most, struct error *err);
int pcapng_parse(struct reader *reader, struct batch *batch, unsigned most, struct error *err);

/* Gives the file's next interface number to a link. NULL on failure. */
struct file_link *reader_add_link(struct reader *reader, struct link *link, struct error *err);
/* Fails, naming the file and the place of the window's start. */
int reader_damaged(const struct reader *reader, struct error *err, const char *fmt, ...)
	PRINTF_LIKE(3, 4);

static inline uint16_t file16(bool swapped, const uint8_t *at)
{
	return swapped ? __builtin_bswap16(load16(at)) : load16(at);
}

static inline uint32_t file32(bool swapped, const uint8_t *at)
{
	return swapped ? __builtin_bswap32(load32(at)) : load32(at);
}

#endif
