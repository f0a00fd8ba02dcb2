/* The summary of an IP packet: its ends, and the protocols that have no file of their own. */
#include "base/bytes.h"
#include "base/net/protocols.h"
#include "decode/summary/labels.h"

enum { SCTP_BYTES = 12, UDP_CHECKSUM_AT = 6 };

static const struct name protocols[] = {
	{ IPPROTO_TCP, "TCP" },
	{ IPPROTO_UDP, "UDP" },
	{ IPPROTO_ICMP, "ICMP" },
	{ IPPROTO_ICMPV6, "ICMPv6" },
	{ IPPROTO_SCTP, "SCTP" },
	{ IPPROTO_IGMP, "IGMP" },
	{ IPPROTO_IPIP, "IPIP" },
	{ IPPROTO_IPV6, "IPv6" },
	{ IPPROTO_GRE, "GRE" },
	{ IPPROTO_ESP, "ESP" },
	{ IPPROTO_AH, "AH" },
	{ IPPROTO_PIM, "PIM" },
	{ IPPROTO_DCCP, "DCCP" },
	{ IPPROTO_RSVP, "RSVP" },
	{ IPPROTO_HOPOPTS, "Options" },
	{ IPPROTO_ROUTING, "Routing" },
	{ IPPROTO_FRAGMENT, "Fragment" },
	{ 88, "EIGRP" },
	{ 89, "OSPF" },
	{ 112, "VRRP" },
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

const char *ip_protocol_name(unsigned protocol)
{
	return name_find(protocols, protocol);
}

/* UDP over IPv4 may have no checksum, and tcpdump checks it there only with -vv. */
static char *show_udp_checksum(char *at, const struct subject *subject, uint32_t bytes)
{
	const struct headers *headers = subject->headers;
	bool is_optional = headers->ip_version == 4;

	if (subject->style->verbosity <= is_optional || subject->style->trusts_checksums ||
	    headers->more_fragments)
		return at;
	if (is_optional && !load16(headers->rest.data + UDP_CHECKSUM_AT))
		return text_put(at, "[no cksum] ");
	return show_sum_verdict(at, subject, "udp", bytes, UDP_CHECKSUM_AT);
}

static char *show_udp(char *at, const struct subject *subject)
{
	const struct headers *headers = subject->headers;
	const struct slice *udp = &headers->rest;
	enum flaw flaw = slice_check(udp, UDP_BYTES);
	struct roce roce;
	uint32_t length;

	if (flaw)
		return show_flaw_in(flaw == FLAW_TRUNCATED ? at : text_put(at, "UDP"), flaw, "udp");
	length = load_be16(udp->data + 4) ?: udp->length; /* zero in a jumbogram */
	if (length < UDP_BYTES)
		return show_flaw(text_put(at, "UDP"), FLAW_MALFORMED);
	at = show_udp_checksum(at, subject, MIN(length, udp->length));
	if (length > udp->length && !headers->more_fragments)
		at = show_number(show_number(at, "UDP, bad length ", length - UDP_BYTES), " > ",
				 udp->length - UDP_BYTES);
	else
		at = show_number(at, "UDP, length ", length - UDP_BYTES);
	if (subject->style->quiet || subject->is_quoted || !roce_parse(&roce, headers))
		return at;
	return show_roce(text_put(at, ": "), &roce);
}

static char *show_sctp(char *at, const struct slice *sctp)
{
	enum flaw flaw = slice_check(sctp, SCTP_BYTES + 1);

	if (flaw)
		return show_flaw(at, flaw);
	at = show_name(text_put(at, " "), sctp_chunks, "chunk ", sctp->data[SCTP_BYTES]);
	return show_length(at, sctp->length - SCTP_BYTES);
}

static char *show_payload(char *at, const struct subject *subject)
{
	const struct headers *headers = subject->headers;
	const char *name = ip_protocol_name(headers->protocol);
	char *end;

	if (headers->protocol == IPPROTO_TCP)
		return show_tcp(at, subject);
	if ((end = show_tunnel(at, subject)))
		return end;
	if (headers->protocol == IPPROTO_UDP)
		return show_udp(at, subject);
	if (headers->protocol == IPPROTO_ICMP && headers->ip_version == 4)
		return show_icmp(at, subject);
	if (headers->protocol == IPPROTO_ICMPV6 && headers->ip_version == 6)
		return show_icmp6(at, subject);
	if (headers->protocol == IPPROTO_SCTP)
		return show_sctp(text_put(at, name), &headers->rest);
	if (headers->protocol == IPPROTO_NONE)
		return text_put(at, "no next header");
	if (name)
		return show_length(text_put(at, name), headers->rest.length);
	return show_number(show_number(at, " ip-proto-", headers->protocol), " ",
			   headers->rest.length);
}

static bool has_ports(const struct headers *headers)
{
	return !headers->flaw && !headers->fragment_offset &&
	       headers->rest.captured >= PORTS_BYTES &&
	       (headers->protocol == IPPROTO_TCP || headers->protocol == IPPROTO_UDP ||
		headers->protocol == IPPROTO_SCTP);
}

static char *show_end(char *at, const struct headers *headers, const uint8_t *address,
		      const uint8_t *port)
{
	at = headers->ip_version == 4 ? text_ipv4(at, address) : text_ipv6(at, address);
	return port ? show_number(at, ".", load_be16(port)) : at;
}

/* Extension headers come between the addresses and the ports. */
static char *show_ends(char *at, struct subject *subject)
{
	const struct headers *headers = subject->headers;
	const uint8_t *ports = has_ports(headers) ? headers->rest.data : NULL;
	bool is_extended = headers->ip_version == 6 && !headers->flaw &&
			   headers->rest.data > subject->network.data + IPV6_BYTES;
	bool are_joined = ports && !is_extended;

	at = text_put(show_end(at, headers, headers->source, are_joined ? ports : NULL), " > ");
	at = show_end(at, headers, headers->destination, are_joined ? ports + 2 : NULL);
	at = text_put(at, ": ");
	if (!is_extended)
		return at;
	at = show_ipv6_extensions(at, subject);
	if (!ports)
		return at;
	at = show_number(text_decimal(at, load_be16(ports)), " > ", load_be16(ports + 2));
	return text_put(at, ": ");
}

char *show_ip(char *at, struct subject *subject)
{
	const struct headers *headers = subject->headers;
	bool is_first = headers->ethertype == ETH_P_IP;

	if (!subject->style->link_header)
		at = text_put(at, is_first ? "IP " : "IP6 ");
	if (!headers->ip_version)
		return show_flaw_in(at, headers->flaw, is_first ? "ip" : "ip6");
	subject->final_destination = headers->destination;
	if (subject->style->verbosity)
		at = is_first ? show_ipv4_header(at, subject) : show_ipv6_header(at, subject);
	at = show_ends(at, subject);
	if (headers->flaw)
		return show_flaw_in(at, headers->flaw, is_first ? "ip" : "ip6");
	if (!headers->fragment_offset)
		return show_payload(at, subject);
	return is_first ? show_number(at, "ip-proto-", headers->protocol) : at;
}
