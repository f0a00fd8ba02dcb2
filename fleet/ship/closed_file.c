#include "fleet/ship/closed_file.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "format/compress/xxh64.h"
#include "format/flow/reader.h"
#include "format/index/reader.h"
#include "format/pcap/reader.h"

#define SAMPLE_BYTES (16 * KIB)

/* A .zst may be rcap's own. It is a hook's if the sidecar's name has no .zst. */
void recorded_name_read(struct recorded_name *parsed, const char *directory, const char *name)
{
	const char *suffix = strrchr(name, '.') ?: "";
	int length = (int)(strlen(name) - strlen(suffix));
	enum archive_role role = ROLE_CAPTURE;
	char sidecar[PATH_MAX];

	snprintf(sidecar, sizeof(sidecar), "%s/%.*s.json", directory, length, name);
	parsed->is_copy =
		!strcmp(suffix, ".gz") || (!strcmp(suffix, ".zst") && !access(sidecar, F_OK));
	snprintf(parsed->original, sizeof(parsed->original), "%.*s",
		 parsed->is_copy ? length : NAME_MAX, name);
	parsed->output_length = archive_name_split(parsed->original, &parsed->archive, &role);
	if (parsed->output_length && role == ROLE_CAPTURE)
		return;
	parsed->output_length = 0;
	parsed->archive = (struct archive_name){ 0 };
}

static void hash_number(struct xxh64 *hash, uint64_t number)
{
	number = htole64(number);
	xxh64_add(hash, (const uint8_t *)&number, sizeof(number));
}

static void widen(struct time_span *span, uint64_t first_ns, uint64_t last_ns)
{
	span->first_ns = MIN(span->first_ns, first_ns);
	span->last_ns = MAX(span->last_ns, last_ns);
}

struct content_walk {
	struct time_span *span;
	struct xxh64 *hash; /* takes the first record */
	bool wants_start_only;
};

static bool take_record(void *context, const struct flow_record *record)
{
	struct content_walk *walk = context;

	if (time_span_is_empty(*walk->span)) {
		hash_number(walk->hash, record->first_ns);
		xxh64_add(walk->hash, *record->tuple.addresses, sizeof(record->tuple.addresses));
	}
	widen(walk->span, record->first_ns, record->last_ns);
	return !walk->wants_start_only;
}

static int walk_records(const char *path, struct content_walk *walk, struct error *err)
{
	return flow_file_read(&(struct flow_file_part){ .path = path, .end = UINT64_MAX },
			      &(struct flow_reading){ .visit = take_record, .context = walk }, err);
}

static int walk_packets(const char *path, struct content_walk *walk, struct error *err)
{
	struct link_table *links = calloc(1, sizeof(*links));
	enum read_result result = READ_FAILED;
	struct reader reader;
	struct batch batch;

	if (!links)
		return fail(err, ENOMEM, NULL, "%s", path);
	if (!reader_open(&reader, path, walk->wants_start_only ? INPUT_FRUGAL : INPUT_FAST, links,
			 err))
		result = reader_read(&reader, &batch, err);
	if (result == READ_MORE) {
		hash_number(walk->hash, batch.packets[0].time_ns);
		xxh64_add(walk->hash, batch.packets[0].data, batch.packets[0].caplen);
	}
	while (result == READ_MORE) {
		for (unsigned i = 0; i < batch.count; i++)
			widen(walk->span, batch.packets[i].time_ns, batch.packets[i].time_ns);
		result = walk->wants_start_only ? READ_ENDED : reader_read(&reader, &batch, err);
	}
	reader_close(&reader);
	free(links);
	return result == READ_ENDED ? 0 : -1;
}

uint64_t closed_file_start_ns(const char *directory, const char *name, bool has_flows)
{
	struct time_span span = { TIME_NEVER, 0 };
	struct xxh64 unused;
	struct content_walk walk = { &span, &unused, .wants_start_only = true };
	struct error ignored;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	xxh64_start(&unused);
	(has_flows ? walk_records : walk_packets)(path, &walk, &ignored);
	return span.first_ns;
}

