#include "capture/inventory.h"

#include <errno.h>
#include <stdlib.h>

void file_close(struct inventory *inventory, struct file *file)
{
	if (!file->open)
		return;
	excerpt_destroy(&file->open->excerpt);
	reader_close(&file->open->reader);
	free(file->open);
	file->open = NULL;
	inventory->open_count--;
}

int file_open(struct inventory *inventory, struct file *file, enum input_manner manner,
	      struct error *err)
{
	file->open = calloc(1, sizeof(*file->open));
	if (!file->open)
		return fail(err, errno, NULL, "%s", file->path);
	inventory->open_count++;
	if (!reader_open(&file->open->reader, file->path,
			 manner | (file->growing ? INPUT_GROWING : 0), inventory->links, err))
		return 0;
	if (err->code == EMFILE)
		err->remedy = "raise the limit on open files (ulimit -n)";
	return -1;
}

static bool is_being_written(const char *path)
{
	return path[finished_name_length(path)] || index_is_live(path);
}

void file_failed(struct inventory *inventory, const struct file *file, const struct error *err)
{
	if (file->listed && (err->code == ENOENT || err->code == ESTALE)) {
		notify(inventory->notifier, "%s was removed before all of it was read", file->path);
	} else if (file->growing && file->open && file->open->reader.input.torn) {
		if (!is_being_written(file->path))
			notify(inventory->notifier,
			       "%s ends inside a record; it may still be growing", file->path);
	} else if (!inventory->damaged_count++) {
		inventory->damage = *err;
	}
}

static bool can_reopen(const char *path)
{
	struct stat status;

	return strcmp(path, "-") != 0 && !stat(path, &status) && S_ISREG(status.st_mode);
}

/* Takes on the open file that follows the last, and learns when it begins if it is to be closed. */
static void admit(struct inventory *inventory, bool closes)
{
	struct file *file = &inventory->files[inventory->file_count++];
	struct open_file *open = file->open;
	struct error later;

	inventory->nano |= open->reader.nano;
	inventory->total_bytes += open->reader.input.size_bytes;
	if (!closes)
		return;
	if (reader_read_one(&open->reader, &open->batch, &later) == READ_MORE)
		file->time_ns = open->batch.packets[0].time_ns;
	file_close(inventory, file);
}

static int inventory_named(struct inventory *inventory, struct inventory_source *source,
			   const char *path, bool *size_known, struct error *err)
{
	struct file *file = &inventory->files[inventory->file_count];
	bool regular = can_reopen(path), closes = regular && inventory->source_count > 1;

	*file = (struct file){ .path = path, .growing = regular && is_being_written(path) };
	if (file_open(inventory, file, closes ? INPUT_FRUGAL : INPUT_FAST, err)) {
		file_close(inventory, file);
		return -1;
	}
	source->link = file->open->reader.file_links[0].link;
	*size_known &= file->open->reader.input.regular;
	admit(inventory, closes);
	return 0;
}

static int inventory_listed(struct inventory *inventory, struct inventory_source *source,
			    const char *path, struct error *err)
{
	unsigned first = inventory->file_count;

	for (size_t i = 0; i < source->list.count; i++) {
		struct file *file = &inventory->files[inventory->file_count];

		*file = (struct file){ .path = source->list.files[i].path,
				       .listed = true,
				       .growing = true };
		if (!file_open(inventory, file, INPUT_FRUGAL, err)) {
			if (inventory->file_count == first)
				source->link = file->open->reader.file_links[0].link;
			admit(inventory, true);
			continue;
		}
		if (err->code ? err->code != ENOENT : file->open && file->open->reader.recognised)
			file_failed(inventory, file, err);
		file_close(inventory, file);
	}
	if (inventory->file_count > first)
		return 0;
	if (!inventory->damaged_count)
		return fail(err, 0, NULL, "%s holds no capture", path);
	*err = inventory->damage;
	return -1;
}

static int list_directories(struct inventory *inventory, const char *const *paths,
			    struct error *err)
{
	size_t files = 0, standard_inputs = 0;

	for (unsigned i = 0; i < inventory->source_count; i++) {
		struct file_list *list = &inventory->sources[i].list;

		if (is_directory(paths[i]) &&
		    directory_list(list, paths[i], inventory->notifier, err))
			return -1;
		files += MAX(list->count, 1);
		standard_inputs += !strcmp(paths[i], "-");
		if (files > FILES_MAX)
			return fail(err, 0, NULL, "more than %d files", FILES_MAX);
	}
	if (standard_inputs > 1)
		return fail(err, 0, "name - once", "standard input cannot be read twice");
	inventory->files = calloc(MAX(files, 1), sizeof(*inventory->files));
	return inventory->files ? 0 : fail(err, errno, NULL, "cannot allocate a source");
}

int inventory_take(struct inventory *inventory, const char *const *paths, unsigned count,
		   struct error *err)
{
	bool size_known = true;

	inventory->sources = calloc(count, sizeof(*inventory->sources));
	if (!inventory->sources)
		return fail(err, errno, NULL, "cannot allocate a source");
	inventory->source_count = count;
	if (list_directories(inventory, paths, err))
		return -1;
	for (unsigned i = 0; i < count; i++) {
		struct inventory_source *source = &inventory->sources[i];

		if (source->list.count || is_directory(paths[i])
			    ? inventory_listed(inventory, source, paths[i], err)
			    : inventory_named(inventory, source, paths[i], &size_known, err))
			return -1;
	}
	if (!size_known)
		inventory->total_bytes = 0;
	return 0;
}

void inventory_destroy(struct inventory *inventory)
{
	for (unsigned i = 0; i < inventory->file_count; i++)
		file_close(inventory, &inventory->files[i]);
	for (unsigned i = 0; i < inventory->source_count; i++)
		file_list_free(&inventory->sources[i].list);
	free(inventory->sources);
	free(inventory->files);
}
