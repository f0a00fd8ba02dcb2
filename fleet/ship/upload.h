/* Puts a capture in the store, with its sidecar and its index. For the thread of the channel. */
#ifndef RCAP_FLEET_SHIP_UPLOAD_H
#define RCAP_FLEET_SHIP_UPLOAD_H

#include "fleet/ship/channel.h"
#include "fleet/ship/closed_file.h"
#include "fleet/ship/layout.h"

/*
 * It sends only what the store lacks, and the sidecar. The row's identity and span make the URL,
 * and it sets the row's URL, sizes and time. If the store is at fault, the channel is told.
 */
int upload_capture(struct ship_channel *channel, const struct examined_file *file,
		   struct shipped_file *row, char url[LAYOUT_URL_MAX], struct error *err);
/* The capture goes first, so that none is seen without its index. */
int upload_remove(const char *url, struct error *err);

#endif
