/*
 * It wraps the series of names.h, and adds a retention and a manifest. Files of -w have no sidecars
 * and can have any name, so the manifest is the only proof that rcap wrote one. A file is listed
 * when it is opened, at its first packet and when it is closed, so that it is known even after a
 * kill.
 */
#include "writer/retention/kept_series.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/units.h"
#include "writer/retention/manifest.h"
#include "writer/retention/retention.h"
#include "writer/sink.h"

struct kept_series {
	struct series series;
	struct series *names;
	struct manifest *manifest;
	const struct notifier *notifier;
	bool has_hook, said_unlisted;
	struct claim claim;
	/* It stays in the manifest when its file is gone, so that its number is not used again. */
	struct manifest_entry latest;
	char latest_path[PATH_MAX];
	struct archived_files found; /* while the manifest is read */
	size_t found_plain;	     /* those of them that no hook has replaced */
};

static struct kept_series *kept_of(struct series *series)
{
	return CONTAINER_OF(series, struct kept_series, series);
}

/* 0, and no size, if there is no such file. */
static uint64_t written_ns_of(const char *path, uint64_t *bytes)
{
	struct stat status;

	if (lstat(path, &status))
		return 0;
	*bytes = (uint64_t)status.st_size;
	return timespec_to_ns(status.st_mtim);
}

static struct archived_file *file_for(const struct kept_series *kept,
				      const struct manifest_entry *entry)
{
	struct archived_file *file = archived_file_new(entry->path, kept->has_hook);

	if (file) {
		file->sidecar_state = SIDECAR_NONE;
		file->written_ns = entry->written_ns;
		file->sidecar = (struct sidecar){ .bytes = entry->bytes,
						  .first_ns = entry->first_ns,
						  .last_ns = entry->last_ns };
	}
	return file;
}

static void set_latest(struct kept_series *kept, struct manifest_entry entry)
{
	memcpy(kept->latest_path, entry.path, strlen(entry.path) + 1);
	kept->latest = entry;
	kept->latest.path = kept->latest_path;
}

static void list_file(void *manifest, const struct archived_file *file)
{
	manifest_append(manifest, &(struct manifest_entry){ .path = file->path,
							    .bytes = file->sidecar.bytes,
							    .written_ns = file->written_ns,
							    .first_ns = file->sidecar.first_ns,
							    .last_ns = file->sidecar.last_ns });
}

static void list_files(void *context)
{
	struct kept_series *kept = context;

	retention_visit(kept->series.retention, list_file, kept->manifest);
	if (kept->latest.path)
		manifest_append(kept->manifest, &kept->latest);
}

static void rewrite_manifest(struct kept_series *kept)
{
	char text[ERROR_TEXT_MAX];
	struct error err;
	bool failed = manifest_rewrite(kept->manifest, list_files, kept, &err);

	if (failed && !kept->said_unlisted)
		notify(kept->notifier, "warning: %s; a later --keep may leave some files alone",
		       error_text(&err, text));
	kept->said_unlisted = failed;
}

static int kept_open(struct series *series, uint64_t period_ns, uint64_t time_ns, struct error *err)
{
	struct kept_series *kept = kept_of(series);
	int fd = kept->names->ops->open(kept->names, period_ns, time_ns, err);

	if (fd < 0)
		return -1;
	if (names_are_dated(kept->names)) /* then a name can come again, once its file is gone */
		retention_forget(series->retention, series->path);
	set_latest(kept, (struct manifest_entry){ .path = series->path,
						  .number = names_last_number(kept->names) });
	manifest_append(kept->manifest, &kept->latest);
	retention_claim(series->retention, &kept->claim);
	return fd;
}

