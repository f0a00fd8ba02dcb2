#include "engine/flows/catalog.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "format/content.h"
#include "format/flow/reader.h"
#include "format/index/index.h"
#include "format/input.h"

/* A hook may have compressed the file, and so added to the name that rcap gave it. */
static void read_name(struct stored_file *file)
{
	const char *base = basename(file->path);
	char name[NAME_MAX + 1], output[NAME_MAX + 1], *suffix;
	enum archive_role role;

	snprintf(name, sizeof(name), "%s", base);
	if ((suffix = strrchr(name, '.')) && !strcmp(suffix, ".gz"))
		*suffix = '\0';
	for (const char *dash = name; (dash = strchr(dash, '-')); dash++) {
		snprintf(output, sizeof(output), "%.*s", (int)(dash - name), name);
		if (archive_name_parse(name, output, &file->name, &role)) {
			file->output = base;
			file->output_length = strlen(output);
			return;
		}
	}
	file->name = (struct archive_name){ 0 };
}

static void read_surroundings(struct stored_file *file, uint64_t changed_ns)
{
	uint64_t start_ns = file->name.start_s * NS_PER_S;
	char path[PATH_MAX + sizeof(".json")];
	struct stat status;

	snprintf(path, sizeof(path), "%.*s..", (int)(file->output - file->path), file->path);
	if (!input_stat(path, &status)) {
		file->device = status.st_dev;
		file->inode = status.st_ino;
	}
	snprintf(path, sizeof(path), "%s%s", file->path, archive_suffixes[ROLE_SIDECAR]);
	file->has_sidecar = sidecar_read(path, &file->sidecar);
	if (file->has_sidecar) {
		file->span = (struct time_span){ file->sidecar.first_ns, file->sidecar.last_ns };
		return;
	}
	/*
	 * A record can be older than its file's name, and an adapter's clock ahead of the host's.
	 */
	file->span.first_ns = start_ns - MIN(start_ns, FLOW_MINUTE_NS);
	if (!has_unfinished_name(file->path) && changed_ns >= start_ns)
		file->span.last_ns = changed_ns + FLOW_MINUTE_NS;
}

/* A file that is named like a capture may be a damaged one, which reading it will tell. */
static bool is_clutter(const char *path)
{
	enum file_content content = file_content_of(path);

	return content != CONTENT_CAPTURE && content != CONTENT_UNREADABLE &&
	       !strstr(basename(path), ".pcap") && !strstr(basename(path), ".cap");
}

/* Takes the path over. */
static int append(struct catalog *catalog, struct stored_file file, struct error *err)
{
	if (ARRAY_APPEND(catalog->files, catalog->count, catalog->capacity, file))
		return 0;
	free(file.path);
	return fail(err, ENOMEM, NULL, "cannot list the files");
}

/* The same. */
static int add_file(struct catalog *catalog, char *path, bool is_listed, struct error *err)
{
	struct stored_file file = {
		.path = path, .is_listed = is_listed, .span = { 0, TIME_NEVER }, .output = ""
	};
	struct stat status = { 0 };
	bool exists = strcmp(path, "-") != 0 && !input_stat(path, &status);

	file.bytes = (uint64_t)status.st_size;
	read_name(&file);
	if (file.output_length && (exists || is_listed)) {
		read_surroundings(&file, modified_ns(&status));
		file.has_flows = file.name.flows;
	} else if (exists && S_ISREG(status.st_mode)) {
		file.device = status.st_dev;
		file.inode = status.st_ino;
		file.has_flows = (!is_listed || strstr(path, ".jsonl")) && is_flow_file(path);
		if (is_listed && !file.has_flows && is_clutter(path)) {
			free(path);
			return 0;
		}
	}
	return append(catalog, file, err);
}

int catalog_add_known(struct catalog *catalog, struct stored_file file, struct error *err)
{
	if (!(file.path = strdup(file.path)))
		return fail(err, ENOMEM, NULL, "cannot list the files");
	file.output = "";
	file.is_listed = true;
	read_name(&file);
	return append(catalog, file, err);
}

