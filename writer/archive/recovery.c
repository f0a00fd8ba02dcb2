#include "writer/archive/recovery.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/guard/guard.h"
#include "base/units.h"
#include "format/index/indexer.h"
#include "writer/archive/mend.h"

static void announce(const struct recovery *recovery, const struct archive_name *name,
		     const struct sidecar *sidecar)
{
	char path[PATH_MAX];
	struct closed_file closed = {
		.path = retention_path(recovery->retention, name, ROLE_CAPTURE, path),
		.packets = sidecar->packets,
		.bytes = sidecar->bytes,
		.first_ns = sidecar->first_ns,
		.last_ns = sidecar->last_ns,
	};

	notify(recovery->config.notifier, "recovered %s: %" PRIu64 " packet%s", path,
	       sidecar->packets, plural(sidecar->packets));
	if (recovery->config.closed)
		recovery->config.closed(recovery->config.context, &closed);
}

static void tell_of_holes(const struct recovery *recovery, const struct archive_name *name,
			  const struct mended *mended)
{
	char path[PATH_MAX], damaged[PATH_MAX];

	retention_path(recovery->retention, name, ROLE_CAPTURE, path);
	if (mended->kept_holes)
		notify(recovery->config.notifier,
		       "%s had %" PRIu64 " hole%s, so packets are missing; the %" PRIu64
		       " bytes that could not be read are in %s",
		       path, mended->sidecar.holes, plural(mended->sidecar.holes),
		       mended->sidecar.damaged_bytes,
		       retention_path(recovery->retention, name, ROLE_DAMAGED, damaged));
	else if (mended->sidecar.holes)
		notify(recovery->config.notifier,
		       "%s ended in a hole of %" PRIu64 " zeros, so packets are missing", path,
		       mended->sidecar.damaged_bytes);
	if (mended->new_header)
		notify(recovery->config.notifier,
		       "%s had lost its header; the new one has the output's present link type",
		       path);
}

/* A file that had an index, or should have had, gets a new one, or failing that does without. */
static void renew_index(const struct recovery *recovery, const struct archive_name *name)
{
	struct guard_cause cause = { FILE_INDEX, "it was never finished", NULL };
	struct link_table *links;
	struct reader reader;
	char path[PATH_MAX];
	struct error err;

	if ((guard_remove(retention_path(recovery->retention, name, ROLE_INDEX, path), cause,
			  NULL) &&
	     !recovery->config.format.index) ||
	    !(links = calloc(1, sizeof(*links))))
		return;
	if (!reader_open(&reader, retention_path(recovery->retention, name, ROLE_PART, path),
			 INPUT_FAST, links, &err))
		index_capture(&reader, recovery->stop, &err);
	reader_close(&reader);
	free(links);
}

static int finish_file(const struct recovery *recovery, const struct archive_name *name, int fd,
		       struct mended *mended)
{
	struct sidecar *sidecar = &mended->sidecar;
	int result;

	if (!sidecar->packets && !sidecar->holes) {
		retention_discard(recovery->retention, name);
		return 0;
	}
	tell_of_holes(recovery, name, mended);
	if (!name->flows)
		renew_index(recovery, name);
	sidecar->previous = recovery->note_kept(recovery->context, name);
	result = retention_finish(recovery->retention, NULL, name, fd, sidecar);
	if (!result)
		announce(recovery, name, sidecar);
	return result;
}

/* Retention removed the capture during its recovery, and so missed the files made since then. */
static void remove_leftovers(const struct recovery *recovery, const struct archive_name *name)
{
	static const enum archive_role roles[] = { ROLE_DAMAGED, ROLE_INDEX };
	struct guard_cause cause = { FILE_SIDECAR, "its capture was removed", NULL };
	char path[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(roles); i++)
		guard_remove(retention_path(recovery->retention, name, roles[i], path), cause,
			     NULL);
}

/* Returns 0 or -errno. */
static int recover_file(const struct recovery *recovery, const struct archive_name *name,
			const char *path)
{
	char damaged[PATH_MAX], copy[PATH_MAX];
	struct mending mending = {
		.fd = guard_open(path, FILE_CAPTURE, GUARD_EXISTING, 0, NULL),
		.path = path,
		.damaged_path = retention_path(recovery->retention, name, ROLE_DAMAGED, damaged),
		.copy_path = retention_path(recovery->retention, name, ROLE_MENDING, copy),
		.hint = { .compressed = name->compressed,
			  .flows = name->flows,
			  .encoding = encoding_for(
				  name->pcapng,
				  encoding_tick_ns(recovery->config.format.encoding) == 1),
			  /* The first packets may have been waiting when the file was opened. */
			  .start_ns = (name->start_s - MIN(name->start_s, 1)) * NS_PER_S },
		.links = recovery->config.format.links,
		.free_bytes = volume_free_bytes(recovery->volume),
		.notifier = recovery->config.notifier,
		.stop = recovery->stop,
	};
	struct mended mended;
	struct window window;
	struct stat status;
	bool has_window;
	int result;

	if (mending.fd < 0)
		return mending.fd;
	has_window = sidecar_noted_window(mending.fd, &window);
	result = mend(&mending, &mended);
	if (!result && has_window) {
		/* What came after the last packet on the disk is not known to be there. */
		window.to_ns = MIN(window.to_ns, MAX(mended.sidecar.last_ns, window.reached_ns));
		mended.sidecar.window = &window;
	}
	if (!result)
		result = finish_file(recovery, name, mending.fd, &mended);
	if (!result && has_window)
		sidecar_note_window(mending.fd, NULL);
	if (result == -ENOENT && !fstat(mending.fd, &status) && !status.st_nlink)
		remove_leftovers(recovery, name);
	close(mending.fd);
	return result;
}

static bool find_next(const struct recovery *recovery, struct archive_name *name)
{
	return retention_next_unfinished(recovery->retention, name) &&
	       name->sequence <= recovery->last_sequence;
}

/* The wait is short, so that the caller can look for a request to stop. */
static bool try_for_turn(struct volume *volume)
{
	struct timespec deadline = timespec_from_ns(clock_utc_ns() + 200 * NS_PER_MS);

	return !pthread_mutex_timedlock(&volume->recovery, &deadline);
}

static void *recover_all(void *argument)
{
	const struct recovery *recovery = argument;
	char path[PATH_MAX], text[ERROR_TEXT_MAX];
	struct error err;

	while (!try_for_turn(recovery->volume))
		if (atomic_load(recovery->stop))
			return NULL;
	for (struct archive_name name = { 0 }; find_next(recovery, &name); name.sequence++) {
		int result =
			recover_file(recovery, &name,
				     retention_path(recovery->retention, &name, ROLE_PART, path));

		if (!result || result == -ENOENT) /* a budget may have removed it */
			continue;
		fail(&err, -result, NULL, "cannot recover %s", path);
		notify(recovery->config.notifier,
		       "%s; nothing is removed, and the next start tries again",
		       error_text(&err, text));
	}
	pthread_mutex_unlock(&recovery->volume->recovery);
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