static int kept_close(struct series *series, int fd, struct closed_file *closed)
{
	struct kept_series *kept = kept_of(series);
	struct stat status;
	struct archived_file *file;
	int result;

	if (fstat(fd, &status)) /* then it will not match its entry */
		status = (struct stat){ 0 };
	result = kept->names->ops->close(kept->names, fd, closed);
	kept->latest.bytes = (uint64_t)status.st_size;
	kept->latest.first_ns = closed->packets ? closed->first_ns : 0;
	kept->latest.last_ns = closed->packets ? closed->last_ns : 0;
	kept->latest.written_ns = timespec_to_ns(status.st_mtim);
	file = file_for(kept, &kept->latest);
	manifest_append(kept->manifest, &kept->latest);
	if (!file) {
		retention_release(series->retention, &kept->claim);
		return -ENOMEM;
	}
	retention_add(series->retention, &kept->claim, file);
	if (manifest_needs_rewrite(kept->manifest, retention_figures(series->retention).files_held))
		rewrite_manifest(kept);
	return result;
}

/* After a kill, the stamp of the first packet is what tells the file from any other. */
static int kept_make_room(struct series *series, uint64_t bytes, uint64_t first_ns,
			  struct error *err)
{
	struct kept_series *kept = kept_of(series);

	(void)err;
	if (first_ns != kept->latest.first_ns) {
		kept->latest.first_ns = first_ns;
		manifest_append(kept->manifest, &kept->latest);
	}
	retention_grow(series->retention, &kept->claim, bytes, first_ns);
	return 0;
}

static void kept_free(struct series *series)
{
	struct kept_series *kept = kept_of(series);

	archived_files_free(&kept->found);
	retention_free(series->retention);
	manifest_close(kept->manifest);
	kept->names->ops->free(kept->names);
	free(kept);
}

static const struct series_ops kept_ops = {
	.open = kept_open,
	.close = kept_close,
	.free = kept_free,
	.make_room = kept_make_room,
};

static bool take_entry(void *context, const struct manifest_entry *listed)
{
	struct kept_series *kept = context;
	struct manifest_entry entry = *listed;
	uint64_t bytes = 0, written_ns = written_ns_of(entry.path, &bytes);
	struct archived_file *file;

	if (!names_include(kept->names, entry.path))
		return true;
	if (!entry.written_ns) { /* a kill left it open */
		entry.bytes = bytes;
		entry.last_ns = entry.first_ns ? MAX(written_ns, entry.first_ns) : 0;
	}
	if (!kept->latest.path) {
		set_latest(kept, entry);
		names_go_on_after(kept->names, entry.path, entry.number);
	}
	if (!(file = file_for(kept, &entry)))
		return false;
	if (!archived_file_measure(file)) {
		free(file);
		return true;
	}
	kept->found_plain += written_ns != 0;
	TAILQ_INSERT_HEAD(&kept->found, file, link);
	return true;
}

static int adopt_files(struct kept_series *kept, const char *pattern, const struct hook_queue *hook,
		       struct error *err)
{
	size_t unknown_files;

	if (manifest_read(kept->manifest, take_entry, kept, err))
		return -1;
	unknown_files = names_count_files(kept->names);
	unknown_files -= MIN(unknown_files, kept->found_plain);
	if (unknown_files)
		notify(kept->notifier,
		       "%s: leaving alone %zu file%s that --keep has no record of writing", pattern,
		       unknown_files, plural(unknown_files));
	retention_begin_start(kept->series.retention);
	retention_adopt(kept->series.retention, &kept->found, hook);
	if (kept->latest.path)
		rewrite_manifest(kept);
	return 0;
}

struct series *kept_series_new(struct series *names, const char *pattern,
			       const struct retention_policy *policy, const struct hook_queue *hook,
			       const struct notifier *notifier, struct error *err)
{
	struct kept_series *kept = output_calloc(sizeof(*kept), err);

	if (!kept) {
		names->ops->free(names);
		return NULL;
	}
	kept->series = (struct series){ .ops = &kept_ops, .path = names->path };
	kept->names = names;
	kept->notifier = notifier;
	kept->has_hook = hook;
	TAILQ_INIT(&kept->found);
	if ((kept->series.retention = retention_new(pattern, pattern, policy, notifier, err)) &&
	    (kept->manifest = manifest_open(pattern, names_are_dated(names), err)) &&
	    !adopt_files(kept, pattern, hook, err))
		return &kept->series;
	kept_free(&kept->series);
	return NULL;
}
