/*
 * The link's part of the summary, and the frames that hold neither IP nor ARP. Each protocol above
 * has a file of its own, and labels.h lists them. The odd spacing and spelling are tcpdump's.
 */
#include "decode/summary/summary.h"

#include <linux/if_packet.h>

#include "base/bytes.h"
#include "base/net/layout.h"
#include "base/net/protocols.h"
#include "decode/summary/labels.h"

enum { FAMILY_BYTES = 4, IPOIB_BYTES = 44 };

static const struct name ethertypes[] = {
	{ ETH_P_IP, "IPv4" },
	{ ETH_P_IPV6, "IPv6" },
	{ ETH_P_ARP, "ARP" },
	{ ETH_P_8021Q, "802.1Q" },
	{ ETH_P_8021AD, "802.1Q-QinQ" },
	{ ETH_P_QINQ1, "802.1Q-9100" },
	{ ETH_P_RARP, "Reverse ARP" },
	{ ETH_P_MPLS_UC, "MPLS unicast" },
	{ ETH_P_MPLS_MC, "MPLS multicast" },
	{ ETH_P_1588, "PTP" },
	{ ETH_P_SLOW, "Slow Protocols" },
	{ ETH_P_PAUSE, "MPCP" },
	{ ETH_P_PAE, "EAPOL" },
	{ ETH_P_MACSEC, "802.1AE MACsec" },
	{ ETH_P_PPP_DISC, "PPPoE D" },
	{ ETH_P_PPP_SES, "PPPoE S" },
	{ 0x9000, "Loopback" },
	{ 0x88cc, "LLDP" },
	{ 0 },
};

static const char *ethertype_name(unsigned ethertype)
{
	return name_find(ethertypes, ethertype);
}

static uint32_t link_header_bytes(uint32_t linktype)
{
	switch (linktype) {
	case LINK_IPOIB:
		return IPOIB_BYTES;
	case LINK_NULL:
	case LINK_LOOP:
		return FAMILY_BYTES;
	default:
		return layout_of(linktype).header_bytes;
	}
}

struct slice summary_payload(uint32_t linktype, const struct packet *packet,
			     const struct headers *headers)
{
	uint32_t bytes =
		MIN(link_header_bytes(linktype) + headers->tag_count * TAG_BYTES, packet->caplen);

	return (struct slice){ packet->data + bytes, packet->caplen - bytes,
			       MAX(packet->wirelen, packet->caplen) - bytes };
}

const char *summary_direction(uint32_t linktype, const struct packet *packet)
{
	static const char *const known[] = { "", "In", "Out" };
	static const char *const cooked[] = {
		[PACKET_HOST] = "In",	  [PACKET_BROADCAST] = "B",  [PACKET_MULTICAST] = "M",
		[PACKET_OTHERHOST] = "P", [PACKET_OUTGOING] = "Out",
	};
	unsigned type;

	if ((linktype != LINK_SLL && linktype != LINK_SLL2) ||
	    packet->caplen < link_header_bytes(linktype))
		return packet->direction < ARRAY_SIZE(known) ? known[packet->direction] : "";
	type = linktype == LINK_SLL ? load_be16(packet->data) : packet->data[10];
	return type < ARRAY_SIZE(cooked) ? cooked[type] : "?";
}

static char *show_ethertype(char *at, bool quiet, unsigned type)
{
	const char *name = ethertype_name(type);

	if (type < ETH_P_802_3_MIN)
		return text_put(at, "802.3");
	if (quiet && name)
		return text_put(at, name);
	at = quiet ? text_put(at, "Unknown Ethertype")
		   : text_put(text_put(at, "ethertype "), name ? name : "Unknown");
	return text_put(text_hex(text_put(at, " (0x"), type, 4), ")");
}

static char *show_link_length(char *at, const struct packet *packet)
{
	return text_put(show_length(at, MAX(packet->wirelen, packet->caplen)), ": ");
}

static char *show_macs(char *at, const uint8_t *macs)
{
	at = text_hardware_address(at, macs + ETH_ALEN, ETH_ALEN);
	return text_hardware_address(text_put(at, " > "), macs, ETH_ALEN);
}

static char *show_tag(char *at, const uint8_t *tag)
{
	unsigned control = load_be16(tag);

	at = show_number(show_number(at, "vlan ", control & 0xfff), ", p ", control >> 13);
	return text_put(at, control & 0x1000 ? ", DEI, " : ", ");
}

static char *show_ethernet(char *at, const struct subject *subject, const struct packet *packet)
{
	const uint8_t *tag = packet->data + ETH_HLEN;
	bool quiet = subject->style->quiet;

	at = text_put(show_macs(at, packet->data), ", ");
	at = show_link_length(show_ethertype(at, quiet, load_be16(tag - 2)), packet);
	for (; tag < subject->network.data; tag += TAG_BYTES)
		at = text_put(show_ethertype(show_tag(at, tag), quiet, load_be16(tag + 2)), ", ");
	return at;
}

