#include "format/index/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/guard/guard.h"

const char *index_state_text(enum index_state state)
{
	static const char *const texts[] = {
		[INDEX_SOUND] = "is sound",
		[INDEX_MISSING] = "is missing",
		[INDEX_UNREADABLE] = "cannot be read",
		[INDEX_OTHER_VERSION] = "is of another version",
		[INDEX_DAMAGED] = "is damaged",
		[INDEX_UNFINISHED] = "is cut short",
		[INDEX_STALE] = "is stale",
	};

	return texts[state];
}

static enum index_state read_whole(const struct index_reader *reader, void *to, size_t bytes,
				   uint64_t at)
{
	ssize_t got = reader->file.ops->read_at(&reader->file, to, bytes, at);

	if (got < 0)
		return INDEX_UNREADABLE;
	return (size_t)got == bytes ? INDEX_SOUND : INDEX_DAMAGED;
}

static enum index_state open_files(struct index_reader *reader, const struct input *input)
{
	struct input_handle *file = &reader->file, *capture = &reader->capture_file;
	struct index_header header;
	enum index_state state;
	char path[PATH_MAX];
	struct stat status;

	if (!index_path(path, input->name) || input_handle_open(file, path, false))
		return errno == ENOENT || errno == ENAMETOOLONG ? INDEX_MISSING : INDEX_UNREADABLE;
	/* Asked first: if nobody is writing now, both files are as they will stay. */
	reader->live = index_fd_is_live(file->fd);
	if (input_reopen(input, capture) || capture->ops->stat(capture, NULL, &reader->capture) ||
	    file->ops->stat(file, NULL, &status) || !S_ISREG(status.st_mode) ||
	    !(reader->body = malloc(BODY_PAGES_MAX * INDEX_PAGE + sizeof(uint64_t))))
		return INDEX_UNREADABLE;
	reader->only_grows =
		has_unfinished_name(input->name) || guard_is_being_written(capture->fd);
	reader->size_bytes = (uint64_t)status.st_size;
	reader->next_at = sizeof(header);
	posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM);
	if ((state = read_whole(reader, &header, sizeof(header), 0)))
		return state;
	if (memcmp(header.magic, INDEX_MAGIC, sizeof(header.magic)) != 0)
		return INDEX_DAMAGED;
	reader->version = header.version;
	if (!header.version || header.version > INDEX_VERSION)
		return INDEX_OTHER_VERSION;
	return header.reserved ? INDEX_DAMAGED : INDEX_SOUND;
}

void index_reader_open(struct index_reader *reader, const struct input *input)
{
	*reader = (struct index_reader){ 0 };
	reader->state = open_files(reader, input);
}

void index_reader_close(struct index_reader *reader)
{
	input_handle_close(&reader->file);
	input_handle_close(&reader->capture_file);
	free(reader->body);
}

static bool end_as(struct index_reader *reader, enum index_state state)
{
	reader->state = state;
	return false;
}

/*
 * While both files are being written, either may be ahead of the other. A live index that does not
 * agree with the capture therefore just ends here, and is sound so far.
 */
static bool end_early(struct index_reader *reader, enum index_state state)
{
	return end_as(reader, reader->live ? INDEX_SOUND : state);
}

/* Archivers such as tar keep only whole seconds. */
static bool is_same_time(uint64_t now_ns, uint64_t sealed_ns)
{
	return now_ns == sealed_ns || now_ns == sealed_ns - sealed_ns % NS_PER_S;
}

/* Checks that the capture is as it was sealed, or has only grown. No segment follows, so: false. */
static bool take_seal(struct index_reader *reader, const struct index_seal *seal)
{
	uint64_t size_bytes = (uint64_t)reader->capture.st_size;

	if (size_bytes == seal->size_bytes &&
	    is_same_time(modified_ns(&reader->capture), seal->modified_ns)) {
		reader->complete = seal->complete;
		return false;
	}
	if (reader->only_grows && size_bytes > seal->size_bytes &&
	    reader->capture.st_ino == seal->inode)
		return false;
	return end_early(reader, INDEX_STALE);
}

static bool check_sample(struct index_reader *reader, const struct content_sample *sample)
{
	struct content_sample found =
		content_sample_read(&reader->capture_file, sample->offset, sample->bytes);

	if (found.bytes != sample->bytes)
		return end_early(reader, INDEX_STALE);
	return found.checksum == sample->checksum || end_as(reader, INDEX_STALE);
}

bool index_reader_next(struct index_reader *reader)
{
	struct index_part part;
	const struct segment_head *head = &part.segment;

	if (reader->state)
		return false;
	if (reader->next_at + sizeof(part) > reader->size_bytes)
		return end_early(reader, INDEX_UNFINISHED);
	if ((reader->state = read_whole(reader, &part, sizeof(part), reader->next_at)))
		return false;
	if (part.checksum != part_checksum(reader->part.checksum, &part))
		return end_as(reader, INDEX_DAMAGED);
	if (part.kind == PART_SEAL)
		return take_seal(reader, &part.seal);
	if (part.kind != PART_SEGMENT || !head->blocks || head->blocks > SEGMENT_BLOCKS ||
	    head->start != reader->part.segment.end || head->end <= head->start ||
	    head->end > INT64_MAX || head->end_entry.offset > head->end)
		return end_as(reader, INDEX_DAMAGED);
	reader->layout = body_layout_of(reader->version, head->blocks);
	reader->body_at = reader->next_at + sizeof(part);
	reader->next_at = reader->body_at + reader->layout.pages * INDEX_PAGE_STORED;
	if (reader->next_at > reader->size_bytes)
		return end_early(reader, INDEX_UNFINISHED);
	if (!reader->skips_samples && (!check_sample(reader, &head->content_samples[0]) ||
				       !check_sample(reader, &head->content_samples[1])))
		return false;
	reader->part = part;
	memset(reader->loaded, 0, sizeof(reader->loaded));
	return true;
}

static void load_page(struct index_reader *reader, size_t number)
{
	uint8_t stored[INDEX_PAGE_STORED] = { 0 };
	enum index_state state = read_whole(reader, stored, sizeof(stored),
					    reader->body_at + number * sizeof(stored));

	if (!state && load32(stored + INDEX_PAGE) != page_checksum(&reader->part, number, stored))
		state = INDEX_DAMAGED;
	reader->state = reader->state ?: state;
	memcpy(reader->body + number * INDEX_PAGE, stored, INDEX_PAGE);
	reader->loaded[number] = true;
}

const uint8_t *index_reader_body(struct index_reader *reader, size_t at, size_t bytes)
{
	for (size_t page = at / INDEX_PAGE; page * INDEX_PAGE < at + bytes; page++)
		if (!reader->loaded[page])
			load_page(reader, page);
	return reader->body + at;
}
