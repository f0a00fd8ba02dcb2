#include "capture/file/unread.h"

#include <errno.h>
#include <stdio.h>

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
	return has_unfinished_name(path) || input_is_locked(path, guard_is_being_written) ||
	       index_is_live(path);
}

/*
 * True if it has grown since it was opened, or if it is uncompressed, was written lately and has no
 * sidecar. `rcap run` writes the sidecar when it finishes a file.
 */
static bool may_be_growing(const struct input *input)
{
	char sidecar[PATH_MAX];
	struct stat status;

	if (input_stat(input->name, &status))
		return false;
	if ((uint64_t)status.st_size > input->size_bytes)
		return true;
	snprintf(sidecar, sizeof(sidecar), "%s.json", input->name);
	return !input->decompressor && !input_exists(sidecar) &&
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
