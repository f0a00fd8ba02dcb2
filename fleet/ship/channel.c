#include "fleet/ship/channel.h"

#include <stdlib.h>

#include "base/array.h"

int channel_database_failed(struct ship_channel *channel, const struct error *err)
{
	channel->failures++;
	ship_server_failed(channel->state, SERVER_CLICKHOUSE, HEALTH_UNKNOWN, err);
	return -1;
}

int channel_store_failed(struct ship_channel *channel, const struct error *err)
{
	channel->failures++;
	ship_server_failed(channel->state, SERVER_STORE, HEALTH_DOWN, err);
	return -1;
}

int channel_select(struct ship_channel *channel, struct shipped_query query,
		   struct shipped_files *found)
{
	struct error err;

	query.recorder = channel->state->config.recorder;
	query.only_flows = channel->kind == SHIP_FLOWS;
	query.only_captures = !query.only_flows;
	channel_note_progress(channel);
	return clickhouse_files(channel->db, &query, found, &err)
		       ? channel_database_failed(channel, &err)
		       : 0;
}

int channel_add(struct ship_channel *channel, const struct shipped_file *row)
{
	struct shipped_files *rows = &channel->rows;
	char *recorder = strdup(channel->state->config.recorder), *name = strdup(row->name);
	char *series = strdup(row->series ?: ""), *url = strdup(row->url ?: "");
	struct shipped_file copy = *row;
	struct error err;

	copy.recorder = recorder;
	copy.name = name;
	copy.series = series;
	copy.url = url;
	copy.has_flows = channel->kind == SHIP_FLOWS;
	if (recorder && name && series && url &&
	    ARRAY_APPEND(rows->files, rows->count, rows->capacity, copy))
		return 0;
	error_set(&err, ENOMEM, NULL, "cannot list %s", row->name);
	free(recorder);
	free(name);
	free(series);
	free(url);
	return channel_database_failed(channel, &err);
}

int channel_flush(struct ship_channel *channel)
{
	struct error err;
	int result =
		clickhouse_files_put(channel->db, channel->rows.files, channel->rows.count, &err);

	shipped_files_free(&channel->rows);
	channel->has_dropped_rows |= result;
	return result ? channel_database_failed(channel, &err) : 0;
}

void channel_note_progress(void *context)
{
	const struct ship_channel *channel = context;

	channel->state->alive_ns[channel->kind] = clock_steady_ns();
}
