#include "engine/metrics_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

struct metrics_edition {
	char *path, *text;
};

static void edition_free(struct metrics_edition *edition)
{
	if (!edition)
		return;
	free(edition->path);
	free(edition->text);
	free(edition);
}

/* Returns 0 or an errno value. The collector runs as another user, and reads only *.prom. */
static int replace_file(const char *path, const char *text)
{
	char draft[PATH_MAX];
	int fd, code = 0;

	if (snprintf(draft, sizeof(draft), "%s.tmp", path) >= (int)sizeof(draft))
		return ENAMETOOLONG;
	unlink(draft);
	if ((fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644)) < 0)
		return errno;
	if (fchmod(fd, 0644) || dprintf(fd, "%s", text) < 0)
		code = errno;
	if (close(fd) && !code)
		code = errno;
	if (!code && rename(draft, path))
		code = errno;
	if (code)
		unlink(draft);
	return code;
}

static void publish(struct metrics_file *file, struct metrics_edition *edition)
{
	char text[ERROR_TEXT_MAX];
	struct error err;
	int code;

	if (!file->path || !edition->path || strcmp(file->path, edition->path) != 0) {
		if (file->path && file->written)
			unlink(file->path);
		free(file->path);
		file->path = edition->path;
		edition->path = NULL;
		file->written = file->failing = false;
	}
	if (!file->path)
		return;
	code = edition->text ? replace_file(file->path, edition->text) : ENOMEM;
	if (code && !file->failing) {
		error_set(&err, code, NULL, "cannot write the metrics to %s", file->path);
		notify(file->notifier, "warning: %s; user %u must be able to make files beside it",
		       error_text(&err, text), geteuid());
	} else if (!code && file->failing) {
		notify(file->notifier, "the metrics are written to %s again", file->path);
	}
	file->failing = code;
	file->written |= !code;
}

static void write_editions(void *argument)
{
	struct metrics_file *file = argument;

	for (;;) {
		bool finishing = atomic_load(&file->finishing);
		struct metrics_edition *edition = atomic_exchange(&file->next, NULL);

		if (edition)
			publish(file, edition);
		edition_free(edition);
		if (finishing)
			return;
		wakeup_wait(&file->wakeup, 60 * NS_PER_S);
	}
}

/* What fails here for want of memory or threads is tried again with the next edition. */
void metrics_file_post(struct metrics_file *file, const char *path, char *text)
{
	struct thread_config thread = {
		.role = "metrics", .cpus = file->cpus, .body = write_editions, .argument = file
	};
	struct metrics_edition *edition = calloc(1, sizeof(*edition));
	struct error err;

	if (!edition || (path && !(edition->path = strdup(path)))) {
		free(edition);
		free(text);
		return;
	}
	edition->text = text;
	edition_free(atomic_exchange(&file->next, edition));
	if (path && !file->thread.started)
		thread_start(&file->thread, &thread, &err);
	wakeup_signal(&file->wakeup);
}

void metrics_file_finish(struct metrics_file *file)
{
	atomic_store(&file->finishing, true);
	wakeup_signal(&file->wakeup);
	thread_join(&file->thread);
	edition_free(atomic_exchange(&file->next, NULL));
	free(file->path);
}
