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

static char *word_name(char *at, const struct name *names, const char *otherwise, unsigned number)
{
	const char *name = name_find(names, number);

	return name ? text_put(at, name) : word_number(at, otherwise, number);
}

const char *ip_protocol_name(unsigned protocol)
{
	return name_find(protocols, protocol);
}

/* IPv4 may leave it out, and tcpdump wants a second -v for it. */
static char *word_udp_checksum(char *at, const struct subject *subject, uint32_t bytes)
{
	const struct headers *headers = subject->headers;
	bool is_optional = headers->ip_version == 4;
	struct checked_sum checksum;

	if (subject->style->verbosity <= is_optional || subject->style->trusts_checksums ||
	    headers->more_fragments)
		return at;
	if (is_optional && !load16(headers->rest.data + UDP_CHECKSUM_AT))
		return text_put(at, "[no cksum] ");
	if (!checksum_of_transport(&checksum, subject, bytes, UDP_CHECKSUM_AT))
		return at;
	if (checksum.is_right)
		return text_put(at, "[udp sum ok] ");
	return word_format(at, "[bad udp cksum 0x%04x -> 0x%04x!] ", checksum.found,
			   checksum.right);
}

static char *word_udp(char *at, const struct subject *subject)
{
	const struct headers *headers = subject->headers;
	const struct slice *udp = &headers->rest;
	enum flaw flaw = slice_check(udp, UDP_BYTES);
	struct roce roce;
	uint32_t length;

	if (flaw)
		return word_flaw_in(flaw == FLAW_TRUNCATED ? at : text_put(at, "UDP"), flaw, "udp");
	length = load_be16(udp->data + 4) ?: udp->length; /* zero in a jumbogram */
	if (length < UDP_BYTES)
		return word_flaw(text_put(at, "UDP"), FLAW_MALFORMED);
	at = word_udp_checksum(at, subject, MIN(length, udp->length));
	if (length > udp->length && !headers->more_fragments)
		at = word_number(word_number(at, "UDP, bad length ", length - UDP_BYTES), " > ",
				 udp->length - UDP_BYTES);
	else
		at = word_number(at, "UDP, length ", length - UDP_BYTES);
	if (subject->style->quiet || subject->is_quoted || !roce_parse(&roce, headers))
		return at;
	return word_roce(text_put(at, ": "), &roce);
}

static char *word_sctp(char *at, const struct slice *sctp)
{
	enum flaw flaw = slice_check(sctp, SCTP_BYTES + 1);

	if (flaw)
		return word_flaw(at, flaw);
	at = word_name(text_put(at, " "), sctp_chunks, "chunk ", sctp->data[SCTP_BYTES]);
	return word_length(at, sctp->length - SCTP_BYTES);
}

static char *word_payload(char *at, const struct subject *subject)
{
	const struct headers *headers = subject->headers;
	const char *name = ip_protocol_name(headers->protocol);

	if (headers->protocol == IPPROTO_TCP)
		return word_tcp(at, subject);
	if (headers->protocol == IPPROTO_UDP)
		return word_udp(at, subject);
	if (headers->protocol == IPPROTO_ICMP && headers->ip_version == 4)
		return word_icmp(at, subject);
	if (headers->protocol == IPPROTO_ICMPV6 && headers->ip_version == 6)
		return word_icmp6(at, subject);
	if (headers->protocol == IPPROTO_SCTP)
		return word_sctp(text_put(at, name), &headers->rest);
	if (headers->protocol == IPPROTO_NONE)
		return text_put(at, "no next header");
	if (name)
		return word_length(text_put(at, name), headers->rest.length);
	return word_number(word_number(at, " ip-proto-", headers->protocol), " ",
			   headers->rest.length);
}

static bool has_ports(const struct headers *headers)
{
	return !headers->flaw && !headers->fragment_offset &&
	       headers->rest.captured >= PORTS_BYTES &&
	       (headers->protocol == IPPROTO_TCP || headers->protocol == IPPROTO_UDP ||
		headers->protocol == IPPROTO_SCTP);
}

static char *word_end(char *at, const struct headers *headers, const uint8_t *address,
		      const uint8_t *port)
{
	at = headers->ip_version == 4 ? text_ipv4(at, address) : text_ipv6(at, address);
	return port ? word_number(at, ".", load_be16(port)) : at;
}

/* Extension headers come between the addresses and the ports. */
static char *word_ends(char *at, struct subject *subject)
{
	const struct headers *headers = subject->headers;
	const uint8_t *ports = has_ports(headers) ? headers->rest.data : NULL;
	bool is_extended = headers->ip_version == 6 && !headers->flaw &&
			   headers->rest.data > subject->network.data + IPV6_BYTES;
	bool are_joined = ports && !is_extended;

	at = text_put(word_end(at, headers, headers->source, are_joined ? ports : NULL), " > ");
	at = word_end(at, headers, headers->destination, are_joined ? ports + 2 : NULL);
	at = text_put(at, ": ");
	if (!is_extended)
		return at;
	at = word_ipv6_extensions(at, subject);
	if (!ports)
		return at;
	at = word_number(text_decimal(at, load_be16(ports)), " > ", load_be16(ports + 2));
	return text_put(at, ": ");
}

char *word_ip(char *at, struct subject *subject)
{
	const struct headers *headers = subject->headers;
	bool is_first = headers->ethertype == ETH_P_IP;

	if (!subject->style->link_header)
		at = text_put(at, is_first ? "IP " : "IP6 ");
	if (!headers->ip_version)
		return word_flaw_in(at, headers->flaw, is_first ? "ip" : "ip6");
	subject->final_destination = headers->destination;
	if (subject->style->verbosity)
		at = is_first ? word_ipv4_header(at, subject) : word_ipv6_header(at, subject);
	at = word_ends(at, subject);
	if (headers->flaw)
		return word_flaw_in(at, headers->flaw, is_first ? "ip" : "ip6");
	if (!headers->fragment_offset)
		return word_payload(at, subject);
	return is_first ? word_number(at, "ip-proto-", headers->protocol) : at;
}
