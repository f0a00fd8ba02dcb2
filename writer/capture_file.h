/*
 * One pcap or pcapng file, compressed or not, from its header to its close. It keeps its sink's
 * counts true: after a failure the file ends on a whole record, and what is not in it is lost.
 * For one thread.
 */
#ifndef RCAP_WRITER_CAPTURE_FILE_H
#define RCAP_WRITER_CAPTURE_FILE_H

#include "base/link.h"
#include "format/compress.h"
#include "writer/disk.h"

/* What all the files of an output have in common. The pointers are borrowed. */
struct file_format {
	enum encoding encoding;
	bool compress;
	uint32_t snaplen;
	const struct link_table *links;
	const char *filter; /* for pcapng's metadata, or NULL */
};

/* A place in the file at which a record ends. */
struct file_mark {
	uint64_t bytes, packets;
	uint64_t newest_ns; /* of the packets before it */
};

struct capture_file {
	const struct file_format *format;
	struct compressor *compressor; /* borrowed, or NULL */
	struct file_mark taken;	       /* all that it was given */
	struct file_mark whole;	       /* the last mark known to be in the file */
	bool has_header;
	unsigned links_described;
	struct disk disk;
};

/* These return 0 or -errno. After a failure the file takes nothing more. */

/* Writes nothing yet. See disk_start(). */
int capture_file_start(struct capture_file *file, int fd, bool ours, struct sink *sink);
/* Writes the header if it is missing, and describes any interfaces that are new. */
int capture_file_describe(struct capture_file *file);
/* Takes the whole span, which holds at most FRAME_INPUT_MAX if the file is compressed. */
int capture_file_write(struct capture_file *file, struct span span);
/* Writes a block that holds no packet. */
int capture_file_write_block(struct capture_file *file, void *block, size_t bytes);
int capture_file_flush(struct capture_file *file);
/* The last write: it completes the file and flushes it. */
int capture_file_finish(struct capture_file *file);

/* Moves the file's packets from written to lost. */
void capture_file_disown(struct capture_file *file);

/* At least what capture_file_describe() writes to a new file. */
size_t file_format_header_bytes(const struct file_format *format);

#endif
