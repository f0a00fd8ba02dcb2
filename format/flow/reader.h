/*
 * Reads the records of a flow file, plain or compressed. Most searches want few of them, so it can
 * look for pieces of text first, and parse only the lines that have one. Any thread may call.
 */
#ifndef RCAP_FORMAT_FLOW_READER_H
#define RCAP_FORMAT_FLOW_READER_H

#include "base/error.h"
#include "base/flow/record.h"

/* Each takes a pass over the text, and with more it is quicker to parse it all. */
enum { NEEDLES_MAX = 8, NEEDLE_BYTES_MAX = 52 };

struct flow_reading {
	/* With none, every line is read. */
	char needles[NEEDLES_MAX][NEEDLE_BYTES_MAX];
	unsigned needle_count;
	/* Gets each record once, in no set order. It returns false to end the reading. */
	bool (*visit)(void *context, const struct flow_record *record);
	void *context;
};

/* Several threads can share a plain file, by the offsets at which its lines begin. */
struct flow_file_part {
	const char *path;
	uint64_t start, end; /* the part that starts at 0 has all of a compressed file */
	bool growing;	     /* it may end inside a line */
};

/* It goes on past a damaged line, and fails at the end. */
int flow_file_read(const struct flow_file_part *part, const struct flow_reading *reading,
		   struct error *err);

/* By its first line. The path is that of a regular file. */
bool is_flow_file(const char *path);

#endif
