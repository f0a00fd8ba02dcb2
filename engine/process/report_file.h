/*
 * The file of --stats or --html. It is opened at the start, so that a long capture does not end in
 * a bad path, and emptied only when the report is ready. For the control thread.
 */
#ifndef RCAP_ENGINE_PROCESS_REPORT_FILE_H
#define RCAP_ENGINE_PROCESS_REPORT_FILE_H

#include <stdio.h>

#include "engine/session.h"

/* Fails if the file holds a capture, a capture's index or sidecar, or anything else but text. */
int report_file_check(const char *path, struct error *err);

/*
 * Call it before the session starts and again after: the first leaves *fd at -1 if the user whom
 * the session becomes can open the file. A NULL path does nothing, and "-" is standard output.
 */
int report_file_open(const char *path, const struct session *session, int *fd, struct error *err);

/* Whether it is "-", /dev/stderr, /dev/fd/3 or the like. Those are added to, and not emptied. */
bool report_file_is_descriptor(const char *path);

/*
 * Empties the file, and returns a stream to write the report to. It takes over fd even on failure.
 */
FILE *report_file_begin(int fd, const char *path, struct error *err);
/* Closes the stream, and fails if anything written to it did not arrive. */
int report_file_end(FILE *stream, const char *path, struct error *err);

#endif
