/*
 * The series of -w, with tcpdump's names. The pattern goes through strftime() to give a stem, and a
 * number follows the stem. A numbered series never overwrites a file; a ring and a single file do.
 */
#include "writer/file/names.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/guard/guard.h"
#include "base/path.h"
#include "writer/file/name_glob.h"
#include "writer/sink.h"

enum { FILE_MODE = 0666, DIRECTORY_MODE = 0777 }; /* the umask has the last word */

struct names {
	struct series series;
	struct names_config config;
	char pattern[PATH_MAX];

	char stem[PATH_MAX]; /* the pattern, expanded */
	uint64_t number;     /* of the next file with this stem */
	uint64_t last_used;  /* the last file's number, whatever its stem */
	char path[PATH_MAX];
};

int name_for_queue(char name[PATH_MAX], const char *path, unsigned queue, struct error *err)
{
	const char *base = basename(path);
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

static struct names *names_of(const struct series *series)
{
	return CONTAINER_OF(series, struct names, series);
}

static bool format_time(char text[PATH_MAX], const char *pattern, const struct tm *local)
{
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* the user's format is the point */
	return strftime(text, PATH_MAX, pattern, local);
#pragma GCC diagnostic pop
}

static bool expand(char text[PATH_MAX], const char *pattern, uint64_t time_ns, struct tm *local)
{
	time_t seconds = (time_t)(time_ns / NS_PER_S);

	return localtime_r(&seconds, local) && format_time(text, pattern, local);
}

/* A name repeats if two periods in a row share it, or if it holds no year. */
bool name_repeats(const char *pattern, uint64_t period_ns)
{
	char names[3][PATH_MAX];
	uint64_t now_ns = clock_utc_ns();
	struct tm local;

	for (unsigned i = 0; i < 3; i++)
		if (!expand(names[i], pattern, now_ns + i * period_ns, &local))
			return false;
	if (!strcmp(names[0], names[1]) || !strcmp(names[1], names[2]))
		return true;
	local.tm_year += 4;
	return format_time(names[0], pattern, &local) && !strcmp(names[0], names[2]);
}

static int expand_stem(struct names *names, uint64_t start_ns, struct error *err)
{
	char stem[PATH_MAX];
	struct tm local;

	memcpy(stem, names->pattern, sizeof(stem));
	if (names->config.dated && !expand(stem, names->pattern, start_ns, &local))
		return fail(err, 0, NULL, "%s: the name is empty or too long", names->pattern);
	if (names->config.dated)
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
	return name_in_series(names->path, names->stem, number, names->config.ring_files);
}

/* A restarted ring goes on where the last run stopped. */
static uint64_t oldest_in_ring(struct names *names)
{
	uint64_t oldest = 0, oldest_ns = TIME_NEVER;
	struct stat status;

	for (unsigned number = 0; number < names->config.ring_files; number++) {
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

/* A name whose file a hook has compressed, or is still at work on, is not free. */
static bool hook_holds_name(const struct names *names)
{
	return names->config.has_hook &&
	       (hook_mark_exists(names->path) || hook_has_compressed(names->path));
}

static bool is_taken(struct names *names, uint64_t number)
{
	struct stat status;

	return set_path(names, number) && (!lstat(names->path, &status) || hook_holds_name(names));
}

/*
 * Finds a free number that follows a taken one, by doubling and then halving its steps. A name such
 * as %M comes round again and again, so trying one number at a time would get ever slower.
 */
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

static int open_path(const struct names *names, enum guard_opening opening, struct error *err)
{
	int fd = guard_open(names->path, FILE_CAPTURE, opening, FILE_MODE, err);

	if (fd == -ENOENT)
		err->remedy = "make its directory first";
	return fd;
}

static int open_unused(struct names *names, struct error *err)
{
	while (set_path(names, names->number++)) {
		int fd = hook_holds_name(names) ? -EEXIST : open_path(names, GUARD_NEW, err);

		if (fd != -EEXIST) {
			names->last_used = names->number - 1;
			return fd;
		}
		names->number = free_number_after(names, names->number - 1);
	}
	return fail(err, ENAMETOOLONG, NULL, "%s", names->path);
}

static int names_open(struct series *series, uint64_t period_ns, uint64_t time_ns,
		      struct error *err)
{
	struct names *names = names_of(series);
	uint64_t number = 0;
	int fd;

	if (expand_stem(names, names->config.by_period ? period_ns : time_ns, err))
		return -1;
	if (names->config.naming == NAMING_RING) {
		if (!names->number)
			names->number = oldest_in_ring(names);
		number = names->number++ % names->config.ring_files;
	}
	if (names->config.naming == NAMING_NUMBERED)
		fd = open_unused(names, err);
	else if (set_path(names, number))
		fd = open_path(names, GUARD_ANY, err);
	else
		fd = fail(err, ENAMETOOLONG, NULL, "%s", names->path);
	return MAX(fd, -1);
}

static int names_close(struct series *series, int fd, struct closed_file *file)
{
	struct stat status;

	file->path = series->path;
	if (names_of(series)->config.has_hook && fd != STDOUT_FILENO &&
	    !lstat(series->path, &status) && S_ISREG(status.st_mode))
		hook_mark_set(series->path);
	return close(fd) ? -errno : 0; /* where NFS reports a failed write */
}

static void names_free(struct series *series)
{
	free(names_of(series));
}

struct series *names_new(const struct names_config *config, struct error *err)
{
	static const struct series_ops ops = { .open = names_open,
					       .close = names_close,
					       .free = names_free };
	struct names *names = output_calloc(sizeof(*names), err);

	if (!names)
		return NULL;
	names->series = (struct series){ .ops = &ops, .path = names->path };
	names->config = *config;
	names->config.pattern = names->pattern;
	memcpy(names->pattern, config->pattern, strnlen(config->pattern, PATH_MAX - 1));
	memcpy(names->path, names->pattern, PATH_MAX);
	return &names->series;
}

bool names_are_dated(const struct series *series)
{
	return names_of(series)->config.dated;
}

bool names_include(const struct series *series, const char *path)
{
	const struct names *names = names_of(series);

	return name_matches(names->pattern, names->config.dated,
			    names->config.naming != NAMING_SINGLE, path);
}

size_t names_count_files(const struct series *series)
{
	glob_t found = name_glob(names_of(series)->pattern, names_of(series)->config.dated, "*");
	size_t count = 0;

	for (size_t i = 0; i < found.gl_pathc; i++)
		count += names_include(series, found.gl_pathv[i]);
	globfree(&found);
	return count;
}

uint64_t names_last_number(const struct series *series)
{
	return names_of(series)->last_used;
}

void names_go_on_after(struct series *series, const char *path, uint64_t number)
{
	struct names *names = names_of(series);
	int length = (int)strlen(path) - snprintf(NULL, 0, "%.0" PRIu64, number);

	snprintf(names->stem, PATH_MAX, "%.*s", MAX(length, 0), path);
	names->number = number + 1;
}

static bool includes(const void *series, const char *path)
{
	return names_include(series, path);
}

void names_resume_hooks(const struct series *series, const struct hook_queue *hook)
{
	hook_marks_resume(names_of(series)->pattern, names_of(series)->config.dated, includes,
			  series, hook);
}
