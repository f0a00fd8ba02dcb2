/*
 * The part of the pcapng parser that keeps all that is not a packet, in the reader's annotations.
 * It converts options where they lie, so it changes the window. For the reader's thread.
 */
#ifndef RCAP_FORMAT_PCAP_PCAPNG_ANNOTATE_H
#define RCAP_FORMAT_PCAP_PCAPNG_ANNOTATE_H

#include "format/pcap/parser.h"

/* As it lies in the window. */
struct block {
	const uint8_t *start;
	uint32_t type, size;
};

enum { PCAPNG_SECRETS = 10 };

/* The first four are for a reader that has annotations. */
void annotate_section(struct reader *reader, const struct block *block);
/* Before the link table gets the interface, and after. */
void annotate_interface(struct reader *reader, const struct block *block);
void annotate_interface_added(struct reader *reader, unsigned link);
/* Returns the packet's option_words. */
uint16_t annotate_packet(struct reader *reader, const struct block *block, size_t options_at);

/* For any other block. Unless it is statistics, only its type and size need be in the window. */
void annotate_other(struct reader *reader, const struct block *block);
/* The next bytes of the window are about to be skipped, for the reader's `skipped` block. */
void annotate_skipped(struct reader *reader, size_t bytes);

#endif
