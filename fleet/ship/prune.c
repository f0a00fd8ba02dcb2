/* Rows go first, so that a search never meets a listed capture that has left the store. */
#include "fleet/ship/prune.h"

#include "fleet/s3/s3.h"
#include "fleet/ship/layout.h"

#define PRUNE_TURN_NS (10 * NS_PER_S)

enum { ROWS_PER_TURN = 4096 };

struct object_pruner {
	struct ship_channel *channel;
	uint64_t before_ns, deadline_ns;
	bool has_more;
};

static int prune_rows(struct ship_channel *channel, uint64_t before_ns)
{
	struct shipped_query query = { .states = SHIPPED_PRESENT,
				       .ends_before_ns = before_ns,
				       .limit = ROWS_PER_TURN };
	struct shipped_files rows = { 0 };
	int result = channel_select(channel, query, &rows);
	size_t count = rows.count;

	for (size_t i = 0; !result && i < count; i++) {
		rows.files[i].state = SHIPPED_PRUNED;
		result = channel_add(channel, &rows.files[i]);
	}
	shipped_files_free(&rows);
	if (channel_flush(channel) || result)
		return -1;
	channel->counts.pruned_files += count;
	return count == ROWS_PER_TURN;
}

/* By the keys, so that what a kill left unlisted goes too. Other people's objects stay. */
static int prune_object(void *context, const char *url, const struct s3_object *object,
			struct error *err)
{
	struct object_pruner *pruner = context;
	struct object_key key;

	(void)object;
	channel_note_progress(pruner->channel);
	if (!layout_parse(url, pruner->channel->state->config.store, &key))
		return 0;
	if (key.last_ns >= pruner->before_ns)
		return key.first_ns >= pruner->before_ns;
	if (s3_delete(url, err))
		return -1;
	return pruner->has_more = clock_steady_ns() > pruner->deadline_ns;
}

static int prune_objects(struct ship_channel *channel, uint64_t before_ns)
{
	const struct ship_config *config = &channel->state->config;
	struct object_pruner pruner = { channel, before_ns, clock_steady_ns() + PRUNE_TURN_NS,
					false };
	char folder[LAYOUT_URL_MAX];
	struct s3_listing listing = {
		.prefix = layout_folder_url(folder, config->store, config->recorder),
		.visit = prune_object,
		.context = &pruner,
	};
	struct error err;

	if (s3_list(&listing, &err))
		return channel_store_failed(channel, &err);
	ship_server_answered(channel->state, SERVER_STORE);
	return pruner.has_more;
}

int prune_files(struct ship_channel *channel, uint64_t before_ns)
{
	const struct ship_config *config = &channel->state->config;
	int result = prune_rows(channel, before_ns);
	struct error err;

	if (result)
		return result;
	if (channel->kind == SHIP_CAPTURES)
		return config->store ? prune_objects(channel, before_ns) : 0;
	/*
	 * Only on the thread that loads, since the records of a file not yet listed would go too.
	 */
	return clickhouse_prune(channel->db, config->recorder, before_ns, &err)
		       ? channel_database_failed(channel, &err)
		       : 0;
}
