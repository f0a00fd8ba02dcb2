/*
 * A text file that is only appended to, with a line for each entry. The last line for a name is the
 * one that counts, so it is read backwards. When most lines are stale, a new file is written and
 * renamed over it.
 */
#include "writer/retention/manifest.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/guard/guard.h"
#include "base/path.h"
#include "writer/sink.h"

#define HEADER "rcap-manifest 1 "
#define START_AFRESH "remove it to start afresh; --keep then leaves the earlier files alone"

enum { MANIFEST_MODE = 0644, DIRECTORY_MODE = 0777, ENTRY_NUMBERS = 5, SPARE_ENTRIES = 64 };

static const struct guard_cause cause = { .kind = FILE_SIDECAR };

struct manifest {
	int fd;
	uint64_t bytes, entries;
	int failure; /* errno of an append, or 0 */
	int directory_length;
	char header[PATH_MAX + sizeof(HEADER) + 1], path[PATH_MAX];
};

/* Names are kept byte for byte, so a newline in one becomes the one byte that no name holds. */
static void swap_bytes(char *text, size_t bytes, char from, char to)
{
	for (char *at = text; (at = memchr(at, from, bytes - (size_t)(at - text)));)
		*at++ = to;
}

static void put_line(struct manifest *manifest, const char *line, size_t bytes)
{
	errno = ENOSPC; /* for a short write, which the next line overwrites */
	if (pwrite(manifest->fd, line, bytes, (off_t)manifest->bytes) == (ssize_t)bytes)
		manifest->bytes += bytes;
	else
		manifest->failure = errno;
}

static uid_t directory_owner(const char *path)
{
	char directory[PATH_MAX];
	struct stat status;

	memcpy(directory, path, PATH_MAX);
	path_cut_last_name(directory);
	return stat(directory, &status) ? 0 : status.st_uid;
}

static int lock_manifest(struct manifest *manifest, struct error *err)
{
	int fd = guard_open(manifest->path, FILE_SIDECAR, GUARD_OWN, MANIFEST_MODE, err);
	struct stat status;

	if (fd >= 0) {
		close(fd);
		fd = guard_open(manifest->path, FILE_SIDECAR, GUARD_EXISTING, 0, err);
	}
	manifest->fd = fd;
	if (fd < 0)
		return -1;
	if (fstat(fd, &status))
		return fail(err, errno, NULL, "%s", manifest->path);
	/* Whoever can write it chooses what is removed. One just made may get the mount's owner. */
	if (status.st_size && status.st_uid != geteuid() && status.st_uid &&
	    status.st_uid != directory_owner(manifest->path))
		return fail(err, 0, START_AFRESH, "%s belongs to another user", manifest->path);
	manifest->bytes = (uint64_t)status.st_size;
	return 0;
}

struct manifest *manifest_open(const char *pattern, bool dated, struct error *err)
{
	struct manifest *manifest = output_calloc(sizeof(*manifest), err);
	const char *slash = memrchr(pattern, '/', strcspn(pattern, dated ? "%" : ""));
	const char *rest = slash ? slash + 1 : pattern;

	if (!manifest)
		return NULL;
	manifest->fd = -1;
	manifest->directory_length = (int)(rest - pattern);
	snprintf(manifest->header, sizeof(manifest->header), HEADER "%s\n", rest);
	if (snprintf(manifest->path, PATH_MAX, "%.*s.rcap-%08lx.manifest",
		     manifest->directory_length, pattern,
		     crc32(0, (const Bytef *)rest, (uInt)strlen(rest))) >= PATH_MAX) {
		fail(err, ENAMETOOLONG, NULL, "%s", pattern);
	} else {
		if (dated)
			path_make_parents(manifest->path, DIRECTORY_MODE);
		if (!lock_manifest(manifest, err))
			return manifest;
	}
	manifest_close(manifest);
	return NULL;
}

void manifest_close(struct manifest *manifest)
{
	if (manifest && manifest->fd >= 0)
		close(manifest->fd);
	free(manifest);
}

void manifest_append(struct manifest *manifest, const struct manifest_entry *entry)
{
	char line[PATH_MAX + ENTRY_NUMBERS * 21 + 1];
	size_t bytes =
		(size_t)snprintf(line, sizeof(line),
				 "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %s\n",
				 entry->number, entry->bytes, entry->written_ns, entry->first_ns,
				 entry->last_ns, entry->path + manifest->directory_length);

	if (!manifest->bytes)
		put_line(manifest, manifest->header, strlen(manifest->header));
	swap_bytes(line, bytes - 1, '\n', '\0');
	if (manifest->bytes)
		put_line(manifest, line, bytes);
	manifest->entries++;
}