/* The start of the content tells apart two replays whose names and sidecars are alike. */
static int trust_sidecar(struct examined_file *file, struct xxh64 *hash, struct error *err)
{
	const struct sidecar *sidecar = &file->sidecar;
	struct input input;
	int result = input_open(&input, file->path, INPUT_FRUGAL, err);
	enum read_result read = READ_MORE;

	while (!result && read == READ_MORE && input_bytes(&input) < SAMPLE_BYTES)
		read = input_fill(&input, err);
	if (!result)
		xxh64_add(hash, input.at, MIN(input_bytes(&input), SAMPLE_BYTES));
	input_close(&input);
	hash_number(hash, sidecar->packets);
	hash_number(hash, sidecar->bytes);
	hash_number(hash, sidecar->first_ns);
	hash_number(hash, sidecar->last_ns);
	if (sidecar->packets)
		widen(&file->span, MIN(sidecar->first_ns, sidecar->last_ns), sidecar->last_ns);
	if (result || read == READ_FAILED)
		return -1;
	if (file->bytes < sidecar->bytes && !file->name.is_copy)
		return fail(err, 0, NULL,
			    "%s is cut short: it has %" PRIu64 " of the %" PRIu64
			    " bytes that were written",
			    file->path, file->bytes, sidecar->bytes);
	return 0;
}

static uint64_t sound_index_bytes(const char *path)
{
	struct index_reader *reader = malloc(sizeof(*reader));
	uint64_t bytes = 0;
	struct input input;
	struct error ignored;

	if (!input_open(&input, path, INPUT_FRUGAL, &ignored) && reader) {
		index_reader_open(reader, &input);
		while (index_reader_next(reader))
			;
		if (reader->state == INDEX_SOUND && !reader->live)
			bytes = reader->size_bytes;
		index_reader_close(reader);
	}
	input_close(&input);
	free(reader);
	return bytes;
}

static int read_content(struct examined_file *file, bool has_flows, struct error *err)
{
	struct xxh64 hash;
	struct content_walk walk = { .span = &file->span, .hash = &hash };

	xxh64_start(&hash);
	xxh64_add(&hash, (const uint8_t *)file->name.original, strlen(file->name.original) + 1);
	if (file->has_sidecar)
		file->is_damaged = trust_sidecar(file, &hash, &file->damage);
	else if (has_flows)
		file->is_damaged = walk_records(file->path, &walk, &file->damage);
	else
		file->is_damaged = walk_packets(file->path, &walk, &file->damage);
	file->identity = xxh64_digest(&hash);
	if (time_span_is_empty(file->span))
		file->span.first_ns = file->span.last_ns =
			file->name.archive.start_s * NS_PER_S ?: file->modified_ns;
	/* Damage has no code. What has one may pass. */
	if (!file->is_damaged || !file->damage.code)
		return 0;
	*err = file->damage;
	return -1;
}

int closed_file_examine(struct examined_file *file, const char *directory, const char *name,
			bool has_flows, struct error *err)
{
	struct stat status;

	*file = (struct examined_file){ .fd = -1, .span = { TIME_NEVER, 0 } };
	recorded_name_read(&file->name, directory, name);
	snprintf(file->path, sizeof(file->path), "%s/%s", directory, name);
	if (snprintf(file->sidecar_path, sizeof(file->sidecar_path), "%s/%s.json", directory,
		     file->name.original) >= PATH_MAX - 4)
		return fail(err, ENAMETOOLONG, NULL, "%s in %s", name, directory);
	file->fd = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (file->fd < 0 || fstat(file->fd, &status))
		return fail(err, errno, errno == EACCES ? INPUT_GAIN_ACCESS : NULL, "%s",
			    file->path);
	file->bytes = (uint64_t)status.st_size;
	file->modified_ns = modified_ns(&status);
	file->has_sidecar =
		file->name.output_length && sidecar_read(file->sidecar_path, &file->sidecar);
	if (read_content(file, has_flows, err))
		return -1;
	if (!has_flows && !file->name.is_copy)
		file->index_bytes = sound_index_bytes(file->path);
	return closed_file_check(file, err);
}

int closed_file_check(const struct examined_file *file, struct error *err)
{
	struct stat status;

	if (stat(file->path, &status))
		return fail(err, errno, NULL, "%s", file->path);
	if ((uint64_t)status.st_size != file->bytes || modified_ns(&status) != file->modified_ns)
		return fail(err, ESTALE, NULL, "%s has changed", file->path);
	return 0;
}

void closed_file_close(struct examined_file *file)
{
	if (file->fd >= 0)
		close(file->fd);
}
