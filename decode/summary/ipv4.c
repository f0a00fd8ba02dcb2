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
static char *word_route(char *at, struct subject *subject, const uint8_t *option)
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

static char *word_options(char *at, struct subject *subject, const uint8_t *option,
			  const uint8_t *end)
{
	for (const char *before = ""; option < end; before = ",") {
		const char *name = name_find(options, *option);

		at = text_put(at, before);
		at = name ? text_put(at, name) : word_number(at, "unknown ", *option);
		if (*option == IPOPT_EOL)
			break;
		if (*option == IPOPT_NOP) {
			option++;
			continue;
		}
		if (end - option < 2 || option[IPOPT_OLEN] < 2 || option[IPOPT_OLEN] > end - option)
			return word_flaw(at, FLAW_MALFORMED);
		if (*option == IPOPT_RR || *option == IPOPT_SSRR || *option == IPOPT_LSRR)
			at = word_route(at, subject, option);
		option += option[IPOPT_OLEN];
	}
	return at;
}

char *word_ipv4_header(char *at, struct subject *subject)
{
	static const char *const congestion[] = { "", ",ECT(1)", ",ECT(0)", ",CE" };
	const struct headers *headers = subject->headers;
	const uint8_t *ip = subject->network.data;
	uint32_t bytes = (*ip & 0xfU) * 4;
	struct checked_sum checksum;

	at = word_format(at, "(tos 0x%x%s", ip[1], congestion[headers->ecn]);
	if (ip[8])
		at = word_number(at, ", ttl ", ip[8]);
	at = word_format(at, ", id %u, offset %u, flags [", headers->fragment_id,
			 headers->fragment_offset);
	at = word_format(word_bits(at, flags, load_be16(ip + 6)), "], proto %s (%u), length %u",
			 ip_protocol_name(ip[9]) ?: "unknown", ip[9], load_be16(ip + 2));
	if (headers->flaw)
		return text_put(at, ")\n    ");
	if (bytes > IPV4_BYTES)
		at = text_put(word_options(text_put(at, ", options ("), subject, ip + IPV4_BYTES,
					   ip + bytes),
			      ")");
	checksum = checksum_of(ip, bytes, 10);
	if (!checksum.is_right && !subject->style->trusts_checksums)
		at = word_format(at, ", bad cksum %x (->%x)!", checksum.found, checksum.right);
	return text_put(at, ")\n    ");
}
