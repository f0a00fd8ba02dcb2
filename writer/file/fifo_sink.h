/*
 * A FIFO that readers may open, leave and open again; each gets a capture of its own, from its
 * header on. A packet is written once a reader has read it. Those that come while there is no
 * reader are lost, and so are those that a reader leaves unread.
 */
#ifndef RCAP_WRITER_FILE_FIFO_SINK_H
#define RCAP_WRITER_FILE_FIFO_SINK_H

#include "writer/file/capture_file.h"
#include "writer/file/fifo.h"

/* Copies the format, which is not compressed. Borrows the path and the group (or NULL). */
struct sink *fifo_sink_new(const char *path, const char *group, const struct file_format *format,
			   const struct notifier *notifier, struct error *err);

#endif