static int add_path(struct catalog *catalog, const char *path, struct error *err)
{
	struct file_list found = { 0 };
	int result = 0;
	char *copy;

	if (is_directory(path) && !directory_list_with_flows(&found, path, err)) {
		for (size_t i = 0; !result && i < found.count; i++) {
			result = add_file(catalog, found.files[i].path, true, err);
			found.files[i].path = NULL;
		}
	} else if (is_directory(path) && err->code != EACCES) {
		result = -1;
	} else {
		result = (copy = strdup(path)) ? add_file(catalog, copy, false, err)
					       : fail(err, errno, NULL, "%s", path);
	}
	file_list_free(&found);
	return result;
}

static int compare_outputs(const struct stored_file *a, const struct stored_file *b)
{
	return COMPARE(a->output_length, b->output_length)
		       ?: memcmp(a->output, b->output, a->output_length);
}

/* Equal for a file that is named twice, and for a decompressed copy beside it. */
static int compare_flow_files(const struct stored_file *a, const struct stored_file *b)
{
	int order = compare_outputs(a, b);

	order = order ?: COMPARE(a->device, b->device);
	order = order ?: COMPARE(a->inode, b->inode);
	order = order ?: COMPARE(a->name.queue, b->name.queue);
	order = order ?: COMPARE(a->name.sequence, b->name.sequence);
	order = order ?: COMPARE(a->name.start_s, b->name.start_s);
	return order ?: COMPARE(a->key, b->key);
}

/* A capture keeps its place when it loses its ".part". */
static int compare_captures(const void *left, const void *right)
{
	const char *a = ((const struct stored_file *)left)->path;
	const char *b = ((const struct stored_file *)right)->path;
	size_t length = finished_name_length(a);

	return COMPARE(length, finished_name_length(b)) ?: memcmp(a, b, length);
}

static int compare_files(const void *left, const void *right)
{
	const struct stored_file *a = left, *b = right;

	if (a->has_flows != b->has_flows)
		return b->has_flows - a->has_flows;
	if (!a->has_flows)
		return compare_captures(a, b);
	return compare_flow_files(a, b) ?: b->has_sidecar - a->has_sidecar;
}

void catalog_sort(struct catalog *catalog)
{
	size_t kept = 0;

	if (catalog->count)
		qsort(catalog->files, catalog->count, sizeof(*catalog->files), compare_files);
	for (size_t i = 0; i < catalog->count; i++) {
		struct stored_file *file = &catalog->files[i];

		if (kept && file->has_flows) {
			const struct stored_file *last = &catalog->files[kept - 1];

			if (!compare_flow_files(last, file)) {
				free(file->path);
				continue;
			}
			file->output_number = last->output_number + !!compare_outputs(last, file);
		}
		catalog->flow_count += file->has_flows;
		catalog->files[kept++] = *file;
	}
	catalog->count = kept;
}

int catalog_fill(struct catalog *catalog, const char *const *paths, unsigned count,
		 struct error *err)
{
	for (unsigned i = 0; i < count; i++)
		if (add_path(catalog, paths[i], err))
			return -1;
	catalog_sort(catalog);
	return 0;
}

void catalog_destroy(struct catalog *catalog)
{
	for (size_t i = 0; i < catalog->count; i++)
		free(catalog->files[i].path);
	free(catalog->files);
}

const struct stored_file *catalog_capture(const struct catalog *catalog, const char *path)
{
	struct stored_file key = { .path = (char *)path };

	if (catalog->count == catalog->flow_count)
		return NULL;
	return bsearch(&key, catalog->files + catalog->flow_count,
		       catalog->count - catalog->flow_count, sizeof(key), compare_captures);
}

struct time_span catalog_packet_span(const struct catalog *catalog)
{
	struct time_span span = { TIME_NEVER, 0 };

	for (size_t i = catalog->flow_count; i < catalog->count; i++) {
		if (catalog->files[i].has_sidecar && !catalog->files[i].sidecar.packets)
			continue;
		span.first_ns = MIN(span.first_ns, catalog->files[i].span.first_ns);
		span.last_ns = MAX(span.last_ns, catalog->files[i].span.last_ns);
	}
	return span;
}
