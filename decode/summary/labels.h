/*
 * What the parts of the summary share. As in text.h, each show_*() function writes at `at` and
 * returns the end of what it wrote. Any thread may call.
 */
#ifndef RCAP_DECODE_SUMMARY_LABELS_H
#define RCAP_DECODE_SUMMARY_LABELS_H

#include <netinet/in.h>

#include "base/macros.h"
#include "decode/roce.h"
#include "decode/summary/style.h"
#include "decode/summary/text.h"

/* The packet that is being described. */
struct subject {
	const struct summary_style *style;
	const struct headers *headers;
	struct slice network;		  /* from the IP or ARP header on */
	const uint8_t *final_destination; /* after any source route; checksums cover it */
	bool is_quoted;			  /* in an ICMP error */
	unsigned depth;			  /* the tunnels around it */
	/* Lists whose length the packet decides are cut off here, so that the rest always fits. */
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

static inline char *show_number(char *at, const char *label, uint32_t number)
{
	return text_decimal(text_put(at, label), number);
}

/* The name of a number, or else a label and the number. */
static inline char *show_name(char *at, const struct name *names, const char *otherwise,
			      unsigned number)
{
	const char *name = name_find(names, number);

	return name ? text_put(at, name) : show_number(at, otherwise, number);
}

static inline char *show_length(char *at, uint32_t length)
{
	return show_number(at, ", length ", length);
}

static inline char *show_flaw(char *at, enum flaw flaw)
{
	return text_put(at, flaw == FLAW_TRUNCATED ? " [truncated]" : " [malformed]");
}

/* The same where tcpdump has a mark for a header that is cut short. */
static inline char *show_flaw_in(char *at, enum flaw flaw, const char *protocol)
{
	if (flaw != FLAW_TRUNCATED)
		return show_flaw(at, flaw);
	return text_put(text_put(text_put(at, " [|"), protocol), "]");
}

/* For what is rare: it is slow, and it puts a NUL at the end that it returns. */
char *show_format(char *at, const char *fmt, ...) PRINTF_LIKE(2, 3);
/* An address as a string, for an argument of show_format(). */
const char *address_text(char text[INET6_ADDRSTRLEN], unsigned version, const uint8_t *address);
#define IPV4_TEXT(address) address_text((char[INET6_ADDRSTRLEN]){ 0 }, 4, address)
#define IPV6_TEXT(address) address_text((char[INET6_ADDRSTRLEN]){ 0 }, 6, address)

/* The names of the bits that are set, or "none". */
char *show_bits(char *at, const struct name *names, unsigned bits);
char *show_bytes(char *at, const uint8_t *data, size_t bytes);

struct checked_sum {
	uint16_t found, right;
	bool is_right;
};

/* Of bytes that were all captured, with their checksum at the offset. The sum begins as `start`. */
struct checked_sum checksum_of(uint32_t start, const uint8_t *data, uint32_t bytes,
			       unsigned offset);
/* With the pseudo-header. False if the first `bytes` of the rest are not all there to be summed. */
bool checksum_of_transport(struct checked_sum *checksum, const struct subject *subject,
			   uint32_t bytes, unsigned offset);

/* Says in brackets what checksum_of_transport() finds, if anything. */
char *show_sum_verdict(char *at, const struct subject *subject, const char *protocol,
		       uint32_t bytes, unsigned offset);

/* NULL for one that has no name. */
const char *ip_protocol_name(unsigned protocol);

/* A packet from its link header on. Of the subject, it fills in `network`. */
char *show_packet(char *at, struct subject *subject, uint32_t linktype,
		  const struct packet *packet);
/* The payload of an IP packet, and what is inside. Returns NULL unless it is a sound tunnel. */
char *show_tunnel(char *at, const struct subject *subject);
/* Returns NULL unless it is an ARP request or reply for IPv4, or is cut short. */
char *show_arp(char *at, const struct subject *subject);
/* An IP packet, and what it carries. */
char *show_ip(char *at, struct subject *subject);
/* What -v adds. The first also finds the end of a source route. */
char *show_ipv4_header(char *at, struct subject *subject);
char *show_ipv6_header(char *at, const struct subject *subject);
/* Only for headers with no flaw. It finds the end of a route. */
char *show_ipv6_extensions(char *at, struct subject *subject);
char *show_tcp(char *at, const struct subject *subject);
char *show_icmp(char *at, const struct subject *subject);
char *show_icmp6(char *at, const struct subject *subject);
/* Version 1 starts with its addresses. */
char *show_roce(char *at, const struct roce *roce);
char *show_pause(char *at, const struct pause *pause);

#endif
