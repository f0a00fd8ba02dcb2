#include "engine/stats/metrics_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/guard/guard.h"
#include "format/content.h"

enum { METRICS_MODE = 0644 };

struct metrics_update {
	char *path, *text;
};

static void update_free(struct metrics_update *update)
{
	if (!update)
		return;
	free(update->path);
	free(update->text);
	free(update);
}

int metrics_file_check(const char *path, struct error *err)
{
	enum file_content content = file_content_of(path);

	if (content == CONTENT_NOTHING || content == CONTENT_METRICS)
		return 0;
	if (content == CONTENT_UNREADABLE)
		return fail(err, errno, NULL, "%s", path);
	return fail(err, 0, "remove it, or name another file",
		    "%s is not a metrics file of rcap, and would be replaced", path);
}

/* It checks first, since somebody may have put another file at that path. */
static int remove_file(const char *path, struct error *err)
{
	int result = metrics_file_check(path, err);

	if (!result)
		result = guard_remove(path, (struct guard_cause){ .kind = FILE_METRICS }, err);
	return result == -ENOENT ? 0 : result;
}

/* Closing a copy of the descriptor is where NFS reports a failed write. */
static int fill(int fd, const char *text, struct error *err)
{
	int copy;

	if (fchmod(fd, METRICS_MODE) || dprintf(fd, "%s", text) < 0 ||
	    (copy = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0 || close(copy))
		return fail(err, errno, NULL, "cannot write");
	return 0;
}

static void close_file(struct metrics_file *file)
{
	if (file->written)
		close(file->fd);
	file->written = false;
}

/*
 * Writes a draft and renames it, so that the collector, which reads only *.prom, never sees half a
 * file. The mode lets the collector run as another user.
 */
static int replace_file(struct metrics_file *file, const char *text, struct error *err)
{
	char draft[PATH_MAX];
	int fd;

	if (!text)
		return fail(err, ENOMEM, NULL, "cannot write");
	if (snprintf(draft, sizeof(draft), "%s" METRICS_DRAFT_SUFFIX, file->path) >= PATH_MAX)
		return fail(err, ENAMETOOLONG, NULL, "cannot write");
	if (metrics_file_check(file->path, err) || remove_file(draft, err) ||
	    (fd = guard_open(draft, FILE_METRICS, GUARD_NEW, METRICS_MODE, err)) < 0)
		return -1;
	if (fill(fd, text, err) || guard_rename(draft, file->path, FILE_METRICS, err)) {
		guard_remove(draft, (struct guard_cause){ .kind = FILE_METRICS }, NULL);
		close(fd);
		return -1;
	}
	close_file(file);
	file->fd = fd;
	file->written = true;
	return 0;
}

static void warn_of_failure(const struct metrics_file *file, const struct error *cause)
{
	char text[ERROR_TEXT_MAX];
	struct error err;

	error_set(&err, cause->code, NULL, "cannot write the metrics to %s", file->path);
	if (cause->code)
		notify(file->notifier, "warning: %s; user %u must be able to make files beside it",
		       error_text(&err, text), geteuid());
	else
		notify(file->notifier, "warning: %s: %s", err.what, cause->what);
}

static void publish(struct metrics_file *file, struct metrics_update *update)
{
	struct error err;
	bool failed;

	if (!file->path || !update->path || strcmp(file->path, update->path) != 0) {
		if (file->path && file->written)
			remove_file(file->path, &err);
		close_file(file);
		free(file->path);
		file->path = update->path;
		update->path = NULL;
		file->failing = false;
	}
	if (!file->path)
		return;
	failed = replace_file(file, update->text, &err);
	if (failed && !file->failing)
		warn_of_failure(file, &err);
	else if (!failed && file->failing)
		notify(file->notifier, "the metrics are written to %s again", file->path);
	file->failing = failed;
}

static void write_updates(void *argument)
{
	struct metrics_file *file = argument;

	for (;;) {
		bool finishing = atomic_load(&file->finishing);
		struct metrics_update *update = atomic_exchange(&file->next, NULL);

		if (update)
			publish(file, update);
		update_free(update);
		if (finishing)
			return;
		wakeup_wait(&file->wakeup, 60 * NS_PER_S);
	}
}

/* What fails here for want of memory or threads is tried again with the next update. */
void metrics_file_post(struct metrics_file *file, const char *path, char *text)
{
	struct thread_config thread = {
		.role = "metrics", .cpus = file->cpus, .body = write_updates, .argument = file
	};
	struct metrics_update *update = calloc(1, sizeof(*update));
	struct error err;

	if (!update || (path && !(update->path = strdup(path)))) {
		free(update);
		free(text);
		return;
	}
	update->text = text;
	update_free(atomic_exchange(&file->next, update));
	if (path && !file->thread.started)
		thread_start(&file->thread, &thread, &err);
	wakeup_signal(&file->wakeup);
}

void metrics_file_finish(struct metrics_file *file)
{
	atomic_store(&file->finishing, true);
	wakeup_signal(&file->wakeup);
	thread_join(&file->thread);
	update_free(atomic_exchange(&file->next, NULL));
	close_file(file);
	free(file->path);
}
