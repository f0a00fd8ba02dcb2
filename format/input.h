/*
 * A window on a file's bytes, with gzip and zstd undone. The compression is recognised by content,
 * whatever the name. A parser takes records from the front of the window, and calls input_fill()
 * when it needs more. The caller owns the struct, and one thread at a time may use it.
 *
 * An "offset" counts decompressed bytes, unless its name says "file". A "member" is a gzip member
 * or a zstd frame: the smallest part that can be decompressed alone.
 */
#ifndef RCAP_FORMAT_INPUT_H
#define RCAP_FORMAT_INPUT_H

#include "base/error.h"
#include "format/input_table.h"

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
	/* For one of very many files: small reads, and a named file is open only during them. */
	INPUT_FRUGAL,
	/*
	 * May be ORed with either, for a file that is still being written. It is read up to the
	 * size that it had when opened, and is found again if it loses its ".part".
	 */
	INPUT_GROWING,
};

/* The start of a zstd frame or a gzip member. */
struct entry_point {
	uint64_t file_offset, offset; /* in the file, and decompressed */
};

/* A run of whole records that the index has picked out, by their decompressed offsets. */
struct extent {
	uint64_t start, end;
	struct entry_point entry;  /* at or before the start */
	uint64_t newest_before_ns; /* the latest stamp in the file before the start */
};

struct input {
	const uint8_t *at, *end; /* the window; PACKET_SLACK more bytes are readable */
	const char *name;	 /* borrowed */
	struct input_handle handle;
	bool regular;
	uint64_t size_bytes;	  /* of a regular file, when it was opened */
	uint64_t file_bytes;	  /* how far the file has been read */
	uint64_t end_offset;	  /* of the window's end, in the decompressed stream */
	struct entry_point entry; /* the last one passed */
	bool torn;		  /* it failed because the file ends inside a record or member */

	/* The rest is for input.c. */
	size_t read_bytes;
	uint64_t stop_offset;	      /* the end of the extent */
	uint64_t decompressed_offset; /* how far the decompressor has come */
	size_t kept_bytes_max;
	bool growing, has_sought, has_stream;
	bool saves_memory;
	bool must_restart; /* at next_entry */
	struct entry_point next_entry;
	bool unverified; /* packets were taken from a member whose checksum is still to come */
	bool reopens;	 /* for each read; the name must then keep to this version: */
	dev_t device;
	ino_t inode;
	uint8_t *buffer;
	struct decompressor *decompressor;
};

/* "-" is standard input. Blocks until the first bytes have come. Close it even after a failure. */
int input_open(struct input *input, const char *path, unsigned manner, struct error *err);
void input_close(struct input *input);

/*
 * Gives a handle for reading a named regular file at any offset. Close it before the input. Returns
 * 0, or -1 with errno: ESTALE if the name now leads to another file.
 */
int input_reopen(const struct input *input, struct input_handle *handle);
/* The length of the name without the ".part" of a file that is still being written. */
size_t finished_name_length(const char *path);

static inline bool has_unfinished_name(const char *path)
{
	return path[finished_name_length(path)];
}

/* Whether each read waits for a network, so that it pays to say what will be read. */
static inline bool input_is_remote(const struct input *input)
{
	return input_ops_for(input->name)->expect;
}

/* For a remote input: from now on, only these bytes of the file will be read, in order. */
void input_expect(struct input *input, const struct byte_range *ranges, size_t count);

/* Empties the window, and makes the extent all that is left of a named regular file. */
void input_seek(struct input *input, const struct extent *extent);

/* Adds to the window. Its bytes move, so pointers into it become invalid. */
enum read_result input_fill(struct input *input, struct error *err);
/* Adds what a small file has left, waiting briefly for a pipe. True if that is all of it. */
bool input_fill_to_end(struct input *input);
/*
 * A member's checksum comes at its end, so a search that stops early has not checked its packets.
 * This decompresses up to `most_bytes` more to reach that checksum. It destroys the window.
 */
int input_verify(struct input *input, uint64_t most_bytes, struct error *err);
/*
 * Makes a frugal zstd input free its decompressor between fills, and does nothing to any other.
 * Each fill then decompresses from the start of the frame again, so it takes more at a time. The
 * window moves.
 */
void input_save_memory(struct input *input);
/* An upper bound on the memory that it has touched so far. */
size_t input_memory_bytes(const struct input *input);
/* Blocks until input_fill() has something to do. */
void input_wait(const struct input *input);

static inline size_t input_bytes(const struct input *input)
{
	return (size_t)(input->end - input->at);
}

/* The offset of a byte that is in the window, or was taken from it since the last fill. */
static inline uint64_t input_offset_of(const struct input *input, const uint8_t *at)
{
	return input->end_offset - (uint64_t)(input->end - at);
}

static inline uint64_t input_offset(const struct input *input)
{
	return input_offset_of(input, input->at);
}

#endif
