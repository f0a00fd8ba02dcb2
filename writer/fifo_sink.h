/*
 * A FIFO that readers may open, leave and open again; each gets a capture of its own, from its
 * header on. Packets that come while there is no reader are counted as lost.
 */
#ifndef RCAP_WRITER_FIFO_SINK_H
#define RCAP_WRITER_FIFO_SINK_H

#include "writer/capture_file.h"

/* Makes the FIFO if it is missing, and checks that it can be written. */
int fifo_prepare(const char *path, struct error *err);

/* Copies the path and the format. */
struct sink *fifo_sink_open(const char *path, const struct file_format *format,
			    const struct notifier *notifier, struct error *err);

#endif
