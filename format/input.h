/* A window on a file's bytes, with gzip and zstd undone by content. For one thread at a time. */
#ifndef RCAP_FORMAT_INPUT_H
#define RCAP_FORMAT_INPUT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

#define INPUT_GAIN_ACCESS "use sudo, or join the group that owns the recording"

/* The most that may be left in the window when it is filled, and so the largest record. */
#define INPUT_KEEP_MAX (512 * KIB)

enum read_result {
	READ_FAILED = -1,
	READ_ENDED,
	READ_WAIT, /* a pipe has nothing yet: poll the descriptor */
	READ_MORE,
};

enum input_manner {
	INPUT_FAST,
	/* For one of very many: small reads, and a named file's descriptor only during them. */
	INPUT_FRUGAL,
	/* With either: a regular file ends where it did when opened, and may lose its ".part". */
	INPUT_GROWING,
};

/* The start of a zstd frame or a gzip member. */
struct entry_point {
	uint64_t file_offset, offset; /* in the file, and decompressed */
};

/* Whole records, by their decompressed offsets. */
struct extent {
	uint64_t start, end;
	struct entry_point entry; /* at or before the start */
	uint64_t newest_before_ns;
};

struct input {
	const uint8_t *at, *end; /* the window; PACKET_SLACK more bytes are readable */
	const char *name;	 /* borrowed */
	int fd;
	bool regular;
	uint64_t size_bytes;	  /* of a regular file, when it was opened */
	uint64_t file_bytes;	  /* how far the file has been read */
	uint64_t end_offset;	  /* of the window's end, in the decompressed stream */
	struct entry_point entry; /* the last one passed */
	bool torn;		  /* the failure was an end in the middle of something */

	size_t read_bytes;
	uint64_t stop_offset, decompressed_offset;
	size_t kept_bytes_max;
	bool growing, has_sought;
	bool saves_memory;
	bool must_restart; /* at next_entry */
	struct entry_point next_entry;
	bool unverified; /* something was used of a member whose checksum is still to come */
	bool reopens;	 /* then fd is -1, and the name must keep to this file: */
	dev_t device;
	ino_t inode;
	uint8_t *buffer;
	struct decompressor *decompressor;
};

/* "-" is standard input. Blocks until the first bytes have come. Close it even after a failure. */
int input_open(struct input *input, const char *path, unsigned manner, struct error *err);
void input_close(struct input *input);

/* Never waits for a FIFO's writer. Returns a descriptor, or -1 with errno. */
int open_for_reading(const char *path);
/* Another descriptor for a named regular file, or -1 with errno: ESTALE if it was replaced. */
int input_reopen(const struct input *input);
/* The length of the name without the ".part" of a file that is still being written. */
size_t finished_name_length(const char *path);

/* Empties the window, and makes the extent all that is left of a named regular file. */
void input_seek(struct input *input, const struct extent *extent);

/* Adds to the window, which moves: pointers into it die. */
enum read_result input_fill(struct input *input, struct error *err);
/* Adds what a small file has left, waiting briefly for a pipe. True if that is all of it. */
bool input_fill_to_end(struct input *input);
/*
 * For one that is read no further: decompresses up to this much more, to reach the checksum of what
 * has been used. The window is lost.
 */
int input_verify(struct input *input, uint64_t most_bytes, struct error *err);
/*
 * For a frugal input that is zstd, and nothing to any other. From now on it decompresses more
 * at a time and frees the decompressor in between, for as long as it is cheap to decompress up to
 * the same place again. The window moves.
 */
void input_save_memory(struct input *input);
/* What it has touched so far, at most. */
size_t input_memory_bytes(const struct input *input);
/* Blocks until input_fill() has something to do. */
void input_wait(const struct input *input);

static inline size_t input_bytes(const struct input *input)
{
	return (size_t)(input->end - input->at);
}

/* For a place in the window, or in what has been taken from it since it was filled. */
static inline uint64_t input_offset_of(const struct input *input, const uint8_t *at)
{
	return input->end_offset - (uint64_t)(input->end - at);
}

static inline uint64_t input_offset(const struct input *input)
{
	return input_offset_of(input, input->at);
}

#endif
