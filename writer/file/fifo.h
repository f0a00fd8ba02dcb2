/* Creates a FIFO in the file system, and sets who may read it. Any thread may call. */
#ifndef RCAP_WRITER_FILE_FIFO_H
#define RCAP_WRITER_FILE_FIFO_H

#include "base/error.h"

/*
 * Makes the FIFO if it is missing, and checks that it can be written. With a group, which may be
 * NULL, that group and the owner alone can then read it.
 */
int fifo_make(const char *path, const char *group, struct error *err);

#endif
