#include "base/net/tunnel_open.h"

enum tunnel_result tunnel_find(struct tunnel *tunnel, const struct tunnel_set *set,
			       const struct headers *outer)
{
	return tunnel_open(tunnel, set, outer);
}

static void start_at(struct tunnels *tunnels, uint32_t linktype, const struct packet *packet)
{
	tunnels->depth = 0;
	tunnels->packet = *packet;
	tunnels->linktype = linktype;
	headers_parse(&tunnels->headers, linktype, packet);
	tunnels->macs = tunnels->headers.macs;
}

unsigned tunnels_walk(struct tunnels *tunnels, const struct tunnel_set *set, uint32_t linktype,
		      const struct packet *packet)
{
	struct tunnel tunnel;

	start_at(tunnels, linktype, packet);
	while ((tunnels->end = tunnel_find(&tunnel, set, &tunnels->headers)) == TUNNEL_FOUND) {
		if (tunnels->depth == TUNNEL_DEPTH_MAX) {
			start_at(tunnels, linktype, packet);
			tunnels->end = TUNNEL_TOO_DEEP;
			return 0;
		}
		tunnels->levels[tunnels->depth++] = tunnel;
		tunnels->linktype = tunnel.linktype;
		tunnel_enter(&tunnels->packet, &tunnel);
		headers_parse(&tunnels->headers, tunnel.linktype, &tunnels->packet);
		tunnels->packet.wirelen = tunnel_wirelen(&tunnels->packet, &tunnels->headers);
		tunnels->macs = tunnels->headers.macs ?: tunnels->macs;
	}
	return tunnels->depth;
}
