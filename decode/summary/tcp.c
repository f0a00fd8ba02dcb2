/* The summary of a TCP segment. */
#include <netinet/tcp.h>

#include "base/bytes.h"
#include "base/net/protocols.h"
#include "decode/summary/labels.h"

enum { OPTION_MD5 = 19, OPTION_MPTCP = 30, OPTION_FAST_OPEN = 34, RESET_TEXT_MAX = 30 };

static const struct name options[] = {
	{ TCPOPT_EOL, "eol" },
	{ TCPOPT_NOP, "nop" },
	{ TCPOPT_MAXSEG, "mss" },
	{ TCPOPT_WINDOW, "wscale" },
	{ TCPOPT_SACK_PERMITTED, "sackOK" },
	{ TCPOPT_SACK, "sack" },
	{ TCPOPT_TIMESTAMP, "TS" },
	{ OPTION_MD5, "md5" },
	{ OPTION_MPTCP, "mptcp" },
	{ OPTION_FAST_OPEN, "tfo" },
	{ 0 },
};

static char *show_blocks(char *at, const uint8_t *value, unsigned bytes, uint32_t origin)
{
	at = text_put(show_number(at, " ", bytes / 8), " ");
	for (unsigned i = 0; i < bytes; i += 8) {
		at = show_number(at, "{", load_be32(value + i) - origin);
		at = text_put(show_number(at, ":", load_be32(value + i + 4) - origin), "}");
	}
	return at;
}

static char *show_value(char *at, unsigned kind, const uint8_t *value, unsigned bytes,
			uint32_t origin)
{
	if (kind == TCPOPT_MAXSEG && bytes == 2)
		return show_number(at, " ", load_be16(value));
	if (kind == TCPOPT_WINDOW && bytes == 1)
		return show_number(at, " ", *value);
	if (kind == TCPOPT_TIMESTAMP && bytes == 8)
		return show_number(show_number(at, " val ", load_be32(value)), " ecr ",
				   load_be32(value + 4));
	if (kind == TCPOPT_SACK && bytes % 8 == 0)
		return show_blocks(at, value, bytes, origin);
	if (kind == OPTION_FAST_OPEN)
		return show_bytes(text_put(at, bytes ? "  cookie " : "  cookiereq"), value, bytes);
	return bytes ? show_bytes(text_put(at, " 0x"), value, bytes) : at;
}

/* After a flaw, the line ends where it stands. */
static char *show_options(char *at, const struct slice *tcp, uint32_t header_bytes, uint32_t origin,
			  enum flaw *flaw)
{
	const struct slice header = { tcp->data, MIN(tcp->captured, header_bytes), header_bytes };

	at = text_put(at, ", options [");
	for (uint32_t i = TCP_BYTES, bytes; i < header_bytes; i += bytes) {
		const uint8_t *option = header.data + i;
		bool has_length;

		if (i > TCP_BYTES)
			at = text_put(at, ",");
		if ((*flaw = slice_check(&header, i + 1)))
			return at;
		has_length = *option != TCPOPT_EOL && *option != TCPOPT_NOP;
		if (has_length && (*flaw = slice_check(&header, i + 2)))
			return at;
		bytes = has_length ? option[1] : 1;
		at = show_name(at, options, "unknown-", *option);
		if ((*flaw = has_length && bytes < 2 ? FLAW_MALFORMED
						     : slice_check(&header, i + bytes)))
			return at;
		if (has_length)
			at = show_value(at, *option, option + 2, bytes - 2, origin);
		else if (*option == TCPOPT_EOL)
			break;
	}
	return text_put(at, "]");
}

static char *show_checksum(char *at, const struct subject *subject)
{
	struct checked_sum checksum;

	if (!subject->style->verbosity || subject->style->trusts_checksums ||
	    !checksum_of_transport(&checksum, subject, subject->headers->rest.length,
				   TCP_CHECKSUM_OFFSET))
		return at;
	at = text_hex(text_put(at, ", cksum 0x"), checksum.found, 4);
	if (checksum.is_right)
		return text_put(at, " (correct)");
	return text_put(text_hex(text_put(at, " (incorrect -> 0x"), checksum.right, 4), ")");
}

/* Some hosts put a reason in the data of a reset. It is written as `cat -v` would. */
static char *show_reset_text(char *at, const struct slice *tcp, uint32_t header_bytes)
{
	at = text_put(at, tcp->captured < tcp->length ? " [!RST" : " [RST");
	at = text_put(at, tcp->length - header_bytes > RESET_TEXT_MAX ? "+ " : " ");
	for (uint32_t i = header_bytes; i < MIN(tcp->captured, header_bytes + RESET_TEXT_MAX);
	     i++) {
		unsigned low = tcp->data[i] & 0x7f;
		bool is_control = low < ' ' || low > '~';

		at = text_put(text_put(at, tcp->data[i] & 0x80 ? "M-" : ""), is_control ? "^" : "");
		*at++ = (char)(is_control ? low ^ 0x40 : low);
	}
	return text_put(at, "]");
}

static char *show_numbers(char *at, const struct subject *subject, uint32_t length,
			  struct origins origins)
{
	const uint8_t *tcp = subject->headers->rest.data;
	uint32_t sequence = load_be32(tcp + 4) - origins.sequence;

	if (length || tcp[13] & (TH_SYN | TH_FIN | TH_RST) || subject->style->verbosity > 1)
		at = show_number(at, ", seq ", sequence);
	if (length)
		at = show_number(at, ":", sequence + length);
	if (tcp[13] & TH_ACK)
		at = show_number(at, ", ack ", load_be32(tcp + 8) - origins.acknowledgment);
	at = show_number(at, ", win ", load_be16(tcp + 14));
	return tcp[13] & TH_URG ? show_number(at, ", urg ", load_be16(tcp + 18)) : at;
}

char *show_tcp(char *at, const struct subject *subject)
{
	const struct summary_style *style = subject->style;
	const struct slice *tcp = &subject->headers->rest;
	enum flaw flaw = slice_check(tcp, TCP_BYTES);
	struct origins origins = { 0 };
	uint32_t header_bytes = flaw ? 0 : (tcp->data[12] >> 4) * 4U, length;
	unsigned flags;

	if (flaw == FLAW_TRUNCATED)
		return show_flaw_in(at, flaw, "tcp");
	if (header_bytes < TCP_BYTES || header_bytes > tcp->length)
		return show_flaw(text_put(at, "TCP"), FLAW_MALFORMED);
	length = tcp->length - header_bytes;
	if (style->quiet)
		return show_number(at, "tcp ", length);
	flags = tcp->data[13];
	at = text_put(at, flags ? "Flags [" : "Flags [none");
	for (unsigned left = flags; left; left &= left - 1)
		*at++ = "FSRP.UEW"[__builtin_ctz(left)];
	at = show_checksum(text_put(at, "]"), subject);
	if (style->conversations && flags & TH_ACK)
		origins = conversations_follow(style->conversations, subject->headers);
	at = show_numbers(at, subject, length, origins.is_new ? (struct origins){ 0 } : origins);
	if (header_bytes > TCP_BYTES)
		at = show_options(at, tcp, header_bytes, origins.acknowledgment, &flaw);
	if (flaw)
		return show_flaw_in(at, flaw, "tcp");
	at = show_length(at, length);
	return flags & TH_RST && length && style->verbosity ? show_reset_text(at, tcp, header_bytes)
							    : at;
}