/* Returns the name, or NULL if the line is damaged. */
static const char *parse_line(char *line, struct manifest_entry *entry)
{
	uint64_t *numbers[ENTRY_NUMBERS] = { &entry->number, &entry->bytes, &entry->written_ns,
					     &entry->first_ns, &entry->last_ns };

	for (unsigned i = 0; i < ENTRY_NUMBERS; i++) {
		*numbers[i] = strtoull(line, &line, 10);
		if (*line++ != ' ')
			return NULL;
	}
	return line;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(left, right);
}

/* For tdestroy(): the names point into the text. */
static void keep_name(void *name)
{
	(void)name;
}

/* `text` follows the header's newline. What follows the last newline is torn. */
static bool take_entries(const struct manifest *manifest, char *text, size_t bytes,
			 bool (*take)(void *context, const struct manifest_entry *entry),
			 void *context)
{
	char path[PATH_MAX], *end = memrchr(text, '\n', bytes), *line;
	struct manifest_entry entry = { .path = path };
	void *seen = NULL;
	bool taken = true;

	for (; taken && end && end >= text; end = line - 1) {
		const char *name, **first;

		line = (char *)memrchr(text - 1, '\n', (size_t)(end - text) + 1) + 1;
		swap_bytes(line, (size_t)(end - line), '\0', '\n');
		*end = '\0';
		name = parse_line(line, &entry);
		if (!name || snprintf(path, sizeof(path), "%.*s%s", manifest->directory_length,
				      manifest->path, name) >= PATH_MAX)
			continue;
		first = tsearch(name, &seen, compare_names);
		taken = first && (*first != name || take(context, &entry));
	}
	tdestroy(seen, keep_name);
	return taken;
}

int manifest_read(struct manifest *manifest,
		  bool (*take)(void *context, const struct manifest_entry *entry), void *context,
		  struct error *err)
{
	size_t bytes = manifest->bytes, header_bytes = strlen(manifest->header);
	char *text = malloc(bytes + 1);
	int result = 0;

	errno = EIO; /* for a short read */
	if (!text || pread(manifest->fd, text, bytes, 0) != (ssize_t)bytes)
		result = fail(err, text ? errno : ENOMEM, NULL, "cannot read %s", manifest->path);
	else if (bytes && *text && memcmp(text, manifest->header, MIN(bytes, header_bytes)) != 0)
		result = fail(err, 0, START_AFRESH,
			      "%s is damaged, or is from another version of rcap", manifest->path);
	else if (bytes < header_bytes || !*text) /* a power cut came before it was written */
		manifest->bytes = 0;
	else if (!take_entries(manifest, text + header_bytes, bytes - header_bytes, take, context))
		result = fail(err, ENOMEM, NULL, "cannot read %s", manifest->path);
	free(text);
	return result;
}

/* Each file gets three entries, so this allows twice what the present files need. */
bool manifest_needs_rewrite(const struct manifest *manifest, uint64_t files)
{
	return manifest->failure || manifest->entries > 6 * files + SPARE_ENTRIES;
}

int manifest_rewrite(struct manifest *manifest, void (*fill)(void *context), void *context,
		     struct error *err)
{
	struct manifest old = *manifest;
	char path[PATH_MAX + 8];
	int result;

	snprintf(path, sizeof(path), "%s.new", manifest->path);
	guard_remove(path, cause, NULL);
	manifest->fd = guard_open(path, FILE_SIDECAR, GUARD_NEW, MANIFEST_MODE, err);
	if (manifest->fd < 0) {
		*manifest = old;
		return -1;
	}
	manifest->bytes = manifest->entries = 0;
	manifest->failure = 0;
	fill(context);
	if (manifest->failure || fdatasync(manifest->fd))
		result = fail(err, manifest->failure ?: errno, NULL, "cannot write %s", path);
	else
		result = guard_rename(path, manifest->path, FILE_SIDECAR, err);
	if (!result) {
		close(old.fd);
		return 0;
	}
	guard_remove(path, cause, NULL);
	close(manifest->fd);
	*manifest = old;
	return -1;
}
