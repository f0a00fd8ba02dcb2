/*
 * The file sink of -w: one file, or a series that is named as tcpdump names it and that --keep may
 * limit. Its writer owns it (writer/sink.h).
 */
#ifndef RCAP_WRITER_FILE_PATH_SINK_H
#define RCAP_WRITER_FILE_PATH_SINK_H

#include "writer/file/file_sink.h"

/* Opens the first file. The path is copied; every other pointer must outlive the sink. */
struct sink *path_sink_open(const struct file_sink_config *config, struct error *err);

#endif
