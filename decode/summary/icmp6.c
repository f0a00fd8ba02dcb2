/* The summary of ICMPv6, with neighbor and multicast listener discovery. */
#include <netinet/icmp6.h>

#include "base/bytes.h"
#include "base/net/protocols.h"
#include "decode/summary/dump.h"
#include "decode/summary/labels.h"

enum { ICMP6_BYTES = 8, ADDRESS_BYTES = 16, MLD2_REPORT = 143, OPTION_NAME_SERVERS = 25 };
/* Of the packet that an error quotes. */
enum {
	QUOTED_SOURCE = ICMP6_BYTES + 8,
	QUOTED_DESTINATION = ICMP6_BYTES + 24,
	QUOTED_END = ICMP6_BYTES + IPV6_BYTES
};

static const struct message {
	const char *name;
	unsigned type;
	uint32_t bytes; /* at least; any options follow */
} messages[] = {
	{ "destination unreachable", ICMP6_DST_UNREACH, QUOTED_END },
	{ "packet too big", ICMP6_PACKET_TOO_BIG, ICMP6_BYTES },
	{ "time exceeded in-transit", ICMP6_TIME_EXCEEDED, QUOTED_END },
	{ "parameter problem", ICMP6_PARAM_PROB, ICMP6_BYTES },
	{ "echo request", ICMP6_ECHO_REQUEST, ICMP6_BYTES },
	{ "echo reply", ICMP6_ECHO_REPLY, ICMP6_BYTES },
	{ "multicast listener query", MLD_LISTENER_QUERY, sizeof(struct mld_hdr) },
	{ "multicast listener report", MLD_LISTENER_REPORT, sizeof(struct mld_hdr) },
	{ "multicast listener done", MLD_LISTENER_REDUCTION, sizeof(struct mld_hdr) },
	{ "multicast listener report v2", MLD2_REPORT, ICMP6_BYTES },
	{ "router solicitation", ND_ROUTER_SOLICIT, sizeof(struct nd_router_solicit) },
	{ "router advertisement", ND_ROUTER_ADVERT, sizeof(struct nd_router_advert) },
	{ "neighbor solicitation", ND_NEIGHBOR_SOLICIT, sizeof(struct nd_neighbor_solicit) },
	{ "neighbor advertisement", ND_NEIGHBOR_ADVERT, sizeof(struct nd_neighbor_advert) },
	{ "redirect", ND_REDIRECT, sizeof(struct nd_redirect) },
	{ NULL, 0, ICMP6_BYTES },
};

static const struct name options[] = {
	{ ND_OPT_SOURCE_LINKADDR, "source link-address" },
	{ ND_OPT_TARGET_LINKADDR, "destination link-address" },
	{ ND_OPT_PREFIX_INFORMATION, "prefix info" },
	{ ND_OPT_REDIRECTED_HEADER, "redirected header" },
	{ ND_OPT_MTU, "mtu" },
	{ OPTION_NAME_SERVERS, "rdnss" },
	{ 24, "route info" },
	{ 31, "dnssl" },
	{ 0 },
};

static char *show_lifetime(char *at, const char *label, const uint8_t *seconds)
{
	if (load32(seconds) == UINT32_MAX)
		return text_put(text_put(at, label), "infinity");
	return text_put(show_number(at, label, load_be32(seconds)), "s");
}

static char *show_prefix(char *at, const uint8_t *option)
{
	static const struct name flags[] = {
		{ 0x80, "onlink" }, { 0x40, "auto" }, { 0x20, "router" }, { 0 }
	};

	at = show_format(at, "%s/%u, Flags [", IPV6_TEXT(option + 16), option[2]);
	at = show_lifetime(show_bits(at, flags, option[3]), "], valid time ", option + 4);
	return show_lifetime(at, ", pref. time ", option + 8);
}

static char *show_option(char *at, const uint8_t *option, unsigned bytes)
{
	at = show_format(at, "\n\t  %s option (%u), length %u (%u): ",
			 name_find(options, *option) ?: "unknown", *option, bytes, option[1]);
	if (*option == ND_OPT_SOURCE_LINKADDR || *option == ND_OPT_TARGET_LINKADDR)
		return text_hardware_address(at, option + 2, bytes - 2);
	if (*option == ND_OPT_PREFIX_INFORMATION && bytes == sizeof(struct nd_opt_prefix_info))
		return show_prefix(at, option);
	if (*option == ND_OPT_MTU)
		return show_number(at, " ", load_be32(option + 4));
	if (*option != OPTION_NAME_SERVERS)
		return at;
	at = show_format(at, " lifetime %us,", load_be32(option + 4));
	for (unsigned i = 8; i + ADDRESS_BYTES <= bytes; i += ADDRESS_BYTES)
		at = text_ipv6(text_put(at, " addr: "), option + i);
	return at;
}

