/*
 * For each segment, a bitmap of candidate blocks starts as those within the window of time. Each
 * row that a key hashes to is ANDed into it; the keys of a clause, and the terms, are ORed. Blocks
 * with packets that have no keys are always candidates. Adjacent candidates are joined into one
 * extent.
 */
#include "format/index/search.h"

#include <stdlib.h>

#include "base/array.h"
#include "format/index/ahead.h"

/* Bounds the memory. Past it, the last extent grows instead. */
enum { EXTENTS_MAX = 1 << 18 };

/* A bit for each block of the present segment. */
struct blocks {
	uint64_t words[SEGMENT_GROUPS];
};

/* Keeps the blocks that have this row set. Returns whether any is left. */
static bool keep_row(struct index_reader *index, struct blocks *blocks, unsigned row)
{
	size_t bytes = index->layout.row_bytes;
	const uint8_t *bits = index_reader_body(index, row * bytes, bytes);
	uint64_t left = 0;

	for (size_t i = 0; i < index->layout.groups; i++)
		left |= blocks->words[i] &= load64(bits + i * sizeof(uint64_t));
	return left;
}

static void add_blocks(struct blocks *blocks, const struct blocks *more)
{
	for (size_t i = 0; i < SEGMENT_GROUPS; i++)
		blocks->words[i] |= more->words[i];
}

static void add_row(struct index_reader *index, struct blocks *blocks, struct blocks among,
		    unsigned row)
{
	keep_row(index, &among, row);
	add_blocks(blocks, &among);
}

/* Keeps the blocks that may have one of the clause's keys. Returns whether any is left. */
static bool keep_clause(struct index_reader *index, struct blocks *blocks,
			const struct clause *clause)
{
	struct blocks kept = { 0 };
	bool any = false;

	for (unsigned key = 0; key < clause->count; key++) {
		uint64_t hash = key_hash(clause->kind, clause->first + key);
		struct blocks with_key = *blocks;
		bool left = true;

		for (unsigned i = 0; left && i < key_row_count(clause->kind); i++)
			left = keep_row(index, &with_key, key_row(hash, i));
		add_blocks(&kept, &with_key);
		any |= left;
	}
	*blocks = kept;
	return any;
}

static struct blocks match_terms(struct index_reader *index, const struct blocks *among,
				 const struct index_query *query)
{
	struct blocks found = { 0 };

	if (query->opens_tunnels && index->layout.rows <= ROW_TUNNEL)
		return *among;
	if (query->opens_tunnels)
		add_row(index, &found, *among, ROW_OPAQUE);
	add_row(index, &found, *among, ROW_UNKEYED);
	for (size_t i = 0; i < query->term_count; i++) {
		const struct clauses *term = &query->terms[i];
		struct blocks blocks = *among;
		bool left;

		/* Such a fragment is in an opaque block, or in that of its first. */
		if (query->opens_tunnels && term->fragment && term->family_row == ROW_IPV4)
			continue;
		left = keep_row(index, &blocks, term->family_row);
		if (left && term->fragment && index->layout.rows > ROW_FRAGMENT)
			left = keep_row(index, &blocks, ROW_FRAGMENT);
		if (left && term->inner)
			left = keep_row(index, &blocks, ROW_TUNNEL);
		for (unsigned j = 0; left && j < term->count; j++)
			left = keep_clause(index, &blocks, &term->all[j]);
		add_blocks(&found, &blocks);
	}
	return found;
}

static struct index_group group_at(struct index_reader *index, size_t number)
{
	size_t at = index->layout.groups_at + number * sizeof(struct index_group);
	struct index_group group;

	memcpy(&group, index_reader_body(index, at, sizeof(group)), sizeof(group));
	return group;
}

static struct index_block block_at(struct index_reader *index, size_t number)
{
	size_t at = index->layout.blocks_at + number * sizeof(struct index_block);
	struct index_block block;

	memcpy(&block, index_reader_body(index, at, sizeof(block)), sizeof(block));
	return block;
}

static struct blocks find_candidates(struct index_reader *index, const struct index_query *query,
				     bool *may_match)
{
	const struct segment_head *head = &index->part.segment;
	struct blocks all = { 0 }, found = { 0 };
	bool any = false;

	for (size_t i = 0; i < index->layout.groups; i++) {
		all.words[i] = batch_mask(head->blocks - (unsigned)i * GROUP_BLOCKS);
		if (!window_meets(query->window, head->oldest_ns, head->newest_ns))
			continue;
		if (window_is_set(query->window)) {
			struct index_group group = group_at(index, i);

			if (!window_meets(query->window, group.oldest_ns, group.newest_ns))
				continue;
		}
		found.words[i] = all.words[i];
		any = true;
	}
	/* The terms hold only for the link types that the filter was compiled for. */
	if (any && query->link_kinds && !(head->link_kinds & ~query->link_kinds))
		found = match_terms(index, &found, query);
	for (size_t i = 0; i < SEGMENT_GROUPS; i++)
		*may_match |= found.words[i] != 0;
	add_row(index, &found, all, ROW_STRUCTURE);
	return found;
}

