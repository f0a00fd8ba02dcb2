/*
 * The index of a capture as it lies on disk; docs/recall.md is the specification. Any thread may
 * call.
 *
 * A capture is cut into blocks of about 16 kB of records. Each block has a Bloom filter of its
 * packets' keys: addresses, ports and so on. A segment stores the filters of up to 4,096 blocks as
 * a bit matrix, with a column for each block, and row by row. So a search reads only the few rows
 * that its keys hash to. It may get a block that has no match, but never misses one that has.
 *
 * The file is a header, segments, and a seal that ties it to the finished capture.
 */
#ifndef RCAP_FORMAT_INDEX_INDEX_H
#define RCAP_FORMAT_INDEX_INDEX_H

#include <limits.h>

#include "base/clock.h"
#include "format/input.h"

#define INDEX_MAGIC "rcapidx\n"
#define INDEX_SUFFIX ".rcapidx"

enum {
	INDEX_VERSION = 2,
	GROUP_BLOCKS = 64, /* a word of each row */
	SEGMENT_GROUPS = 64,
	SEGMENT_BLOCKS = SEGMENT_GROUPS * GROUP_BLOCKS,
	INDEX_PAGE = 512, /* of a segment's body; its checksum follows it */
	INDEX_PAGE_STORED = INDEX_PAGE + 4,
	CONTENT_SAMPLE_BYTES_MAX = 1024,
};

enum {
	ROW_BITS = 10,
	ROW_STRUCTURE = 1 << ROW_BITS, /* the block describes a section or an interface */
	ROW_UNKEYED,		       /* it has a packet whose keys are unknown */
	ROW_NOT_IP,
	ROW_IPV4,
	ROW_IPV6,
	/* Version 1 lacks these three. */
	ROW_FRAGMENT, /* it has an IP fragment */
	ROW_TUNNEL,   /* it has a tunnel, and the keys of what is inside */
	ROW_OPAQUE,   /* it has what may be a tunnel or part of one, and its keys do not tell all */
	INDEX_ROWS,
};

struct index_header {
	char magic[8];
	uint32_t version, reserved;
};

/* The checksum of some of the capture's bytes. It shows that an index belongs to this capture. */
struct content_sample {
	uint64_t offset;
	uint32_t bytes, checksum;
};

enum part_kind { PART_SEGMENT = 1, PART_SEAL };

/* Offsets count decompressed bytes. */
struct segment_head {
	uint64_t start, end;
	struct entry_point end_entry;
	uint64_t packets;
	uint64_t oldest_ns;
	uint64_t newest_ns; /* in the file so far */
	struct content_sample content_samples[2];
	uint32_t blocks;
	uint32_t link_kinds; /* the link_kind_bit() of its keyed packets */
};

/* The capture as it was when the index was finished. */
struct index_seal {
	uint64_t inode, size_bytes, modified_ns;
	uint64_t complete; /* 1 if no packet and no flaw follows the last segment */
};

/* The head of a segment, or the seal. */
struct index_part {
	uint32_t checksum; /* of the rest, continued from the part before */
	uint32_t kind;
	union {
		struct segment_head segment;
		struct index_seal seal;
	};
};

/* For GROUP_BLOCKS blocks: their span of time, and where decompression can begin for them. */
struct index_group {
	uint64_t oldest_ns, newest_ns;
	struct entry_point entry;
};

struct index_block {
	uint64_t newest_before_ns; /* a merge orders a file's packets by this running maximum */
	uint32_t offset;	   /* from the segment's start */
} __attribute__((packed));

/* A body holds the rows, then the groups, then the blocks. */
struct body_layout {
	size_t row_bytes, groups_at, blocks_at;
	size_t rows, groups, pages;
};

#define BODY_PAGES_MAX \
	((INDEX_ROWS * SEGMENT_BLOCKS / 8 + SEGMENT_GROUPS * sizeof(struct index_group) + \
	  SEGMENT_BLOCKS * sizeof(struct index_block)) / \
		 INDEX_PAGE + \
	 1)

struct body_layout body_layout_of(uint32_t version, size_t blocks);

uint32_t part_checksum(uint32_t previous, const struct index_part *part);
uint32_t page_checksum(const struct index_part *part, size_t number, const uint8_t *page);

/* Of the first CONTENT_SAMPLE_BYTES_MAX bytes at most. */
struct content_sample content_sample_of(uint64_t offset, const uint8_t *data, size_t bytes);
/* As content_sample_of(), from a file; shorter if that ends or fails. */
struct content_sample content_sample_read(const struct input_handle *file, uint64_t offset,
					  size_t bytes);

static inline uint64_t modified_ns(const struct stat *status)
{
	return timespec_to_ns(status->st_mtim);
}

/* An open capture's index already has the name that goes with the finished one. False: too long. */
bool index_path(char path[PATH_MAX], const char *capture);

/* Whether some process is still adding to the index. */
bool index_fd_is_live(int fd);
bool index_is_live(const char *capture);

#endif
