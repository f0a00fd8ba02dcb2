#include "capture/survey.h"

#include <errno.h>
#include <stdlib.h>

void file_close(struct survey *survey, struct file *file)
{
	if (!file->open)
		return;
	excerpt_destroy(&file->open->excerpt);
	reader_close(&file->open->reader);
	free(file->open);
	file->open = NULL;
	survey->open_count--;
}

int file_open(struct survey *survey, struct file *file, enum input_manner manner, struct error *err)
{
	file->open = calloc(1, sizeof(*file->open));
	if (!file->open)
		return fail(err, errno, NULL, "%s", file->path);
	survey->open_count++;
	if (!reader_open(&file->open->reader, file->path,
			 manner | (file->growing ? INPUT_GROWING : 0), survey->links, err))
		return 0;
	if (err->code == EMFILE)
		err->remedy = "raise the limit on open files (ulimit -n)";
	return -1;
}

static bool is_being_written(const char *path)
{
	return path[finished_name_length(path)] || index_is_live(path);
}

void file_failed(struct survey *survey, const struct file *file, const struct error *err)
{
	if (file->listed && (err->code == ENOENT || err->code == ESTALE)) {
		notify(survey->notifier, "%s was removed before all of it was read", file->path);
	} else if (file->growing && file->open && file->open->reader.input.torn) {
		if (!is_being_written(file->path))
			notify(survey->notifier, "%s ends inside a record; it may still be growing",
			       file->path);
	} else if (!survey->damaged_count++) {
		survey->damage = *err;
	}
}

static bool can_reopen(const char *path)
{
	struct stat status;

	return strcmp(path, "-") != 0 && !stat(path, &status) && S_ISREG(status.st_mode);
}

/* Takes on the open file that follows the last, and learns when it begins if it is to be closed. */
static void admit(struct survey *survey, bool closes)
{
	struct file *file = &survey->files[survey->file_count++];
	struct open_file *open = file->open;
	struct error later;

	survey->nano |= open->reader.nano;
	survey->total_bytes += open->reader.input.size_bytes;
	if (!closes)
		return;
	if (reader_read_one(&open->reader, &open->batch, &later) == READ_MORE)
		file->time_ns = open->batch.packets[0].time_ns;
	file_close(survey, file);
}

static int survey_named(struct survey *survey, struct survey_source *source, const char *path,
			bool *size_known, struct error *err)
{
	struct file *file = &survey->files[survey->file_count];
	bool regular = can_reopen(path), closes = regular && survey->source_count > 1;

	*file = (struct file){ .path = path, .growing = regular && is_being_written(path) };
	if (file_open(survey, file, closes ? INPUT_FRUGAL : INPUT_FAST, err)) {
		file_close(survey, file);
		return -1;
	}
	source->link = file->open->reader.file_links[0].link;
	*size_known &= file->open->reader.input.regular;
	admit(survey, closes);
	return 0;
}

static int survey_listed(struct survey *survey, struct survey_source *source, const char *path,
			 struct error *err)
{
	unsigned first = survey->file_count;

	for (size_t i = 0; i < source->list.count; i++) {
		struct file *file = &survey->files[survey->file_count];

		*file = (struct file){ .path = source->list.files[i].path,
				       .listed = true,
				       .growing = true };
		if (!file_open(survey, file, INPUT_FRUGAL, err)) {
			if (survey->file_count == first)
				source->link = file->open->reader.file_links[0].link;
			admit(survey, true);
			continue;
		}
		if (err->code ? err->code != ENOENT : file->open && file->open->reader.recognised)
			file_failed(survey, file, err);
		file_close(survey, file);
	}
	if (survey->file_count > first)
		return 0;
	if (!survey->damaged_count)
		return fail(err, 0, NULL, "%s holds no capture", path);
	*err = survey->damage;
	return -1;
}

static int list_directories(struct survey *survey, const char *const *paths, struct error *err)
{
	size_t files = 0, standard_inputs = 0;

	for (unsigned i = 0; i < survey->source_count; i++) {
		struct file_list *list = &survey->sources[i].list;

		if (is_directory(paths[i]) && directory_list(list, paths[i], survey->notifier, err))
			return -1;
		files += MAX(list->count, 1);
		standard_inputs += !strcmp(paths[i], "-");
		if (files > FILES_MAX)
			return fail(err, 0, NULL, "more than %d files", FILES_MAX);
	}
	if (standard_inputs > 1)
		return fail(err, 0, "name - once", "standard input cannot be read twice");
	survey->files = calloc(MAX(files, 1), sizeof(*survey->files));
	return survey->files ? 0 : fail(err, errno, NULL, "cannot allocate a source");
}

int survey_take(struct survey *survey, const char *const *paths, unsigned count, struct error *err)
{
	bool size_known = true;

	survey->sources = calloc(count, sizeof(*survey->sources));
	if (!survey->sources)
		return fail(err, errno, NULL, "cannot allocate a source");
	survey->source_count = count;
	if (list_directories(survey, paths, err))
		return -1;
	for (unsigned i = 0; i < count; i++) {
		struct survey_source *source = &survey->sources[i];

		if (source->list.count || is_directory(paths[i])
			    ? survey_listed(survey, source, paths[i], err)
			    : survey_named(survey, source, paths[i], &size_known, err))
			return -1;
	}
	if (!size_known)
		survey->total_bytes = 0;
	return 0;
}

void survey_destroy(struct survey *survey)
{
	for (unsigned i = 0; i < survey->file_count; i++)
		file_close(survey, &survey->files[i]);
	for (unsigned i = 0; i < survey->source_count; i++)
		file_list_free(&survey->sources[i].list);
	free(survey->sources);
	free(survey->files);
}
