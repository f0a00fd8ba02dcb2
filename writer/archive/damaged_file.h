/*
 * NAME.damaged keeps the bytes of a capture that recovery could not read, so that nothing is
 * destroyed. docs/outputs.md gives its format. For the recovery thread.
 */
#ifndef RCAP_WRITER_ARCHIVE_DAMAGED_FILE_H
#define RCAP_WRITER_ARCHIVE_DAMAGED_FILE_H

#include <sys/types.h>

#include "format/pcap/salvage.h"

/* Adds the capture's holes to the file, and syncs it. Returns 0, or -errno and adds nothing. */
int damaged_file_add(const char *path, mode_t mode, int capture_fd, const struct salvage *found);

#endif
