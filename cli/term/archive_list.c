#include "cli/term/archive_list.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/escape.h"
#include "base/timestamp.h"
#include "base/units.h"
#include "capture/file/unread.h"
#include "capture/source.h"
#include "cli/term/console.h"
#include "format/flow/reader.h"
#include "format/index/search.h"
#include "writer/archive/name.h"
#include "writer/archive/sidecar.h"

/* A gap is a silence between files that is this long, and this many times the usual spacing. */
#define GAP_MIN_NS NS_PER_S
enum { GAP_SPACINGS = 20, GAPS_SHOWN_MAX = 10 };

struct archive_entry {
	char *directory;
	struct sidecar sidecar; /* its bytes are those on disk, with the files beside it */
	unsigned queue;
	bool indexed, open, has_flows;
};

struct output_total {
	const struct archive_entry *files;
	size_t count, indexed, flow_files, gaps;
	uint64_t packets, bytes, first_ns, last_ns;
	uint64_t lost;
	bool some_loss_known, some_loss_unknown;
};

static uint64_t size_of(const char *path)
{
	struct stat status;

	return stat(path, &status) ? 0 : (uint64_t)status.st_size;
}

/* The index has the figures for what it covers, and the rest is read. */
static int count_packets(struct sidecar *sidecar, struct excerpt *excerpt, struct reader *reader,
			 struct error *err)
{
	enum read_result result;
	struct batch batch;

	*sidecar = (struct sidecar){ .packets = excerpt->packets,
				     .first_ns = excerpt->packets ? excerpt->oldest_ns : TIME_NEVER,
				     .last_ns = excerpt->newest_ns,
				     .lost = LOSS_UNKNOWN };
	/* Indexed blocks are read too if they describe an interface: do not count those twice. */
	while ((result = excerpt_read(excerpt, reader, &batch, err)) == READ_MORE) {
		for (unsigned i = 0; i < batch.count; i++) {
			const struct packet *packet = &batch.packets[i];

			sidecar->first_ns = MIN(sidecar->first_ns, packet->time_ns);
			sidecar->last_ns = MAX(sidecar->last_ns, packet->time_ns);
			sidecar->packets += input_offset_of(&reader->input, packet->data) >
					    excerpt->covered_bytes;
		}
	}
	return result == READ_FAILED && shortfall_of(reader, err) == SHORTFALL_LASTING ? -1 : 0;
}

/*
 * The queue that a file of a per-queue output belongs to, or 0. Every queue's files report the same
 * losses in the kernel and the adapter, so losses are summed by queue and the largest sum is shown.
 */
static unsigned queue_of(const char *path)
{
	const char *base = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	struct archive_name name;
	enum archive_role role;
	char output[NAME_MAX + 1];

	for (const char *dash = strchr(base, '-'); dash; dash = strchr(dash + 1, '-')) {
		snprintf(output, sizeof(output), "%.*s", (int)(dash - base), base);
		if (archive_name_parse(base, output, &name, &role))
			return (unsigned)MAX(name.queue, 0) % WORKERS_MAX;
	}
	return 0;
}

static int describe(struct archive_entry *file, struct reader *reader, struct error *err)
{
	const struct index_query nothing = { .window.from_ns = TIME_NEVER };
	const char *path = reader->input.name;
	struct excerpt excerpt = { 0 };
	enum index_state state = excerpt_narrow(&excerpt, &reader->input, &nothing);
	char beside[PATH_MAX];
	int result = 0;

	if (state != INDEX_SOUND && state != INDEX_MISSING)
		console_warn("%s counts as not indexed: its index %s", path,
			     index_state_text(state));
	file->indexed = state == INDEX_SOUND;
	snprintf(beside, sizeof(beside), "%s.json", path);
	/* A sidecar for another size is stale, so then the packets are counted. */
	if (!sidecar_read(beside, &file->sidecar) ||
	    file->sidecar.bytes != reader->input.size_bytes) {
		result = count_packets(&file->sidecar, &excerpt, reader, err);
	}
	file->sidecar.bytes = reader->input.size_bytes + size_of(beside) +
			      (index_path(beside, path) ? size_of(beside) : 0);
	excerpt_destroy(&excerpt);
	return result;
}

static struct archive_entry *add_entry(struct archive_list *list, const char *path,
				       struct error *err)
{
	const char *slash = strrchr(path, '/');
	struct archive_entry file = {
		.directory = slash ? strndup(path, (size_t)MAX(slash - path, 1)) : strdup("."),
		.queue = queue_of(path),
		.open = path[finished_name_length(path)],
	};

	if (file.directory && ARRAY_APPEND(list->files, list->count, list->capacity, file))
		return &list->files[list->count - 1];
	free(file.directory);
	fail(err, ENOMEM, NULL, "%s", path);
	return NULL;
}

int archive_list_add(struct archive_list *list, struct reader *reader, struct error *err)
{
	struct archive_entry *file = add_entry(list, reader->input.name, err);

	return file ? describe(file, reader, err) : -1;
}

static bool count_record(void *context, const struct flow_record *record)
{
	struct sidecar *sidecar = context;

	sidecar->packets += flow_record_packets(record);
	sidecar->first_ns = MIN(sidecar->first_ns, record->first_ns);
	sidecar->last_ns = MAX(sidecar->last_ns, record->last_ns);
	return true;
}

