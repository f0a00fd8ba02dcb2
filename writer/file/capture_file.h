/*
 * One pcap, pcapng or flow file, compressed or not, from its header to its close. It keeps its
 * sink's counts true: after a failure the file ends on a whole record, and what is not in it is
 * lost. For one thread.
 */
#ifndef RCAP_WRITER_FILE_CAPTURE_FILE_H
#define RCAP_WRITER_FILE_CAPTURE_FILE_H

#include "base/net/link.h"
#include "format/compress/compress.h"
#include "format/index/builder.h"
#include "format/pcap/extract.h"
#include "format/pcap/pcapng.h"
#include "writer/file/backlog.h"
#include "writer/file/disk.h"

/* What all the files of an output have in common. The pointers are borrowed. */
struct file_format {
	enum encoding encoding;
	bool flows; /* it holds flow lines and no header; see writer/flow/lines.h */
	bool compress;
	bool index;  /* each file gets an index */
	bool framed; /* compressed in independent frames, as an indexed file always is */
	uint32_t snaplen;
	const struct link_table *links;
	const char *filter;	 /* for pcapng's metadata, or NULL */
	struct extract *extract; /* with -r; else NULL */
};

/* A point in the file at which a record ends. */
struct file_mark {
	uint64_t bytes, packets;
	uint64_t newest_ns; /* of the packets before it */
	uint32_t checksum;  /* of its zstd frame, up to here */
	bool ends_frame;    /* with padding */
};

struct capture_file {
	const struct file_format *format;
	struct compressor *compressor; /* borrowed, or NULL */
	struct index_builder *index;   /* the same */
	struct file_mark taken;	       /* all that it was given */
	struct file_mark whole;	       /* the last mark known to be in the file */
	uint64_t plain_bytes;	       /* taken, before compression */
	uint64_t frame_start;
	bool has_header;
	unsigned links_described;
	const struct annotation *last_block;
	const struct annotation *last_statistics; /* in this file or an earlier one */
	struct file_mark confirmed; /* the last that the device is known to have taken */
	struct file_mark in_flight; /* the next, if writeback has been started for it */
	uint64_t writeback_ns;	    /* when that last began, or the cache was last seen clean */
	struct backlog backlog;	    /* of a pipe */
	struct disk disk;
};

/* These return 0 or -errno. After a failure the file takes nothing more. */

/* Writes nothing yet. See disk_start(). */
int capture_file_start(struct capture_file *file, int fd, bool ours, struct sink *sink);
/* Writes the header if it is missing, and any interfaces and annotations that are new. */
int capture_file_describe(struct capture_file *file);
/* Takes the whole span, which holds at most FRAME_INPUT_MAX if the file is compressed. */
int capture_file_write(struct capture_file *file, struct span span);
/* Writes a block that holds no packet. */
int capture_file_write_block(struct capture_file *file, void *block, size_t bytes);
int capture_file_flush(struct capture_file *file);
/* Call it often. It checks in the background that the device took what the page cache did. */
int capture_file_confirm(struct capture_file *file, uint64_t now_ns);
/* The last write: it completes the file, flushes it and waits for the device. */
int capture_file_finish(struct capture_file *file);

/* How much input is sure to fit before the offset where the frame should end. */
size_t capture_file_frame_room(const struct capture_file *file);
/* The bytes that it takes to end the frame, if that is due; or 0. */
size_t capture_file_padding(const struct capture_file *file);
/* Writes that padding, and so begins a new frame. */
int capture_file_pad(struct capture_file *file);

/* Seals the index of a whole file that has packets, and removes any other. */
int capture_file_seal_index(struct capture_file *file, bool whole, struct error *err);

/* Before a close. If it is a pipe whose reader has gone, what that left unread is lost. */
void capture_file_leave_pipe(struct capture_file *file);

/* Moves the file's packets from written to lost. */
void capture_file_disown(struct capture_file *file);

/* As span_take(), for the records of this format. */
struct span file_format_take(const struct file_format *format, struct span *span,
			     struct span_limit limit);
/* Builds the pcap header or the pcapng section block, and returns its size. */
size_t file_format_header(const struct file_format *format, uint8_t block[PCAPNG_BLOCK_MAX]);
/* At least what capture_file_describe() writes to a new file. */
size_t file_format_header_bytes(const struct file_format *format);

#endif
