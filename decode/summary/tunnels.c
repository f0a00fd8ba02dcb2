/* The summary of a tunnel's header, and then of the packet inside it. */
#include "base/net/tunnel_open.h"
#include "decode/summary/labels.h"

static char *show_vxlan(char *at, const struct tunnel *tunnel)
{
	at = text_hex(text_put(at, "VXLAN, flags [I] (0x"), *tunnel->header, 2);
	return show_number(at, "), vni ", tunnel->id);
}

static char *show_protocol(char *at, const struct subject *subject, uint16_t type)
{
	static const struct name names[] = {
		{ ETH_P_IP, "IPv4" }, { ETH_P_IPV6, "IPv6" }, { ETH_P_TEB, "TEB" }, { 0 }
	};

	if (!subject->style->link_header)
		return at;
	return show_format(at, ", proto %s (0x%04x)", name_find(names, type) ?: "unknown", type);
}

static char *show_geneve(char *at, const struct subject *subject, const struct tunnel *tunnel)
{
	const uint8_t *header = tunnel->header;

	at = show_format(at, "Geneve, Flags [%s], vni 0x%x", header[1] & 0x40 ? "C" : "none",
			 tunnel->id);
	at = show_protocol(at, subject, load_be16(header + 2));
	return *header ? text_put(show_number(at, ", options [", *header * 4U), " bytes]") : at;
}

static char *show_gre(char *at, const struct subject *subject, const struct tunnel *tunnel)
{
	static const struct name flag_names[] = { { GRE_HAS_CHECKSUM, "checksum present" },
						  { GRE_HAS_KEY, "key present" },
						  { GRE_HAS_SEQUENCE, "sequence# present" },
						  { 0 } };
	const uint8_t *word = tunnel->header;
	uint16_t flags = load_be16(word), type = load_be16(word + 2);

	at = text_put(at, "GREv0");
	if (subject->style->verbosity)
		at = text_put(show_bits(text_put(at, ", Flags ["), flag_names, flags), "]");
	if (flags & GRE_HAS_CHECKSUM) {
		word += 4;
		if (subject->style->verbosity)
			at = show_format(at, ", sum 0x%x", load_be16(word));
		at = show_format(at, ", off 0x%x", load_be16(word + 2));
	}
	if (flags & GRE_HAS_KEY)
		at = show_format(at, ", key=0x%x", load_be32(word += 4));
	if (flags & GRE_HAS_SEQUENCE)
		at = show_number(at, ", seq ", load_be32(word + 4));
	at = show_length(show_protocol(at, subject, type), subject->headers->rest.length);
	if (tunnel->kind != TUNNEL_ERSPAN)
		return at;
	if (type != ETH_P_ERSPAN2 && !(flags & GRE_HAS_SEQUENCE))
		return text_put(at, ": ERSPAN I");
	return show_number(text_put(at, type == ETH_P_ERSPAN2 ? ": ERSPAN III" : ": ERSPAN II"),
			   ", session ", tunnel->id);
}

static char *show_header(char *at, const struct subject *subject, const struct tunnel *tunnel)
{
	if (tunnel->kind == TUNNEL_IPIP)
		return at;
	if (tunnel->kind == TUNNEL_VXLAN)
		return text_put(show_vxlan(at, tunnel), subject->style->verbosity ? "\n" : ": ");
	if (tunnel->kind == TUNNEL_TZSP)
		at = text_put(at, "TZSP");
	else if (tunnel->kind == TUNNEL_GENEVE)
		at = show_geneve(at, subject, tunnel);
	else
		at = show_gre(at, subject, tunnel);
	return text_put(at, subject->style->verbosity ? "\n\t" : ": ");
}

char *show_tunnel(char *at, const struct subject *subject)
{
	struct subject inner = { .style = subject->style,
				 .depth = subject->depth + 1,
				 .lists_end = subject->lists_end };
	struct packet packet = { 0 };
	struct headers headers;
	struct tunnel tunnel;

	if (subject->is_quoted || subject->depth == TUNNEL_DEPTH_MAX ||
	    (subject->style->quiet && subject->headers->protocol == IPPROTO_UDP) ||
	    tunnel_find(&tunnel, &tunnel_set_all, subject->headers) != TUNNEL_FOUND)
		return NULL;
	tunnel_enter(&packet, &tunnel);
	headers_parse(&headers, tunnel.linktype, &packet);
	/* The lengths to show are those of the whole, though only a part may be here. */
	packet.wirelen = tunnel_wirelen(&packet, &headers);
	headers_parse(&headers, tunnel.linktype, &packet);
	inner.headers = &headers;
	return show_packet(show_header(at, subject, &tunnel), &inner, tunnel.linktype, &packet);
}