static char *show_options(char *at, const struct subject *subject, uint32_t from)
{
	const struct slice *icmp = &subject->headers->rest;

	for (uint32_t bytes; from < icmp->length; from += bytes) {
		enum flaw flaw = slice_check(icmp, from + 2);

		bytes = flaw ? 0 : icmp->data[from + 1] * 8U;
		if (flaw || (flaw = bytes ? slice_check(icmp, from + bytes) : FLAW_MALFORMED))
			return show_flaw_in(at, flaw, "icmp6");
		if (subject->lists_end - at < (ptrdiff_t)(2 * DUMP_MAX(bytes)))
			return text_put(at, " ...");
		at = show_option(at, icmp->data + from, bytes);
		if (subject->style->verbosity > 1)
			at = dump_hex(at, "\t    ", icmp->data + from + 2, bytes - 2);
	}
	return at;
}

static char *show_router(char *at, const uint8_t *icmp)
{
	static const struct name flags[] = {
		{ 0x80, "managed" }, { 0x40, "other stateful" }, { 0x20, "home agent" }, { 0 }
	};
	static const char *const preferences[] = { "medium", "high", "rsv", "low" };

	at = show_bits(show_format(at, "\n\thop limit %u, Flags [", icmp[4]), flags, icmp[5]);
	return show_format(
		at, "], pref %s, router lifetime %us, reachable time %ums, retrans timer %ums",
		preferences[icmp[5] >> 3 & 3], load_be16(icmp + 6), load_be32(icmp + 8),
		load_be32(icmp + 12));
}

static char *show_discovery(char *at, const struct subject *subject, const struct message *message)
{
	static const struct name flags[] = {
		{ 0x80, "router" }, { 0x40, "solicited" }, { 0x20, "override" }, { 0 }
	};
	const uint8_t *icmp = subject->headers->rest.data, *target = icmp + ICMP6_BYTES;
	bool is_verbose = subject->style->verbosity;

	if (is_verbose)
		at = show_length(at, subject->headers->rest.length);
	if (*icmp == ND_NEIGHBOR_SOLICIT)
		at = text_ipv6(text_put(at, ", who has "), target);
	else if (*icmp == ND_NEIGHBOR_ADVERT)
		at = text_ipv6(text_put(at, ", tgt is "), target);
	else if (*icmp == ND_REDIRECT)
		at = show_format(at, ", %s to %s", IPV6_TEXT(target + ADDRESS_BYTES),
				 IPV6_TEXT(target));
	if (!is_verbose)
		return at;
	if (*icmp == ND_NEIGHBOR_ADVERT)
		at = text_put(show_bits(text_put(at, ", Flags ["), flags, icmp[4]), "]");
	else if (*icmp == ND_ROUTER_ADVERT)
		at = show_router(at, icmp);
	return show_options(at, subject, message->bytes);
}

static char *show_groups(char *at, const struct subject *subject)
{
	enum { RECORD_BYTES = 4 + ADDRESS_BYTES };
	static const struct name changes[] = { { 1, "is_in" }, { 2, "is_ex" }, { 3, "to_in" },
					       { 4, "to_ex" }, { 5, "allow" }, { 6, "block" },
					       { 0 } };
	const struct slice *icmp = &subject->headers->rest;
	unsigned count = load_be16(icmp->data + 6);
	uint32_t from = ICMP6_BYTES;

	at = show_format(at, ", %u group record(s)", count);
	for (; subject->style->verbosity && count && at < subject->lists_end; count--) {
		const uint8_t *record = icmp->data + from;
		enum flaw flaw = slice_check(icmp, from + RECORD_BYTES);
		unsigned sources = flaw ? 0 : load_be16(record + 2);

		from += RECORD_BYTES + sources * ADDRESS_BYTES;
		if (flaw || (flaw = slice_check(icmp, from += record[1] * 4U)))
			return show_flaw_in(at, flaw, "icmp6");
		at = show_format(at, " [gaddr %s %s", IPV6_TEXT(record + 4),
				 name_find(changes, *record) ?: "unknown");
		if (subject->style->verbosity == 1) {
			at = show_format(at, ", %u source(s)]", sources);
			continue;
		}
		at = text_put(at, " {");
		for (size_t i = 0; i < sources && at < subject->lists_end; i++)
			at = text_ipv6(text_put(at, " "),
				       record + RECORD_BYTES + i * ADDRESS_BYTES);
		at = text_put(at, " }]");
	}
	return at < subject->lists_end ? at : text_put(at, " ...");
}

