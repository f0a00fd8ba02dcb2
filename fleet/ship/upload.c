#include "fleet/ship/upload.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "fleet/s3/s3.h"
#include "fleet/ship/own_uploads.h"

enum { COMPANION_URL_MAX = LAYOUT_URL_MAX + 16 };

static const char *companion_url(char text[COMPANION_URL_MAX], const char *url,
				 enum archive_role role)
{
	snprintf(text, COMPANION_URL_MAX, "%s%s", url, archive_suffixes[role]);
	return text;
}

/* Returns 1 if it is there, or 0. A key that may write but not list is denied what is missing. */
static int look_for(struct ship_channel *channel, const char *url, struct s3_object *object,
		    struct error *err)
{
	if (!s3_head(url, object, err))
		return 1;
	return err->code == ENOENT || err->code == EACCES ? 0 : channel_store_failed(channel, err);
}

/* Any other failure may be this file's alone, and must not hold up the rest. */
static int put_open_file(struct ship_channel *channel, const char *url, int fd, struct error *err)
{
	struct s3_upload_options options = { .progress = channel_note_progress,
					     .context = channel };

	if (!s3_put_file(url, fd, &options, err))
		return 0;
	if (err->code == ENOENT || err->code == EACCES)
		return channel_store_failed(channel, err);
	channel->failures += err->code == EIO;
	return -1;
}

static int put_companion(struct ship_channel *channel, const char *url, const char *path,
			 struct error *err)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), result;

	if (fd < 0)
		return fail(err, errno, NULL, "%s", path);
	result = put_open_file(channel, url, fd, err);
	close(fd);
	return result;
}

/* An index that is in the store stays good for its object, though a hook has removed it here. */
static int put_index(struct ship_channel *channel, const struct examined_file *file,
		     struct shipped_file *row, bool has_capture, struct error *err)
{
	char url[COMPANION_URL_MAX], path[PATH_MAX + 16];
	struct s3_object object;
	int found = 0;

	companion_url(url, row->url, ROLE_INDEX);
	if (has_capture && (found = look_for(channel, url, &object, err)) < 0)
		return -1;
	row->index_bytes = file->index_bytes ?: found ? object.size_bytes : 0;
	if (!file->index_bytes || (found && object.size_bytes == file->index_bytes))
		return 0;
	snprintf(path, sizeof(path), "%s%s", file->path, archive_suffixes[ROLE_INDEX]);
	return put_companion(channel, url, path, err);
}

/* An index is sealed with its capture's time, which the object must therefore have. */
static bool is_as_good(const struct s3_object *object, const struct examined_file *file,
		       bool must_replace)
{
	bool is_same_time = object->modified_ns == file->modified_ns;

	if (file->name.is_copy)
		return true;
	return object->size_bytes == file->bytes &&
	       (is_same_time || (!file->index_bytes && !must_replace));
}

int upload_capture(struct ship_channel *channel, const struct examined_file *file,
		   struct shipped_file *row, char url[LAYOUT_URL_MAX], struct error *err)
{
	const struct ship_config *config = &channel->state->config;
	struct object_key key = { .first_ns = row->span.first_ns,
				  .last_ns = row->span.last_ns,
				  .id = row->identity };
	char sidecar_url[COMPANION_URL_MAX];
	struct s3_object object;
	int found;

	snprintf(key.recorder, sizeof(key.recorder), "%s", config->recorder);
	snprintf(key.name, sizeof(key.name), "%s", file->name.original);
	row->url = layout_object_url(url, config->store, &key);
	if ((found = look_for(channel, url, &object, err)) < 0)
		return -1;
	found = found && is_as_good(&object, file, row->state == SHIPPED_DAMAGED);
	row->bytes = found ? object.size_bytes : file->bytes;
	row->modified_ns = found ? object.modified_ns : file->modified_ns;
	if ((file->has_sidecar &&
	     put_companion(channel, companion_url(sidecar_url, url, ROLE_SIDECAR),
			   file->sidecar_path, err)) ||
	    put_index(channel, file, row, found, err) ||
	    (!found && put_open_file(channel, url, file->fd, err)))
		return -1;
	ship_server_answered(channel->state, SERVER_STORE);
	own_uploads_look_in(channel, file->path);
	return 0;
}

int upload_remove(const char *url, struct error *err)
{
	char text[COMPANION_URL_MAX];

	return s3_delete(url, err)				  ?:
	       s3_delete(companion_url(text, url, ROLE_INDEX), err) ?:
		s3_delete(companion_url(text, url, ROLE_SIDECAR), err);
}
