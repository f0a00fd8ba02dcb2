/* The summary of an IP packet. A length is that of what follows the last header named. */
#include <netinet/in.h>

#include "base/bytes.h"
#include "base/macros.h"
#include "base/protocols.h"
#include "decode/wording.h"

enum {
	TCP_ACK = 0x10,
	ICMP_BYTES = 8,
	SCTP_BYTES = 12,
};

static const struct name protocols[] = {
	{ IPPROTO_TCP, "TCP" },
	{ IPPROTO_UDP, "UDP" },
	{ IPPROTO_ICMP, "ICMP" },
	{ IPPROTO_ICMPV6, "ICMP6" },
	{ IPPROTO_SCTP, "SCTP" },
	{ IPPROTO_IGMP, "IGMP" },
	{ IPPROTO_IPIP, "IP" },
	{ IPPROTO_IPV6, "IP6" },
	{ IPPROTO_GRE, "GRE" },
	{ IPPROTO_ESP, "ESP" },
	{ IPPROTO_AH, "AH" },
	{ IPPROTO_PIM, "PIM" },
	{ IPPROTO_NONE, "no next header" },
	{ 89, "OSPF" },
	{ 112, "VRRP" },
	{ 0 },
};

static const struct name icmp_types[] = {
	{ 0, "echo reply" },
	{ 3, "unreachable" },
	{ 5, "redirect" },
	{ 8, "echo request" },
	{ 11, "time exceeded" },
	{ 12, "parameter problem" },
	{ 0 },
};

static const struct name icmp6_types[] = {
	{ 1, "unreachable" },
	{ 2, "packet too big" },
	{ 3, "time exceeded" },
	{ 4, "parameter problem" },
	{ 128, "echo request" },
	{ 129, "echo reply" },
	{ 130, "listener query" },
	{ 131, "listener report" },
	{ 133, "router solicitation" },
	{ 134, "router advertisement" },
	{ 135, "neighbor solicitation" },
	{ 136, "neighbor advertisement" },
	{ 137, "redirect" },
	{ 143, "listener report" },
	{ 0 },
};

static const struct name sctp_chunks[] = {
	{ 0, "DATA" },
	{ 1, "INIT" },
	{ 2, "INIT ACK" },
	{ 3, "SACK" },
	{ 4, "HEARTBEAT" },
	{ 5, "HEARTBEAT ACK" },
	{ 6, "ABORT" },
	{ 7, "SHUTDOWN" },
	{ 8, "SHUTDOWN ACK" },
	{ 9, "ERROR" },
	{ 10, "COOKIE ECHO" },
	{ 11, "COOKIE ACK" },
	{ 14, "SHUTDOWN COMPLETE" },
	{ 0 },
};

static char *word_name(char *at, const struct name *names, const char *otherwise, unsigned number)
{
	const char *name = name_find(names, number);

	return name ? text_put(at, name) : word_number(at, otherwise, number);
}

static char *word_tcp(char *at, const struct slice *tcp)
{
	enum flaw flaw = slice_check(tcp, TCP_BYTES);
	uint32_t header_bytes;
	unsigned flags;

	if (flaw)
		return word_flaw(at, flaw);
	header_bytes = (tcp->data[12] >> 4) * 4U;
	if (header_bytes < TCP_BYTES || header_bytes > tcp->length)
		return word_flaw(at, FLAW_MALFORMED);
	flags = tcp->data[13];
	at = text_put(at, flags ? " [" : " [none");
	for (unsigned left = flags; left; left &= left - 1)
		*at++ = "FSRP.UEW"[__builtin_ctz(left)];
	at = word_number(at, "], seq ", load_be32(tcp->data + 4));
	if (flags & TCP_ACK)
		at = word_number(at, ", ack ", load_be32(tcp->data + 8));
	at = word_number(at, ", win ", load_be16(tcp->data + 14));
	return word_length(at, tcp->length - header_bytes);
}