static void add_extent(struct index_reader *index, struct excerpt *excerpt, struct extent extent)
{
	struct extent *last = excerpt->count ? &excerpt->extents[excerpt->count - 1] : NULL;

	if (extent.end <= extent.start || extent.entry.offset > extent.start ||
	    (last && extent.start < last->end))
		index->state = INDEX_DAMAGED;
	else if (last && (last->end == extent.start || excerpt->count == EXTENTS_MAX))
		last->end = extent.end;
	else if (!ARRAY_APPEND(excerpt->extents, excerpt->count, excerpt->capacity, extent))
		index->state = INDEX_UNREADABLE;
}

static void add_block(struct index_reader *index, struct excerpt *excerpt, size_t number)
{
	const struct segment_head *head = &index->part.segment;
	struct index_block block = block_at(index, number);
	struct extent extent = { .start = head->start + block.offset,
				 .end = head->end,
				 .entry = group_at(index, number / GROUP_BLOCKS).entry,
				 .newest_before_ns = block.newest_before_ns };

	if (number + 1 < head->blocks)
		extent.end = head->start + block_at(index, number + 1).offset;
	add_extent(index, excerpt, extent);
}

static void note_entries(struct index_reader *index, struct excerpt *excerpt)
{
	for (size_t i = 0; i < index->layout.groups; i++)
		if (!ARRAY_APPEND(excerpt->entries, excerpt->entry_count, excerpt->entry_capacity,
				  group_at(index, i).entry))
			index->state = INDEX_UNREADABLE;
}

enum index_state excerpt_narrow(struct excerpt *excerpt, const struct input *input,
				const struct index_query *query)
{
	struct index_reader index;
	const struct segment_head *head = &index.part.segment;
	bool is_remote = input_is_remote(input);

	excerpt->oldest_ns = TIME_NEVER;
	if (is_remote)
		ahead_of_search(input, query);
	index_reader_open(&index, input);
	while (index_reader_next(&index)) {
		struct blocks found = find_candidates(&index, query, &excerpt->may_match);

		if (is_remote)
			ahead_of_blocks(&index, found.words);
		if (is_remote && input->decompressor)
			note_entries(&index, excerpt);
		for (size_t i = 0; i < SEGMENT_GROUPS; i++)
			for (uint64_t word = found.words[i]; word; word &= word - 1)
				add_block(&index, excerpt,
					  i * GROUP_BLOCKS + (size_t)__builtin_ctzll(word));
		excerpt->covered_bytes = head->end;
		excerpt->packets += head->packets;
		excerpt->oldest_ns = MIN(excerpt->oldest_ns, head->oldest_ns);
		excerpt->newest_ns = head->newest_ns;
	}
	excerpt->may_match |= !index.complete;
	/* Whatever follows the last segment has to be scanned. */
	if (!index.state && (!index.complete || query->wants_tail))
		add_extent(
			&index, excerpt,
			(struct extent){ head->end, UINT64_MAX, head->end_entry, head->newest_ns });
	index_reader_close(&index);
	excerpt->narrowed = true;
	excerpt->outdated = query->opens_tunnels && query->link_kinds && index.version == 1;
	for (size_t i = 0; i < query->term_count; i++)
		excerpt->outdated |= query->terms[i].fragment && index.version == 1;
	if (index.state)
		excerpt_destroy(excerpt);
	return index.state;
}

void excerpt_destroy(struct excerpt *excerpt)
{
	free(excerpt->extents);
	free(excerpt->entries);
	*excerpt = (struct excerpt){ 0 };
}

static void begin_reading(struct excerpt *excerpt, struct input *input)
{
	excerpt->has_begun = true;
	if (!input_is_remote(input))
		return;
	if (excerpt->narrowed)
		ahead_of_extents(input, excerpt->extents, excerpt->count, excerpt->entries,
				 excerpt->entry_count);
	else
		input_expect(input, &(struct byte_range){ input->file_bytes, UINT64_MAX }, 1);
}

enum read_result excerpt_read(struct excerpt *excerpt, struct reader *reader, struct batch *batch,
			      struct error *err)
{
	enum read_result result = READ_ENDED;

	batch->count = 0;
	if (!excerpt->has_begun)
		begin_reading(excerpt, &reader->input);
	if (!excerpt->narrowed || excerpt->next)
		result = reader_read(reader, batch, err);
	while (result == READ_ENDED && excerpt->next < excerpt->count) {
		const struct extent *extent = &excerpt->extents[excerpt->next++];

		excerpt->newest_skipped_ns = extent->newest_before_ns;
		reader_seek(reader, *extent);
		result = reader_read(reader, batch, err);
	}
	return result;
}
