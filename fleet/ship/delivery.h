/*
 * Ships one closed file, as far as the servers lack it. Any step may be repeated: a flow file's
 * records count, and a capture is searched, only once the file has its row, and that row replaces
 * any earlier one. For the thread of the channel.
 */
#ifndef RCAP_FLEET_SHIP_DELIVERY_H
#define RCAP_FLEET_SHIP_DELIVERY_H

#include "fleet/ship/losses.h"

/* It holds once the channel's rows have been sent. */
struct delivery {
	struct waiting_file *file;
	enum file_progress progress; /* PROGRESS_NONE if it is gone, changing or held up */
	bool has_sound_index;
	bool is_new, is_damaged, is_expired;
	uint64_t records, first_ns;
	char *stale_url; /* of a shorter version, for the caller to remove and free; or NULL */
};

/*
 * `rows` has those of the file's name, among others. If it is NULL, ClickHouse is down, and a
 * capture only goes to the store.
 */
struct delivery deliver_file(struct ship_channel *channel, struct loss_finder *finder,
			     struct waiting_file *file, const struct shipped_files *rows);

#endif
