/* What -v says of an IPv6 header, and the summary of its extension headers. */
#include <netinet/in.h>
#include <netinet/ip6.h>

#include "base/bytes.h"
#include "base/net/protocols.h"
#include "decode/summary/labels.h"

enum { ROUTE_SOURCE = 0, ROUTE_MOBILE = 2, ROUTE_SEGMENTS = 4 };

char *show_ipv6_header(char *at, const struct subject *subject)
{
	const uint8_t *ip = subject->network.data;
	uint32_t traffic_class = load_be32(ip) >> 20 & 0xff, label = load_be32(ip) & 0xfffff;

	at = text_put(at, "(");
	if (traffic_class)
		at = show_format(at, "class 0x%02x, ", traffic_class);
	if (label)
		at = show_format(at, "flowlabel 0x%05x, ", label);
	return show_format(at, "hlim %u, next-header %s (%u) payload length: %u) ", ip[7],
			   ip_protocol_name(ip[6]) ?: "unknown", ip[6], load_be16(ip + 4));
}

static char *show_option(char *at, const uint8_t *option)
{
	if (*option == IP6OPT_PADN)
		return text_put(at, "(padn)");
	if (*option == IP6OPT_ROUTER_ALERT && option[1] == 2)
		return show_format(at, "(rtalert: 0x%04x) ", load_be16(option + 2));
	if (*option == IP6OPT_JUMBO && option[1] == 4)
		return show_format(at, "(jumbo: %u) ", load_be32(option + 2));
	return show_format(at, "(opt_type 0x%02x: len=%u)", *option, option[1]);
}

static char *show_options(char *at, const struct subject *subject, const uint8_t *header,
			  size_t bytes)
{
	if (!subject->style->verbosity)
		return at;
	for (size_t i = 2; i < bytes && at < subject->lists_end;) {
		if (header[i] == IP6OPT_PAD1) {
			at = text_put(at, "(pad1)");
			i++;
		} else if (i + 2 > bytes || i + 2 + header[i + 1] > bytes) {
			at = show_flaw(at, FLAW_MALFORMED);
			break;
		} else {
			at = show_option(at, header + i);
			i += 2U + header[i + 1];
		}
	}
	return text_put(at, " ");
}

static char *show_route(char *at, struct subject *subject, const uint8_t *header)
{
	unsigned type = header[2], hops = header[1] / 2;
	const uint8_t *addresses = header + 8;
	bool is_verbose = subject->style->verbosity;

	at = show_format(at, "RT6 (len=%u, type=%u%s, segleft=%u", header[1], type,
			 type == ROUTE_SOURCE ? " [Deprecated]" : "", header[3]);
	if (type == ROUTE_SEGMENTS) {
		at = show_number(at, ", last-entry=", header[4]);
		if (header[5] || is_verbose)
			at = show_format(at, ", flags=0x%x", header[5]);
		at = show_format(at, ", tag=%x", load_be16(header + 6));
	} else if (type != ROUTE_SOURCE && type != ROUTE_MOBILE) {
		hops = 0;
	} else if (load32(header + 4) || is_verbose) {
		at = show_format(at, ", rsv=0x%x", load_be32(header + 4));
	}
	for (size_t i = 0; i < hops && at < subject->lists_end; i++)
		at = show_format(at, ", [%zu]%s", i, IPV6_TEXT(addresses + 16 * i));
	if (hops && header[3]) /* segments are listed last first */
		subject->final_destination =
			addresses + (type == ROUTE_SEGMENTS ? 0 : 16 * (hops - 1));
	return text_put(at, ") ");
}

static char *show_fragment(char *at, const struct subject *subject, const uint8_t *header)
{
	const struct slice *rest = &subject->headers->rest;
	unsigned offset = load_be16(header + 2) & ~7U;

	at = text_put(at, "frag (");
	if (subject->style->verbosity)
		at = show_format(at, "0x%08x:", load_be32(header + 4));
	at = show_number(text_decimal(at, offset), "|",
			 rest->length + (uint32_t)(rest->data - header) - 8);
	return text_put(at, offset ? ")" : ") ");
}

static char *show_authentication(char *at, const struct subject *subject, const uint8_t *header,
				 size_t bytes)
{
	enum { FIXED_BYTES = 12 };

	if (bytes < FIXED_BYTES)
		return text_put(show_flaw(text_put(at, "AH"), FLAW_MALFORMED), " ");
	at = text_put(at, "AH(");
	if (subject->style->verbosity)
		at = show_format(at, "length=%u(%zu-bytes),", header[1], bytes);
	at = show_format(at, "spi=0x%08x,seq=0x%x,icv=0x", load_be32(header + 4),
			 load_be32(header + 8));
	return text_put(show_bytes(at, header + FIXED_BYTES, bytes - FIXED_BYTES), "): ");
}

/* headers_parse() has been over them, so they are whole, and they end where the rest begins. */
char *show_ipv6_extensions(char *at, struct subject *subject)
{
	const uint8_t *header = subject->network.data + IPV6_BYTES;
	uint8_t type = subject->network.data[6];

	while (header < subject->headers->rest.data && at < subject->lists_end) {
		size_t bytes = ipv6_extension_bytes(type, header);

		if (type == IPPROTO_FRAGMENT)
			at = show_fragment(at, subject, header);
		else if (type == IPPROTO_ROUTING)
			at = show_route(at, subject, header);
		else if (type == IPPROTO_AH)
			at = show_authentication(at, subject, header, bytes);
		else
			at = show_options(
				text_put(at, type == IPPROTO_HOPOPTS ? "HBH " : "DSTOPT "), subject,
				header, bytes);
		type = header[0];
		header += bytes;
	}
	return at < subject->lists_end ? at : text_put(at, "... ");
}