static char *show_unreachable(char *at, const struct slice *icmp)
{
	static const char *const reasons[] = { "unreachable route", " unreachable prohibited",
					       "beyond scope", "unreachable address",
					       "unreachable port" };
	const char *address = IPV6_TEXT(icmp->data + QUOTED_DESTINATION);
	unsigned code = icmp->data[1], protocol = icmp->data[ICMP6_BYTES + 6];

	if (code >= ARRAY_SIZE(reasons))
		return show_format(at, ", unknown unreach code (%u)", code);
	at = show_format(at, ", %s%s %s", reasons[code],
			 code == ICMP6_DST_UNREACH_NOPORT ? "," : "", address);
	if (code == ICMP6_DST_UNREACH_BEYONDSCOPE)
		return text_ipv6(text_put(at, ", source address "), icmp->data + QUOTED_SOURCE);
	if (code != ICMP6_DST_UNREACH_NOPORT ||
	    (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP))
		return at;
	if (slice_check(icmp, QUOTED_END + PORTS_BYTES))
		return show_flaw_in(at, slice_check(icmp, QUOTED_END + PORTS_BYTES), "icmp6");
	return show_number(at, protocol == IPPROTO_TCP ? " tcp port " : " udp port ",
			   load_be16(icmp->data + QUOTED_END + 2));
}

static char *show_details(char *at, const struct subject *subject, const struct message *message)
{
	static const char *const problems[] = { "erroneous", "next header", "option" };
	const struct slice *rest = &subject->headers->rest;
	const uint8_t *icmp = rest->data;

	switch (*icmp) {
	case ICMP6_DST_UNREACH:
		return show_unreachable(at, rest);
	case ICMP6_PACKET_TOO_BIG:
		return show_number(at, ", mtu ", load_be32(icmp + 4));
	case ICMP6_TIME_EXCEEDED:
		if (icmp[1] == ICMP6_TIME_EXCEED_REASSEMBLY)
			return text_put(at, " (reassembly)");
		return text_ipv6(text_put(at, " for "), icmp + QUOTED_DESTINATION);
	case ICMP6_PARAM_PROB:
		if (icmp[1] >= ARRAY_SIZE(problems))
			return show_number(at, ", code-#", icmp[1]);
		return show_format(at, ", %s - octet %u", problems[icmp[1]], load_be32(icmp + 4));
	case ICMP6_ECHO_REQUEST:
	case ICMP6_ECHO_REPLY:
		return show_number(show_number(at, ", id ", load_be16(icmp + 4)), ", seq ",
				   load_be16(icmp + 6));
	case MLD_LISTENER_QUERY:
	case MLD_LISTENER_REPORT:
	case MLD_LISTENER_REDUCTION:
		if (*icmp == MLD_LISTENER_QUERY && rest->length > message->bytes)
			return show_format(at, " v2 [gaddr %s]", IPV6_TEXT(icmp + ICMP6_BYTES));
		return show_format(at, "max resp delay: %u addr: %s", load_be16(icmp + 4),
				   IPV6_TEXT(icmp + ICMP6_BYTES));
	case MLD2_REPORT:
		return show_groups(at, subject);
	default:
		return show_discovery(at, subject, message);
	}
}

char *show_icmp6(char *at, const struct subject *subject)
{
	const struct slice *icmp = &subject->headers->rest;
	const struct message *message = messages;
	enum flaw flaw = slice_check(icmp, ICMP6_BYTES);

	while (!flaw && message->name && message->type != *icmp->data)
		message++;
	if (flaw)
		return show_flaw_in(text_put(at, "ICMP6"), flaw, "icmp6");
	if (subject->style->verbosity)
		at = show_sum_verdict(at, subject, "icmp6", icmp->length, 2);
	at = text_put(at, "ICMP6, ");
	if (!message->name)
		return show_length(show_format(at, "unknown icmp6 type (%u)", *icmp->data),
				   icmp->length);
	at = text_put(at, message->name);
	if ((flaw = slice_check(icmp, message->bytes)))
		return show_flaw_in(at, flaw, "icmp6");
	at = show_details(at, subject, message);
	return subject->style->verbosity ? at : show_length(at, icmp->length);
}
