/* What -v says of an IPv4 header. */
#include <netinet/ip.h>

#include "base/bytes.h"
#include "base/net/protocols.h"
#include "decode/summary/labels.h"

static const struct name flags[] = { { IP_MF, "+" }, { IP_DF, "DF" }, { IP_RF, "rsvd" }, { 0 } };

static const struct name options[] = {
	{ IPOPT_EOL, "EOL" }, { IPOPT_NOP, "NOP" },	 { IPOPT_TS, "timestamp" },
	{ IPOPT_RR, "RR" },   { IPOPT_SSRR, "SSRR" },	 { IPOPT_LSRR, "LSRR" },
	{ IPOPT_RA, "RA" },   { IPOPT_SEC, "security" }, { 0 },
};

/* A comma follows each hop that has been passed. */
static char *show_route(char *at, struct subject *subject, const uint8_t *option)
{
	for (unsigned i = IPOPT_MINOFF - 1; i + 4 <= option[IPOPT_OLEN]; i += 4) {
		at = text_ipv4(text_put(at, " "), option + i);
		if (i + 1 < option[IPOPT_OFFSET])
			at = text_put(at, ",");
		else if (*option != IPOPT_RR)
			subject->final_destination = option + i;
	}
	return at;
}

static char *show_options(char *at, struct subject *subject, const uint8_t *option,
			  const uint8_t *end)
{
	for (const char *before = ""; option < end; before = ",") {
		at = show_name(text_put(at, before), options, "unknown ", *option);
		if (*option == IPOPT_EOL)
			break;
		if (*option == IPOPT_NOP) {
			option++;
			continue;
		}
		if (end - option < 2 || option[IPOPT_OLEN] < 2 || option[IPOPT_OLEN] > end - option)
			return show_flaw(at, FLAW_MALFORMED);
		if (*option == IPOPT_RR || *option == IPOPT_SSRR || *option == IPOPT_LSRR)
			at = show_route(at, subject, option);
		option += option[IPOPT_OLEN];
	}
	return at;
}

char *show_ipv4_header(char *at, struct subject *subject)
{
	static const char *const congestion[] = { "", ",ECT(1)", ",ECT(0)", ",CE" };
	const struct headers *headers = subject->headers;
	const uint8_t *ip = subject->network.data;
	uint32_t bytes = ipv4_header_bytes(ip);
	struct checked_sum checksum;

	at = show_format(at, "(tos 0x%x%s", ip[1], congestion[headers->ecn]);
	if (ip[8])
		at = show_number(at, ", ttl ", ip[8]);
	at = show_format(at, ", id %u, offset %u, flags [", headers->fragment_id,
			 headers->fragment_offset);
	at = show_format(show_bits(at, flags, load_be16(ip + 6)), "], proto %s (%u), length %u",
			 ip_protocol_name(ip[9]) ?: "unknown", ip[9], load_be16(ip + 2));
	if (headers->flaw)
		return text_put(at, ")\n    ");
	if (bytes > IPV4_BYTES)
		at = text_put(show_options(text_put(at, ", options ("), subject, ip + IPV4_BYTES,
					   ip + bytes),
			      ")");
	checksum = checksum_of(0, ip, bytes, 10);
	if (!checksum.is_right && !subject->style->trusts_checksums)
		at = show_format(at, ", bad cksum %x (->%x)!", checksum.found, checksum.right);
	return text_put(at, ")\n    ");
}
