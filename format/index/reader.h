/*
 * Reads an index segment by segment. It checks each part and page against its checksum, and the
 * index against the capture, so that a damaged or stale index cannot hide packets. The caller owns
 * the struct, and one thread at a time may use it.
 */
#ifndef RCAP_FORMAT_INDEX_READER_H
#define RCAP_FORMAT_INDEX_READER_H

#include "format/index/index.h"

enum index_state {
	INDEX_SOUND,
	INDEX_MISSING,
	INDEX_UNREADABLE,
	INDEX_OTHER_VERSION,
	INDEX_DAMAGED,
	INDEX_UNFINISHED,
	INDEX_STALE,
};

/* To follow "its index ". */
const char *index_state_text(enum index_state state);

struct index_reader {
	enum index_state state; /* once it is not sound, nothing that was read counts */
	uint32_t version;
	struct index_part part; /* the present segment */
	struct body_layout layout;
	bool complete;	    /* after the last segment: they cover every packet */
	bool skips_samples; /* set by a caller that only looks ahead, and trusts nothing it reads */

	struct input_handle file, capture_file;
	bool live;	 /* some process is still adding to the index */
	bool only_grows; /* rcap has not finished the capture, so growth does not mean an edit */
	uint64_t size_bytes, body_at, next_at;
	struct stat capture;
	bool loaded[BODY_PAGES_MAX];
	uint8_t *body;
};

/* Opens the index of the input, which is a named regular file. Close it whatever its state. */
void index_reader_open(struct index_reader *reader, const struct input *input);
void index_reader_close(struct index_reader *reader);

/* False after the last segment, which is when the state is final. */
bool index_reader_next(struct index_reader *reader);
/* Loads bytes of the segment's body. Eight more are readable, for loads of whole words. */
const uint8_t *index_reader_body(struct index_reader *reader, size_t at, size_t bytes);

#endif
