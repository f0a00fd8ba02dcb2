#include "format/index/ahead.h"

#include <stdlib.h>

#define OPENING_BYTES MIB

static void mark_rows(const struct index_query *query, bool rows[ROW_STRUCTURE])
{
	for (size_t i = 0; i < query->term_count; i++)
		for (unsigned j = 0; j < query->terms[i].count; j++) {
			const struct clause *clause = &query->terms[i].all[j];

			for (unsigned key = 0; key < clause->count; key++) {
				uint64_t hash = key_hash(clause->kind, clause->first + key);

				for (unsigned k = 0; k < key_row_count(clause->kind); k++)
					rows[key_row(hash, k)] = true;
			}
		}
}

/* Where the pages are that hold these bytes of the present segment's body. */
static struct byte_range pages_of(const struct index_reader *index, size_t at, size_t bytes)
{
	size_t first = at / INDEX_PAGE, end = ROUND_UP(at + bytes, INDEX_PAGE) / INDEX_PAGE;

	return (struct byte_range){ index->body_at + first * INDEX_PAGE_STORED,
				    index->body_at + end * INDEX_PAGE_STORED };
}

static void expect(const struct input_handle *file, const struct byte_range *ranges, size_t count)
{
	file->ops->expect(file, ranges, count, EXPECT_LOOKUPS);
}

static void ahead_of_segment(const struct index_reader *index, const bool rows[ROW_STRUCTURE],
			     struct time_window window)
{
	const struct segment_head *head = &index->part.segment;
	const struct body_layout *layout = &index->layout;
	size_t count = 0, fixed_at = ROW_STRUCTURE * layout->row_bytes;
	struct byte_range ranges[ROW_STRUCTURE + 2];

	for (size_t i = 0; i < ARRAY_SIZE(head->content_samples); i++) {
		const struct content_sample *sample = &head->content_samples[i];

		ranges[i] = (struct byte_range){ sample->offset,
						 sample->offset + MIN(sample->bytes,
								      CONTENT_SAMPLE_BYTES_MAX) };
	}
	expect(&index->capture_file, ranges, ARRAY_SIZE(head->content_samples));
	for (size_t row = 0; row < ROW_STRUCTURE; row++)
		if (rows[row] && window_meets(window, head->oldest_ns, head->newest_ns))
			ranges[count++] =
				pages_of(index, row * layout->row_bytes, layout->row_bytes);
	/* The rows that are not of keys, the groups, and the block that has the file's header. */
	ranges[count++] = pages_of(index, fixed_at,
				   layout->blocks_at - fixed_at + 2 * sizeof(struct index_block));
	ranges[count++] =
		(struct byte_range){ index->next_at, index->next_at + sizeof(struct index_part) };
	expect(&index->file, ranges, count);
}

/* Each head says where the next is, so this takes one wait for each segment. */
void ahead_of_search(const struct input *input, const struct index_query *query)
{
	bool rows[ROW_STRUCTURE] = { false };
	struct index_reader index;

	mark_rows(query, rows);
	index_reader_open(&index, input);
	index.skips_samples = true;
	while (index_reader_next(&index))
		ahead_of_segment(&index, rows, query->window);
	index_reader_close(&index);
}

void ahead_of_blocks(const struct index_reader *index, const uint64_t words[SEGMENT_GROUPS])
{
	const size_t block_bytes = sizeof(struct index_block);
	struct byte_range ranges[SEGMENT_GROUPS];
	size_t count = 0;

	for (size_t i = 0; i < SEGMENT_GROUPS; i++)
		if (words[i]) /* a block ends where the next begins */
			ranges[count++] = pages_of(
				index, index->layout.blocks_at + i * GROUP_BLOCKS * block_bytes,
				(GROUP_BLOCKS + 1) * block_bytes);
	expect(&index->file, ranges, count);
}

/* For the caller to free; or NULL. */
static struct byte_range *ranges_of(const struct input *input, const struct extent *extents,
				    size_t count, const struct entry_point *entries,
				    size_t entry_count)
{
	struct byte_range *ranges = calloc(count + 1, sizeof(*ranges));
	size_t next = 0;

	for (size_t i = 0; ranges && i < count; i++) {
		ranges[i] = (struct byte_range){ extents[i].start, extents[i].end };
		if (!input->decompressor)
			continue;
		/* A member is read to its end, where its checksum is. */
		while (next < entry_count && entries[next].offset < extents[i].end)
			next++;
		ranges[i].start = extents[i].entry.file_offset;
		ranges[i].end = next < entry_count ? entries[next].file_offset : UINT64_MAX;
	}
	return ranges;
}

void ahead_of_extents(struct input *input, const struct extent *extents, size_t count,
		      const struct entry_point *entries, size_t entry_count)
{
	struct byte_range *ranges = ranges_of(input, extents, count, entries, entry_count);

	if (ranges)
		input_expect(input, ranges, count);
	free(ranges);
}

void ahead_of_opening(const struct input *input, const struct extent *extents, size_t count,
		      const struct entry_point *entries, size_t entry_count)
{
	struct byte_range *ranges = ranges_of(input, extents, count, entries, entry_count);
	uint64_t left_bytes = OPENING_BYTES;
	size_t taken = 0;

	for (; ranges && taken < count && left_bytes; taken++) {
		uint64_t bytes = MIN(ranges[taken].end - ranges[taken].start, left_bytes);

		ranges[taken].end = ranges[taken].start + bytes;
		left_bytes -= bytes;
	}
	expect(&input->handle, ranges, taken);
	free(ranges);
}
