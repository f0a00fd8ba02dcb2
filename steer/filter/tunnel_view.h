/*
 * What the tunnels of a batch hold, as `inner` and `tunnel id` see it. Each packet is walked once,
 * however many rules then look. A view belongs to one thread.
 */
#ifndef RCAP_STEER_FILTER_TUNNEL_VIEW_H
#define RCAP_STEER_FILTER_TUNNEL_VIEW_H

#include "base/net/tunnel.h"

/* Those that decap has stripped, and those that are left. */
enum { TUNNEL_IDS_MAX = 2 * TUNNEL_DEPTH_MAX };

/* In the masks, bit i stands for packet i. */
struct tunnel_view {
	/*
	 * The innermost packets, in the rows of their tunnels; the other rows are empty. All are
	 * Ethernet: bare IP gets the addresses of the nearest Ethernet header, as under decap.
	 */
	struct batch inner;
	uint64_t tunnels;
	uint64_t fragments; /* at least those whose innermost packet is one */
	uint64_t has_id[TUNNEL_IDS_MAX];
	uint32_t ids[TUNNEL_IDS_MAX][BATCH_MAX]; /* a packet's come first, from the outside in */
	uint32_t room_bytes;
	uint8_t *rooms; /* for the copies of bare IP */
};

/* For filters that read up to `reach` bytes of an inner frame. Returns 0 or -ENOMEM. */
int tunnel_view_init(struct tunnel_view *view, uint32_t reach);
void tunnel_view_destroy(struct tunnel_view *view);

/* Looks into the chosen packets. The view then points into the batch's data. */
void tunnel_view_gather(struct tunnel_view *view, const struct batch *batch, uint64_t packets);

#endif
