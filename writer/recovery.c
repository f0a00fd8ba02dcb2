#include "writer/recovery.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "format/indexer.h"
#include "format/salvage.h"

static void announce(const struct recovery *recovery, const struct archive_name *name,
		     const struct file_record *record)
{
	char path[PATH_MAX];
	struct closed_file closed = {
		.path = shelf_path(recovery->shelf, name, ROLE_CAPTURE, path),
		.packets = record->packets,
		.bytes = record->bytes,
		.first_ns = record->first_ns,
		.last_ns = record->last_ns,
	};

	notify(recovery->notifier, "recovered %s: %" PRIu64 " packet%s", path, record->packets,
	       plural(record->packets));
	if (recovery->closed)
		recovery->closed(recovery->context, &closed);
}

/* A file that had an index gets a new one, or failing that does without. */
static void renew_index(const struct recovery *recovery, const struct archive_name *name)
{
	struct link_table *links;
	struct reader reader;
	char path[PATH_MAX];
	struct error err;

	if (unlink(shelf_path(recovery->shelf, name, ROLE_INDEX, path)) ||
	    !(links = calloc(1, sizeof(*links))))
		return;
	if (!reader_open(&reader, shelf_path(recovery->shelf, name, ROLE_PART, path), INPUT_FAST,
			 links, &err))
		index_capture(&reader, recovery->stop, &err);
	reader_close(&reader);
	free(links);
}

/* Returns 0 or -errno. */
static int recover_file(const struct recovery *recovery, const struct archive_name *name, int fd)
{
	struct file_record record;
	struct salvage whole = { 0 };
	struct stat status;
	int result;

	if (fstat(fd, &status))
		return -errno;
	result = salvage_trim(fd, recovery->stop, &whole);
	if (result)
		return result;
	if (!whole.packets) {
		shelf_discard(recovery->shelf, name);
		return 0;
	}
	futimens(fd, (struct timespec[]){ status.st_atim, status.st_mtim }); /* it keeps its age */
	if (fdatasync(fd)) /* now, while the shelf is not locked */
		return -errno;
	renew_index(recovery, name);
	record = (struct file_record){ .packets = whole.packets,
				       .bytes = whole.bytes,
				       .first_ns = whole.first_ns,
				       .last_ns = whole.last_ns,
				       .lost = LOST_UNKNOWN,
				       .recovered = true };
	result = shelf_finish(recovery->shelf, NULL, name, fd, &record);
	if (!result)
		announce(recovery, name, &record);
	return result;
}

static bool find_next(const struct recovery *recovery, struct archive_name *name)
{
	return shelf_next_unfinished(recovery->shelf, name) &&
	       name->sequence <= recovery->last_sequence;
}

static void *recover_all(void *argument)
{
	const struct recovery *recovery = argument;
	char path[PATH_MAX], text[ERROR_TEXT_MAX];
	struct error err;

	while (!store_begin_recovery(recovery->store))
		if (atomic_load(recovery->stop))
			return NULL;
	for (struct archive_name name = { 0 }; find_next(recovery, &name); name.sequence++) {
		int fd = open(shelf_path(recovery->shelf, &name, ROLE_PART, path),
			      O_RDWR | O_NOFOLLOW | O_CLOEXEC);
		int result = fd < 0 ? -errno : recover_file(recovery, &name, fd);

		if (fd >= 0)
			close(fd);
		if (!result || result == -ENOENT) /* a budget may have removed it */
			continue;
		fail(&err, -result, NULL, "cannot recover %s", path);
		notify(recovery->notifier, "%s; the next start tries again",
		       error_text(&err, text));
	}
	store_end_recovery(recovery->store);
	return NULL;
}

void recovery_start(struct recovery *recovery)
{
	struct archive_name first = { 0 };

	if (recovery->tried)
		return;
	recovery->tried = true;
	if (!find_next(recovery, &first))
		return;
	recovery->running = !pthread_create(&recovery->thread, NULL, recover_all, recovery);
	if (!recovery->running)
		recover_all(recovery);
}

void recovery_wait(struct recovery *recovery)
{
	if (recovery->running)
		pthread_join(recovery->thread, NULL);
	recovery->running = false;
}
