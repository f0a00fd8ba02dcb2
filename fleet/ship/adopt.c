#include "fleet/ship/adopt.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "fleet/s3/s3.h"
#include "fleet/ship/layout.h"
#include "writer/archive/name.h"

struct stored_capture {
	struct object_key key;
	uint64_t sequence, index_bytes;
	bool has_sidecar;
};

struct adopter {
	struct ship_channel *channel;
	struct adoption *adoption;
	bool has_failed; /* and the channel has been told */
	size_t count;
	struct stored_capture captures[NAMES_PER_QUERY];
};

static int list_capture(struct adopter *adopter, const struct stored_capture *capture)
{
	struct ship_channel *channel = adopter->channel;
	char url[LAYOUT_URL_MAX], sidecar_url[LAYOUT_URL_MAX + 8];
	char text[SIDECAR_MAX + SIDECAR_WINDOW_MAX];
	struct s3_object object, sidecar = { 0 };
	struct shipped_file row = {
		.name = capture->key.name,
		.sequence = capture->sequence,
		.identity = capture->key.id,
		.span = { capture->key.first_ns, capture->key.last_ns },
		.state = SHIPPED_WHOLE,
		.url = layout_object_url(url, channel->state->config.store, &capture->key),
		.index_bytes = capture->index_bytes,
	};
	struct error err;
	ssize_t bytes = 0;

	snprintf(sidecar_url, sizeof(sidecar_url), "%s%s", url, archive_suffixes[ROLE_SIDECAR]);
	if (s3_head(url, &object, &err) ||
	    (capture->has_sidecar &&
	     (bytes = s3_get(sidecar_url, &sidecar, text, sizeof(text), 0, &err)) < 0))
		return err.code == ENOENT ? 0 : channel_store_failed(channel, &err);
	row.bytes = object.size_bytes;
	row.modified_ns = object.modified_ns;
	row.has_sidecar = sidecar_parse(text, (size_t)bytes, &row.sidecar);
	adopter->adoption->files++;
	channel_note_progress(channel);
	return channel_add(channel, &row);
}

static const struct shipped_file *find_row(const struct shipped_files *rows, uint64_t identity)
{
	for (size_t i = 0; i < rows->count; i++)
		if (rows->files[i].identity == identity)
			return &rows->files[i];
	return NULL;
}

static int list_batch(struct adopter *adopter)
{
	const char *names[NAMES_PER_QUERY];
	struct shipped_query query = { .names = names, .name_count = adopter->count };
	struct shipped_files rows = { 0 };
	int result;

	if (!adopter->count)
		return 0;
	for (size_t i = 0; i < adopter->count; i++)
		names[i] = adopter->captures[i].key.name;
	result = channel_select(adopter->channel, query, &rows);
	for (size_t i = 0; !result && i < adopter->count; i++) {
		const struct shipped_file *row = find_row(&rows, adopter->captures[i].key.id);

		if (!row)
			result = list_capture(adopter, &adopter->captures[i]);
		else if (adopter->adoption->output)
			adopter->adoption->files += !*row->series;
	}
	shipped_files_free(&rows);
	adopter->count = 0;
	return channel_flush(adopter->channel) ?: result;
}

static bool is_wanted(const struct adoption *adoption, struct stored_capture *capture)
{
	struct archive_name name;
	enum archive_role role;
	size_t length = archive_name_split(capture->key.name, &name, &role);

	capture->sequence = length ? name.sequence : 0;
	return !adoption->output || (length == strlen(adoption->output) &&
				     !strncmp(capture->key.name, adoption->output, length) &&
				     name.sequence >= adoption->first_sequence &&
				     name.sequence <= adoption->last_sequence);
}

/* A capture's sidecar and index follow it in the listing. */
static int visit_object(void *context, const char *url, const struct s3_object *object,
			struct error *err)
{
	struct adopter *adopter = context;
	const struct ship_config *config = &adopter->channel->state->config;
	struct stored_capture found = { 0 }, *last = adopter->captures + adopter->count;
	bool is_sidecar = !strcmp(strrchr(url, '.') ?: "", archive_suffixes[ROLE_SIDECAR]);
	bool is_index = !strcmp(strrchr(url, '.') ?: "", archive_suffixes[ROLE_INDEX]);

	channel_note_progress(adopter->channel);
	if (!layout_parse(url, config->store, &found.key))
		return 0;
	if (found.key.first_ns > adopter->adoption->starts.last_ns)
		return 1;
	if (adopter->count && (--last)->key.id == found.key.id) {
		last->has_sidecar |= is_sidecar;
		last->index_bytes += is_index ? object->size_bytes : 0;
	}
	if (is_sidecar || is_index || found.key.last_ns < ship_expiry_ns(config) ||
	    layout_may_be_cut(url) || !is_wanted(adopter->adoption, &found))
		return 0;
	if (adopter->count == NAMES_PER_QUERY && (adopter->has_failed = list_batch(adopter)))
		return fail(err, 0, NULL, "cannot list %s", url);
	adopter->captures[adopter->count++] = found;
	return 0;
}

int adopt_captures(struct ship_channel *channel, struct adoption *adoption)
{
	const struct ship_config *config = &channel->state->config;
	char folder[LAYOUT_URL_MAX], after[LAYOUT_URL_MAX];
	struct adopter adopter = { .channel = channel, .adoption = adoption };
	struct s3_listing listing = {
		.prefix = layout_folder_url(folder, config->store, config->recorder),
		.after = layout_time_url(after, config->store, config->recorder,
					 adoption->starts.first_ns),
		.visit = visit_object,
		.context = &adopter,
	};
	struct error err;

	if (!s3_list(&listing, &err))
		return list_batch(&adopter);
	if (adopter.has_failed)
		return -1;
	/* A key that may only write ships all the same. */
	return err.code == EACCES ? 0 : channel_store_failed(channel, &err);
}