static char *word_udp(char *at, const struct headers *headers)
{
	const struct slice *udp = &headers->rest;
	enum flaw flaw = slice_check(udp, UDP_BYTES);
	struct roce roce;
	uint32_t length;

	if (flaw)
		return word_flaw(at, flaw);
	length = load_be16(udp->data + 4); /* zero in a jumbogram */
	if (length && length < UDP_BYTES)
		return word_flaw(at, FLAW_MALFORMED);
	at = word_length(at, (length ? MIN(length, udp->length) : udp->length) - UDP_BYTES);
	return roce_parse(&roce, headers) ? word_roce(text_put(at, ": "), &roce) : at;
}

static char *word_icmp(char *at, const struct slice *icmp, bool version6)
{
	enum flaw flaw = slice_check(icmp, ICMP_BYTES);
	unsigned type;

	if (flaw)
		return word_flaw(at, flaw);
	type = icmp->data[0];
	at = word_name(text_put(at, " "), version6 ? icmp6_types : icmp_types, "type ", type);
	if (version6 ? type == 128 || type == 129 : type == 0 || type == 8) {
		at = word_number(at, ", id ", load_be16(icmp->data + 4));
		at = word_number(at, ", seq ", load_be16(icmp->data + 6));
	} else if (icmp->data[1]) {
		at = word_number(at, ", code ", icmp->data[1]);
	}
	return word_length(at, icmp->length - ICMP_BYTES);
}

static char *word_sctp(char *at, const struct slice *sctp)
{
	enum flaw flaw = slice_check(sctp, SCTP_BYTES + 1);

	if (flaw)
		return word_flaw(at, flaw);
	at = word_name(text_put(at, " "), sctp_chunks, "chunk ", sctp->data[SCTP_BYTES]);
	return word_length(at, sctp->length - SCTP_BYTES);
}

static char *word_payload(char *at, const struct headers *headers)
{
	const struct slice *rest = &headers->rest;

	at = word_name(at, protocols, "protocol ", headers->protocol);
	if (headers->flaw)
		return word_flaw(at, headers->flaw);
	if (headers->fragment_offset)
		return word_length(at, rest->length);
	switch (headers->protocol) {
	case IPPROTO_TCP:
		return word_tcp(at, rest);
	case IPPROTO_UDP:
		return word_udp(at, headers);
	case IPPROTO_ICMP:
	case IPPROTO_ICMPV6:
		return word_icmp(at, rest, headers->protocol == IPPROTO_ICMPV6);
	case IPPROTO_SCTP:
		return word_sctp(at, rest);
	default:
		return word_length(at, rest->length);
	}
}

static bool has_ports(const struct headers *headers)
{
	return !headers->flaw && !headers->fragment_offset &&
	       headers->rest.captured >= PORTS_BYTES &&
	       (headers->protocol == IPPROTO_TCP || headers->protocol == IPPROTO_UDP ||
		headers->protocol == IPPROTO_SCTP);
}

static char *word_end(char *at, const struct headers *headers, const uint8_t *address,
		      size_t port_offset)
{
	at = headers->ip_version == 4 ? text_ipv4(at, address) : text_ipv6(at, address);
	if (!has_ports(headers))
		return at;
	return word_number(at, ".", load_be16(headers->rest.data + port_offset));
}

char *word_ip(char *at, const struct headers *headers)
{
	at = text_put(at, headers->ip_version == 4 ? "IP " : "IP6 ");
	at = text_put(word_end(at, headers, headers->source, 0), " > ");
	at = text_put(word_end(at, headers, headers->destination, 2), ": ");
	at = word_payload(at, headers);
	if (!headers->fragment_offset && !headers->more_fragments)
		return at;
	at = word_number(at, " (fragment of ", headers->fragment_id);
	at = word_number(at, " at ", headers->fragment_offset);
	return text_put(at, headers->more_fragments ? ")" : ", last)");
}
