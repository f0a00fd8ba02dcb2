/* What the parts of the summary share. The functions work as those of text.h do. */
#ifndef RCAP_DECODE_SUMMARY_LABELS_H
#define RCAP_DECODE_SUMMARY_LABELS_H

#include <netinet/in.h>

#include "base/macros.h"
#include "decode/roce.h"
#include "decode/summary/summary.h"
#include "decode/summary/text.h"

/* The packet that is being worded. */
struct subject {
	const struct summary_style *style;
	const struct headers *headers;
	struct slice network;		  /* from the IP or ARP header on */
	const uint8_t *final_destination; /* which checksums cover, whatever the route */
	bool is_quoted;			  /* in an ICMP error */
	/* A list that a packet could make endless stops here. All else fits in what is left. */
	const char *lists_end;
};

enum { LISTS_MAX = SUMMARY_MAX / 2 };

struct name {
	unsigned number;
	const char *text;
};

/* The table ends with a NULL text, which is also the result for a number that is not in it. */
static inline const char *name_find(const struct name *names, unsigned number)
{
	while (names->text && names->number != number)
		names++;
	return names->text;
}

static inline char *word_number(char *at, const char *label, uint32_t number)
{
	return text_decimal(text_put(at, label), number);
}

static inline char *word_length(char *at, uint32_t length)
{
	return word_number(at, ", length ", length);
}

static inline char *word_flaw(char *at, enum flaw flaw)
{
	return text_put(at, flaw == FLAW_TRUNCATED ? " [truncated]" : " [malformed]");
}

/* The same where tcpdump has a mark for a header that is cut short. */
static inline char *word_flaw_in(char *at, enum flaw flaw, const char *protocol)
{
	if (flaw != FLAW_TRUNCATED)
		return word_flaw(at, flaw);
	return text_put(text_put(text_put(at, " [|"), protocol), "]");
}

/* For what is rare: it is slow, and it puts a NUL at the end that it returns. */
char *word_format(char *at, const char *fmt, ...) PRINTF_LIKE(2, 3);
/* An address among its arguments. */
const char *address_text(char text[INET6_ADDRSTRLEN], unsigned version, const uint8_t *address);
#define IPV4_TEXT(address) address_text((char[INET6_ADDRSTRLEN]){ 0 }, 4, address)
#define IPV6_TEXT(address) address_text((char[INET6_ADDRSTRLEN]){ 0 }, 6, address)

/* The names of the bits that are set, or "none". */
char *word_bits(char *at, const struct name *names, unsigned bits);
char *word_bytes(char *at, const uint8_t *data, size_t bytes);

struct checked_sum {
	uint16_t found, right;
	bool is_right;
};

/* Of whole bytes, whose checksum lies at the offset. */
struct checked_sum checksum_of(const uint8_t *data, uint32_t bytes, unsigned offset);
/* With the pseudo-header. False if the first `bytes` of the rest are not all there to be summed. */
bool checksum_of_transport(struct checked_sum *checksum, const struct subject *subject,
			   uint32_t bytes, unsigned offset);

/* NULL for one that has no name. */
const char *ethertype_name(unsigned ethertype);
const char *ip_protocol_name(unsigned protocol);

/* NULL, with nothing to keep, if it is not ARP for IPv4. */
char *word_arp(char *at, const struct subject *subject);
/* An IP packet, and what it carries. */
char *word_ip(char *at, struct subject *subject);
/* What -v adds. The first also finds the end of a source route. */
char *word_ipv4_header(char *at, struct subject *subject);
char *word_ipv6_header(char *at, const struct subject *subject);
/* Only for headers with no flaw. It finds the end of a route. */
char *word_ipv6_extensions(char *at, struct subject *subject);
char *word_tcp(char *at, const struct subject *subject);
char *word_icmp(char *at, const struct subject *subject);
char *word_icmp6(char *at, const struct subject *subject);
/* Version 1 starts with its addresses. */
char *word_roce(char *at, const struct roce *roce);
char *word_pause(char *at, const struct pause *pause);

#endif
