#include "steer/filter/tunnel_view.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/net/tunnel_open.h"

/* Enough to find the ports behind any IPv4 options, and the usual Fragment header. */
enum { COPY_BYTES_MIN = 128 };

int tunnel_view_init(struct tunnel_view *view, uint32_t reach)
{
	view->inner.linktype = LINK_ETHERNET;
	view->room_bytes = ROUND_UP(MAX(reach, COPY_BYTES_MIN), CACHE_LINE);
	view->rooms = calloc(1, (size_t)BATCH_MAX * view->room_bytes + PACKET_SLACK);
	return view->rooms ? 0 : -ENOMEM;
}

void tunnel_view_destroy(struct tunnel_view *view)
{
	free(view->rooms);
}

static void put_in_frame(struct tunnel_view *view, unsigned row, const uint8_t *macs)
{
	static const uint8_t no_macs[MAC_PAIR_BYTES];
	uint8_t *room = view->rooms + (size_t)row * view->room_bytes;
	struct packet *packet = &view->inner.packets[row];

	packet->caplen = MIN(packet->caplen + ETH_HLEN, view->room_bytes);
	packet->wirelen += ETH_HLEN;
	memcpy(room, macs ?: no_macs, MAC_PAIR_BYTES);
	store_be16(room + MAC_PAIR_BYTES, *packet->data >> 4 == 6 ? ETH_P_IPV6 : ETH_P_IP);
	memcpy(room + ETH_HLEN, packet->data, packet->caplen - ETH_HLEN);
	packet->data = room;
}

static void put_id(struct tunnel_view *view, unsigned row, unsigned place, uint32_t id)
{
	view->has_id[place] |= UINT64_C(1) << row;
	view->ids[place][row] = id;
}

/* As tunnels_walk(), but inline and keeping only what filters read, which takes far less time. */
static ALWAYS_INLINE void look_into(struct tunnel_view *view, const struct batch *batch,
				    unsigned row)
{
	const struct stripped *stripped = batch->stripped ? &batch->stripped[row] : NULL;
	uint32_t linktype = batch->linktype, found[TUNNEL_DEPTH_MAX];
	struct packet packet = batch->packets[row];
	unsigned depth = 0, ids = 0, found_count = 0;
	const uint8_t *macs = NULL;
	struct headers headers;
	struct tunnel tunnel;

	for (; stripped && ids < stripped->id_count; ids++)
		put_id(view, row, ids, stripped->ids[ids]);
	for (;; depth++) {
		headers_walk(&headers, linktype, &packet, VIEW_HOST);
		macs = headers.macs ?: macs;
		if (tunnel_open(&tunnel, &tunnel_set_all, &headers) != TUNNEL_FOUND)
			break;
		if (depth == TUNNEL_DEPTH_MAX)
			return;
		if (tunnel.has_id)
			found[found_count++] = tunnel.id;
		linktype = tunnel.linktype;
		tunnel_enter(&packet, &tunnel);
	}
	if (!depth)
		return;
	for (unsigned i = 0; i < found_count; i++)
		put_id(view, row, ids++, found[i]);
	view->tunnels |= UINT64_C(1) << row;
	view->fragments |= (uint64_t)(headers.is_fragment || !headers.ip) << row;
	packet.wirelen = tunnel_wirelen(&packet, &headers);
	view->inner.packets[row] = packet;
	if (linktype != LINK_ETHERNET)
		put_in_frame(view, row, macs);
}

void tunnel_view_gather(struct tunnel_view *view, const struct batch *batch, uint64_t packets)
{
	static const uint8_t nothing[PACKET_SLACK];

	view->inner.count = batch->count;
	view->tunnels = view->fragments = 0;
	memset(view->has_id, 0, sizeof(view->has_id));
	for (; packets; packets &= packets - 1)
		look_into(view, batch, __builtin_ctzll(packets));
	if (!view->tunnels)
		return;
	for (uint64_t rest = batch_mask(batch->count) & ~view->tunnels; rest; rest &= rest - 1)
		view->inner.packets[__builtin_ctzll(rest)] = (struct packet){ .data = nothing };
}
