/* The summary of ICMP for IPv4. */
#include <netinet/ip_icmp.h>

#include "base/bytes.h"
#include "base/net/protocols.h"
#include "decode/summary/labels.h"

static const struct name plain_types[] = {
	{ ICMP_SOURCE_QUENCH, "source quench" },
	{ ICMP_ROUTERADVERT, "router advertisement" },
	{ ICMP_ROUTERSOLICIT, "router solicitation" },
	{ ICMP_INFO_REQUEST, "information request" },
	{ ICMP_INFO_REPLY, "information reply" },
	{ ICMP_ADDRESS, "address mask request" },
	{ 0 },
};

/* By code: what stands before the address, and after "unreachable". */
static const char *const unreachables[][2] = {
	[ICMP_NET_UNREACH] = { "net ", "" },
	[ICMP_HOST_UNREACH] = { "host ", "" },
	[ICMP_FRAG_NEEDED] = { "", " - need to frag" },
	[ICMP_SR_FAILED] = { "", " - source route failed" },
	[ICMP_NET_UNKNOWN] = { "net ", " - unknown" },
	[ICMP_HOST_UNKNOWN] = { "host ", " - unknown" },
	[ICMP_HOST_ISOLATED] = { "", " - source host isolated" },
	[ICMP_NET_ANO] = { "net ", " - admin prohibited" },
	[ICMP_HOST_ANO] = { "host ", " - admin prohibited" },
	[ICMP_NET_UNR_TOS] = { "net ", " - tos prohibited" },
	[ICMP_HOST_UNR_TOS] = { "host ", " - tos prohibited" },
	[ICMP_PKT_FILTERED] = { "host ", " - admin prohibited filter" },
	[ICMP_PREC_VIOLATION] = { "host ", " - host precedence violation" },
	[ICMP_PREC_CUTOFF] = { "host ", " - precedence cutoff" },
};

static bool quotes_a_packet(unsigned type)
{
	return type == ICMP_DEST_UNREACH || type == ICMP_SOURCE_QUENCH || type == ICMP_REDIRECT ||
	       type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETERPROB;
}

static uint32_t quoted_ports_at(const uint8_t *icmp)
{
	return ICMP_MINLEN + ipv4_header_bytes(icmp + ICMP_MINLEN);
}

static enum flaw check_message(const struct slice *icmp)
{
	enum flaw flaw = slice_check(icmp, ICMP_MINLEN);

	if (flaw || !quotes_a_packet(icmp->data[0]) ||
	    (flaw = slice_check(icmp, ICMP_MINLEN + IPV4_BYTES)))
		return flaw;
	if (icmp->data[0] == ICMP_DEST_UNREACH && icmp->data[1] == ICMP_PORT_UNREACH)
		return slice_check(icmp, quoted_ports_at(icmp->data) + PORTS_BYTES);
	return FLAW_NONE;
}

static char *show_unreachable(char *at, const uint8_t *icmp)
{
	const char *address = IPV4_TEXT(icmp + ICMP_MINLEN + 16);
	unsigned code = icmp[1], protocol = icmp[ICMP_MINLEN + 9];

	if (code == ICMP_PROT_UNREACH)
		return show_format(at, "%s protocol %u unreachable", address, protocol);
	if (code == ICMP_PORT_UNREACH) {
		at = text_put(at, address);
		if (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP)
			at = text_put(at, protocol == IPPROTO_TCP ? " tcp" : " udp");
		else
			at = show_number(at, " protocol ", protocol);
		return show_format(at, " port %u unreachable",
				   load_be16(icmp + quoted_ports_at(icmp) + 2));
	}
	if (code >= ARRAY_SIZE(unreachables))
		return show_format(at, "%s unreachable - #%u", address, code);
	at = show_format(at, "%s%s unreachable%s", unreachables[code][0], address,
			 unreachables[code][1]);
	if (code == ICMP_FRAG_NEEDED && load16(icmp + 6))
		at = show_format(at, " (mtu %u)", load_be16(icmp + 6));
	return at;
}

static char *show_message(char *at, const uint8_t *icmp)
{
	unsigned code = icmp[1];

	switch (icmp[0]) {
	case ICMP_ECHO:
	case ICMP_ECHOREPLY:
		at = text_put(at, icmp[0] == ICMP_ECHO ? "echo request" : "echo reply");
		return show_number(show_number(at, ", id ", load_be16(icmp + 4)), ", seq ",
				   load_be16(icmp + 6));
	case ICMP_TIMESTAMP:
	case ICMP_TIMESTAMPREPLY:
		return show_format(at, "time stamp %s id %u seq %u",
				   icmp[0] == ICMP_TIMESTAMP ? "query" : "reply",
				   load_be16(icmp + 4), load_be16(icmp + 6));
	case ICMP_DEST_UNREACH:
		return show_unreachable(at, icmp);
	case ICMP_REDIRECT:
		return show_format(at, "redirect%s %s to %s %s", code & 2 ? "-tos" : "",
				   IPV4_TEXT(icmp + ICMP_MINLEN + 16), code & 1 ? "host" : "net",
				   IPV4_TEXT(icmp + 4));
	case ICMP_TIME_EXCEEDED:
		if (code > ICMP_EXC_FRAGTIME)
			return show_number(at, "time exceeded-#", code);
		return text_put(at,
				code ? "ip reassembly time exceeded" : "time exceeded in-transit");
	case ICMP_PARAMETERPROB:
		at = text_put(at, "parameter problem - ");
		return code ? show_number(at, "code ", code) : show_number(at, "octet ", icmp[4]);
	default:
		return show_name(at, plain_types, "type-#", icmp[0]);
	}
}

static char *show_quoted(char *at, const struct subject *outer)
{
	const struct slice *icmp = &outer->headers->rest;
	struct packet packet = { .data = icmp->data + ICMP_MINLEN,
				 .caplen = icmp->captured - ICMP_MINLEN };
	struct subject quoted = *outer;
	struct headers headers;

	packet.wirelen = load_be16(packet.data + 2);
	headers_parse(&headers, LINK_RAW, &packet);
	quoted.headers = &headers;
	quoted.network =
		(struct slice){ packet.data, packet.caplen, MAX(packet.wirelen, packet.caplen) };
	quoted.is_quoted = true;
	return show_ip(text_put(at, "\n\t"), &quoted);
}

char *show_icmp(char *at, const struct subject *subject)
{
	const struct slice *icmp = &subject->headers->rest;
	enum flaw flaw = check_message(icmp);

	if (flaw)
		return show_flaw_in(flaw == FLAW_TRUNCATED ? at : text_put(at, "ICMP"), flaw,
				    "icmp");
	at = show_length(show_message(text_put(at, "ICMP "), icmp->data), icmp->length);
	if (!subject->style->verbosity)
		return at;
	if (!subject->headers->more_fragments && icmp->captured == icmp->length) {
		struct checked_sum checksum = checksum_of(0, icmp->data, icmp->length, 2);

		if (!checksum.is_right)
			at = show_format(at, " (wrong icmp cksum %x (->%x)!)", checksum.found,
					 checksum.right);
	}
	return quotes_a_packet(icmp->data[0]) && !subject->is_quoted ? show_quoted(at, subject)
								     : at;
}
