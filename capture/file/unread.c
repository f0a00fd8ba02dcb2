#include "capture/file/unread.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "format/foreign.h"
#include "format/index/index.h"

/* A program that buffers its output leaves part of a record at the end between two writes. */
#define STILL_GROWING_NS (60 * NS_PER_S)

static void tell(const struct unread *unread, const struct error *why)
{
	char text[ERROR_TEXT_MAX];

	notify(unread->notifier, "%s", error_text(why, text));
}

void unread_add(struct unread *unread, const struct error *why)
{
	if (unread->count++)
		tell(unread, why);
	else
		unread->first = *why;
}

void unread_tell_first(const struct unread *unread)
{
	if (unread->count)
		tell(unread, &unread->first);
}

int unread_conclude(const struct unread *unread, struct error *err)
{
	const struct error *first = &unread->first;

	if (unread->count > 1)
		return fail(err, first->code, first->remedy,
			    "%u files were not read in full: what is named above, and %s",
			    unread->count, first->what);
	if (unread->count)
		*err = *first;
	return unread->count ? -1 : 0;
}

int listed_file_check(const struct listed_file *file, struct error *err)
{
	if (file->code == ENOENT)
		return fail(err, 0, NULL, "%s is a link to something that is not there",
			    file->path);
	if (file->code)
		return fail(err, file->code, file->code == EACCES ? INPUT_GAIN_ACCESS : NULL, "%s",
			    file->path);
	return 0;
}

bool is_being_written(const char *path)
{
	bool marked;
	int fd;

	if (path[finished_name_length(path)])
		return true;
	fd = open_for_reading(path);
	marked = fd >= 0 && guard_is_being_written(fd);
	if (fd >= 0)
		close(fd);
	return marked || index_is_live(path);
}

/* `rcap run` writes a capture's record once it is finished. */
static bool may_be_growing(const struct input *input)
{
	char record[PATH_MAX];
	struct stat status;

	if (stat(input->name, &status))
		return false;
	if ((uint64_t)status.st_size > input->size_bytes)
		return true;
	snprintf(record, sizeof(record), "%s.json", input->name);
	return !input->decompressor && access(record, F_OK) &&
	       modified_ns(&status) + STILL_GROWING_NS > clock_utc_ns();
}

enum shortfall shortfall_of(const struct reader *reader, const struct error *why)
{
	const struct input *input = &reader->input;

	if (reader->holds_no_packets ||
	    (!reader->recognised && !why->code && is_named_like_text(input->name)))
		return SHORTFALL_NONE;
	if (input->torn && is_being_written(input->name))
		return SHORTFALL_NONE;
	return input->torn && may_be_growing(input) ? SHORTFALL_PASSING : SHORTFALL_LASTING;
}