static char *show_cooked(char *at, const struct subject *subject, uint32_t linktype,
			 const struct packet *packet)
{
	const uint8_t *header = packet->data;
	bool is_first = linktype == LINK_SLL, quiet = subject->style->quiet;

	if (is_first)
		at = show_format(at, "%3s ", summary_direction(linktype, packet));
	else
		at = text_put(show_number(at, "ifindex ", load_be32(header + 4)), " ");
	if ((is_first ? load_be16(header + 4) : header[11]) == ETH_ALEN)
		at = text_put(text_hardware_address(at, header + (is_first ? 6 : 12), ETH_ALEN),
			      " ");
	if (!quiet)
		at = show_link_length(
			show_ethertype(at, false, load_be16(header + (is_first ? 14 : 0))), packet);
	return at;
}

/* tcpdump names the type behind these even without -e. */
static char *show_cooked_tags(char *at, const struct subject *subject)
{
	const uint8_t *end = subject->network.data;

	for (const uint8_t *tag = end - (size_t)subject->headers->tag_count * TAG_BYTES; tag < end;
	     tag += TAG_BYTES) {
		if (subject->style->link_header)
			at = show_tag(at, tag);
		if (!subject->style->quiet)
			at = show_format(at, "ethertype %s, ",
					 ethertype_name(load_be16(tag + 2)) ?: "Unknown");
	}
	return at;
}

static char *show_family(char *at, const struct subject *subject, const struct packet *packet)
{
	const char *name = ethertype_name(subject->headers->ethertype) ?: "Unknown";

	if (subject->style->quiet)
		return text_put(at, name);
	return show_format(at, "AF %s (%u)", name, packet->data[0] | packet->data[3]);
}

/* The link's header is whole. */
static char *show_link(char *at, const struct subject *subject, uint32_t linktype,
		       const struct packet *packet)
{
	switch (linktype) {
	case LINK_ETHERNET:
		return show_ethernet(at, subject, packet);
	case LINK_SLL:
	case LINK_SLL2:
		return show_cooked(at, subject, linktype, packet);
	case LINK_IPOIB:
		at = text_put(at, subject->style->quiet ? "IPOIB, ethertype " : "IPOIB, ");
		at = show_ethertype(at, subject->style->quiet, load_be16(packet->data + 40));
		return show_link_length(at, packet);
	case LINK_NULL:
	case LINK_LOOP:
		return show_link_length(show_family(at, subject, packet), packet);
	default:
		return text_put(at, "ip: ");
	}
}

static char *show_frame(char *at, const struct subject *subject)
{
	const struct headers *headers = subject->headers;
	const char *name = ethertype_name(headers->ethertype);
	struct pause pause;
	struct roce roce;

	if (roce_parse(&roce, headers))
		return show_roce(at, &roce);
	if (headers->macs && !subject->style->link_header)
		at = text_put(show_macs(at, headers->macs), ": ");
	if (pause_parse(&pause, headers))
		return show_pause(at, &pause);
	if (name)
		at = text_put(at, name);
	else if (headers->ethertype >= ETH_P_802_3_MIN)
		at = text_hex(text_put(at, "ethertype 0x"), headers->ethertype, 4);
	else
		at = text_put(at, headers->macs ? "802.3" : "frame");
	return headers->flaw ? show_flaw(at, headers->flaw) : show_length(at, headers->rest.length);
}

char *show_packet(char *at, struct subject *subject, uint32_t linktype, const struct packet *packet)
{
	const struct headers *headers = subject->headers;
	bool is_bare = subject->depth && linktype == LINK_RAW;
	char *end;

	subject->network = summary_payload(linktype, packet, headers);
	if (subject->style->link_header && !is_bare &&
	    packet->caplen >= link_header_bytes(linktype))
		at = show_link(at, subject, linktype, packet);
	if (linktype == LINK_SLL || linktype == LINK_SLL2)
		at = show_cooked_tags(at, subject);
	if (headers->ethertype == ETH_P_IP || headers->ethertype == ETH_P_IPV6)
		return show_ip(at, subject);
	if (headers->ethertype == ETH_P_ARP && (end = show_arp(at, subject)))
		return end;
	return show_frame(at, subject);
}

char *summary_write(char *at, const struct summary_style *style, uint32_t linktype,
		    const struct packet *packet, const struct headers *headers)
{
	struct subject subject = { .style = style,
				   .headers = headers,
				   .lists_end = at + LISTS_MAX };

	if (!headers->link_is_known)
		return show_length(show_number(at, "link-type ", linktype), headers->rest.length);
	return show_packet(at, &subject, linktype, packet);
}
