#include "format/index/index.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <zlib.h>

_Static_assert(sizeof(struct index_part) == 104 && sizeof(struct index_group) == 32 &&
		       sizeof(struct index_block) == 12,
	       "these sizes are part of the format");

struct body_layout body_layout_of(uint32_t version, size_t blocks)
{
	struct body_layout layout = { .row_bytes = ROUND_UP(blocks, 8) / 8 };

	layout.rows = version == 1 ? ROW_FRAGMENT : INDEX_ROWS;
	layout.groups = ROUND_UP(blocks, GROUP_BLOCKS) / GROUP_BLOCKS;
	layout.groups_at = layout.rows * layout.row_bytes;
	layout.blocks_at = layout.groups_at + layout.groups * sizeof(struct index_group);
	layout.pages =
		ROUND_UP(layout.blocks_at + blocks * sizeof(struct index_block), INDEX_PAGE) /
		INDEX_PAGE;
	return layout;
}

uint32_t part_checksum(uint32_t previous, const struct index_part *part)
{
	return (uint32_t)crc32(previous, (const uint8_t *)part + sizeof(part->checksum),
			       sizeof(*part) - sizeof(part->checksum));
}

/* It starts from the part's checksum and the page's number, so a page from elsewhere fails. */
uint32_t page_checksum(const struct index_part *part, size_t number, const uint8_t *page)
{
	return (uint32_t)crc32((uint32_t)(part->checksum + number), page, INDEX_PAGE);
}

struct content_sample content_sample_of(uint64_t offset, const uint8_t *data, size_t bytes)
{
	uint32_t kept = (uint32_t)MIN(bytes, CONTENT_SAMPLE_BYTES_MAX);

	return (struct content_sample){ offset, kept, (uint32_t)crc32(0, data, kept) };
}

struct content_sample content_sample_read(const struct input_handle *file, uint64_t offset,
					  size_t bytes)
{
	uint8_t data[CONTENT_SAMPLE_BYTES_MAX];
	ssize_t got = file->ops->read_at(file, data, MIN(bytes, sizeof(data)), offset);

	return content_sample_of(offset, data, (size_t)MAX(got, 0));
}

bool index_path(char path[PATH_MAX], const char *capture)
{
	errno = ENAMETOOLONG;
	return snprintf(path, PATH_MAX, "%.*s" INDEX_SUFFIX, (int)finished_name_length(capture),
			capture) < PATH_MAX;
}

bool index_fd_is_live(int fd)
{
	struct flock lock = { .l_type = F_RDLCK };

	return !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

bool index_is_live(const char *capture)
{
	char path[PATH_MAX];

	return index_path(path, capture) && input_is_locked(path, index_fd_is_live);
}