int archive_list_add_flows(struct archive_list *list, const char *path, struct error *err)
{
	struct archive_entry *file = add_entry(list, path, err);
	struct flow_reading reading = { .visit = count_record };
	uint64_t bytes = size_of(path);
	char beside[PATH_MAX];
	int result = 0;

	if (!file)
		return -1;
	file->has_flows = true;
	snprintf(beside, sizeof(beside), "%s.json", path);
	if (!sidecar_read(beside, &file->sidecar) || file->sidecar.bytes != bytes) {
		file->sidecar = (struct sidecar){ .first_ns = TIME_NEVER, .lost = LOSS_UNKNOWN };
		reading.context = &file->sidecar;
		result = flow_file_read(&(struct flow_file_part){ path, 0, UINT64_MAX, file->open },
					&reading, err);
	}
	file->sidecar.bytes = bytes + size_of(beside);
	return result;
}

void archive_list_free(struct archive_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->files[i].directory);
	free(list->files);
}

static int by_directory_and_time(const void *left, const void *right)
{
	const struct archive_entry *a = left, *b = right;
	int order = strcmp(a->directory, b->directory);

	return order ? order : COMPARE(a->sidecar.first_ns, b->sidecar.first_ns);
}

static bool is_gap(const struct sidecar *before, const struct sidecar *after)
{
	uint64_t spacings = before->packets + after->packets - 2;
	uint64_t spans_ns = before->last_ns - before->first_ns + after->last_ns - after->first_ns;

	if (after->first_ns < before->last_ns + GAP_MIN_NS)
		return false;
	return (after->first_ns - before->last_ns) / GAP_SPACINGS >= spans_ns / MAX(spacings, 1);
}

/* Returns how many there are, and prints the first `shown`. */
static size_t find_gaps(const struct output_total *total, size_t shown)
{
	char from[TIMESTAMP_TEXT_MAX], to[TIMESTAMP_TEXT_MAX];
	const struct sidecar *latest = NULL;
	size_t gaps = 0;

	for (size_t i = 0; i < total->count; i++) {
		const struct sidecar *sidecar = &total->files[i].sidecar;

		if (!sidecar->packets)
			continue;
		if (latest && is_gap(latest, sidecar) && gaps++ < shown)
			printf("  gap from %s to %s\n", timestamp_format(latest->last_ns, from),
			       timestamp_format(sidecar->first_ns, to));
		if (!latest || sidecar->last_ns > latest->last_ns)
			latest = sidecar;
	}
	return gaps;
}

/* Adds up the leading files that are in the same directory as the first. */
static struct output_total add_up(const struct archive_entry *files, size_t count)
{
	struct output_total total = { .files = files, .first_ns = TIME_NEVER };
	uint64_t lost[WORKERS_MAX] = { 0 };

	for (; total.count < count && !strcmp(files[total.count].directory, files->directory);
	     total.count++) {
		const struct archive_entry *file = &files[total.count];
		const struct sidecar *sidecar = &file->sidecar;

		total.indexed += file->indexed;
		total.flow_files += file->has_flows;
		total.packets += sidecar->packets;
		total.bytes += sidecar->bytes;
		total.first_ns =
			MIN(total.first_ns, sidecar->packets ? sidecar->first_ns : TIME_NEVER);
		total.last_ns = MAX(total.last_ns, sidecar->last_ns);
		if (sidecar->lost == LOSS_UNKNOWN) {
			total.some_loss_unknown |= !file->open;
			continue;
		}
		total.some_loss_known = true;
		lost[file->queue] += sidecar->lost;
		total.lost = MAX(total.lost, lost[file->queue]);
	}
	total.gaps = find_gaps(&total, 0);
	return total;
}

static void print_total(const struct output_total *total, int name_width, int time_width)
{
	char from[TIMESTAMP_TEXT_MAX] = "-", to[TIMESTAMP_TEXT_MAX] = "-";
	char size[QUANTITY_TEXT_MAX], lost[32] = "unknown", indexed[32] = "flows";

	if (total->flow_files < total->count)
		snprintf(indexed, sizeof(indexed), "%zu", total->indexed);
	if (total->packets) {
		timestamp_format(total->first_ns, from);
		timestamp_format(total->last_ns, to);
	}
	if (total->some_loss_known)
		snprintf(lost, sizeof(lost), "%" PRIu64 "%s", total->lost,
			 total->some_loss_unknown ? "+" : "");
	printf("%-*s  %-*s  %-*s  %5zu  %7s  %7sB  %12" PRIu64 "  %4zu  %7s\n", name_width,
	       ESCAPED(total->files->directory), time_width, from, time_width, to, total->count,
	       indexed, format_quantity((double)total->bytes, size), total->packets, total->gaps,
	       lost);
	find_gaps(total, GAPS_SHOWN_MAX);
	if (total->gaps > GAPS_SHOWN_MAX)
		printf("  and %zu more\n", total->gaps - GAPS_SHOWN_MAX);
}

void archive_list_print(struct archive_list *list)
{
	size_t name_width = strlen("OUTPUT"), time_width = 0;
	char text[TIMESTAMP_TEXT_MAX];

	qsort(list->files, list->count, sizeof(*list->files), by_directory_and_time);
	for (size_t i = 0; i < list->count; i++) {
		const struct archive_entry *file = &list->files[i];

		name_width = MAX(name_width, strlen(ESCAPED(file->directory)));
		time_width = MAX(time_width, strlen(timestamp_format(file->sidecar.last_ns, text)));
	}
	printf("%-*s  %-*s  %-*s  FILES  INDEXED      SIZE       PACKETS  GAPS     LOST\n",
	       (int)name_width, "OUTPUT", (int)time_width, "FROM", (int)time_width, "TO");
	for (size_t i = 0; i < list->count;) {
		struct output_total total = add_up(list->files + i, list->count - i);

		print_total(&total, (int)name_width, (int)time_width);
		i += total.count;
	}
}
