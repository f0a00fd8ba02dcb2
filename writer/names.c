#include "writer/names.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/path.h"

enum { FILE_MODE = 0666, DIRECTORY_MODE = 0777 }; /* the umask has the last word */

struct names {
	struct series series;
	enum naming naming;
	char pattern[PATH_MAX];
	bool dated;
	unsigned ring_files;

	char stem[PATH_MAX]; /* the pattern, expanded */
	uint64_t number;     /* of the next file with this stem */
	uint64_t last_used;  /* the last file's number, whatever its stem */
	char path[PATH_MAX];
};

/* Holding the other end open for a moment gets a write end while there is no reader. */
static int open_unread_fifo(const char *path)
{
	int both = open(path, O_RDWR | O_CLOEXEC), fd = open(path, O_WRONLY | O_CLOEXEC);

	if (both >= 0)
		close(both);
	return fd;
}

int open_for_writing(const char *path)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, FILE_MODE);

	if (fd < 0)
		return errno == ENXIO ? open_unread_fifo(path) : -1;
	fcntl(fd, F_SETFL, 0);
	return fd;
}

int fail_to_write(const char *path, struct error *err)
{
	return fail(err, errno, errno == ENOENT ? "make its directory first" : NULL, "%s", path);
}

int name_for_queue(char name[PATH_MAX], const char *path, unsigned queue, struct error *err)
{
	const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
	const char *suffix = strstr(base, ".pcap");

	if (!suffix)
		suffix = strrchr(base, '.');
	if (!suffix || suffix == base)
		suffix = base + strlen(base);
	if (snprintf(name, PATH_MAX, "%.*s-q%u%s", (int)(suffix - path), path, queue, suffix) >=
	    PATH_MAX)
		return fail(err, ENAMETOOLONG, NULL, "%s", path);
	return 0;
}

static int expand_stem(struct names *names, uint64_t start_ns, struct error *err)
{
	time_t seconds = (time_t)(start_ns / NS_PER_S);
	char stem[PATH_MAX];
	struct tm local;

	memcpy(stem, names->pattern, sizeof(stem));
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* the user's format is the point */
	if (names->dated &&
	    (!localtime_r(&seconds, &local) || !strftime(stem, PATH_MAX, names->pattern, &local)))
		return fail(err, 0, NULL, "%s: the name is empty or too long", names->pattern);
#pragma GCC diagnostic pop
	if (names->dated)
		path_make_parents(stem, DIRECTORY_MODE);
	if (strcmp(stem, names->stem) != 0)
		names->number = 0;
	memcpy(names->stem, stem, sizeof(stem));
	return 0;
}

/* As tcpdump does, a ring pads its numbers to one width, and other series leave out the zero. */
bool name_in_series(char name[PATH_MAX], const char *stem, uint64_t number, unsigned ring_files)
{
	int digits = 0;

	for (unsigned last = ring_files ? ring_files - 1 : 0; last; last /= 10)
		digits++;
	return snprintf(name, PATH_MAX, "%s%.*" PRIu64, stem, digits, number) < PATH_MAX;
}

static bool set_path(struct names *names, uint64_t number)
{
	errno = ENAMETOOLONG;
	return name_in_series(names->path, names->stem, number,
			      names->naming == NAMING_RING ? names->ring_files : 0);
}

/* A restarted ring goes on where the last run stopped. */
static uint64_t oldest_in_ring(struct names *names)
{
	uint64_t oldest = 0, oldest_ns = TIME_NEVER;
	struct stat status;

	for (unsigned number = 0; number < names->ring_files; number++) {
		uint64_t time_ns;

		if (!set_path(names, number) || stat(names->path, &status))
			return number;
		time_ns = timespec_to_ns(status.st_mtim);
		if (time_ns < oldest_ns) {
			oldest = number;
			oldest_ns = time_ns;
		}
	}
	return oldest;
}

static bool is_taken(struct names *names, uint64_t number)
{
	struct stat status;

	return set_path(names, number) && !lstat(names->path, &status);
}

/* A free number after a taken one. It leaps, since a name like %M comes round again and again. */
static uint64_t free_number_after(struct names *names, uint64_t taken)
{
	uint64_t step = 1;

	/* Names that take turns have all come about as far. */
	if (names->last_used > taken + 1 && is_taken(names, names->last_used - 1))
		taken = names->last_used - 1;
	for (; step <= UINT32_MAX && is_taken(names, taken + step); step *= 2)
		taken += step;
	while (step /= 2)
		if (is_taken(names, taken + step))
			taken += step;
	return taken + 1;
}

static int open_unused(struct names *names)
{
	while (set_path(names, names->number++)) {
		int fd = open(names->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_MODE);

		if (fd >= 0 || errno != EEXIST) {
			names->last_used = names->number - 1;
			return fd;
		}
		names->number = free_number_after(names, names->number - 1);
	}
	return -1;
}

static int names_open(struct series *series, uint64_t period_ns, uint64_t time_ns,
		      struct error *err)
{
	struct names *names = CONTAINER_OF(series, struct names, series);
	uint64_t number = 0;
	int fd;

	(void)time_ns;
	if (expand_stem(names, period_ns, err))
		return -1;
	if (names->naming == NAMING_RING) {
		if (!names->number)
			names->number = oldest_in_ring(names);
		number = names->number++ % names->ring_files;
	}
	if (names->naming == NAMING_NUMBERED)
		fd = open_unused(names);
	else
		fd = set_path(names, number) ? open_for_writing(names->path) : -1;
	return fd >= 0 ? fd : fail_to_write(names->path, err);
}

static int names_close(struct series *series, int fd, struct closed_file *file)
{
	file->path = series->path;
	return close(fd) ? -errno : 0; /* where NFS reports a failed write */
}

static void names_free(struct series *series)
{
	free(CONTAINER_OF(series, struct names, series));
}

struct series *names_new(const char *pattern, enum naming naming, bool dated, unsigned ring_files,
			 struct error *err)
{
	static const struct series_ops ops = { .open = names_open,
					       .close = names_close,
					       .free = names_free };
	struct names *names = calloc(1, sizeof(*names));

	if (!names) {
		fail(err, errno, NULL, "cannot allocate an output");
		return NULL;
	}
	names->series = (struct series){ &ops, names->path };
	names->naming = naming;
	names->dated = dated;
	names->ring_files = ring_files;
	memcpy(names->pattern, pattern, strnlen(pattern, PATH_MAX - 1));
	memcpy(names->path, names->pattern, PATH_MAX);
	return &names->series;
}
