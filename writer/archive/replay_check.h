/*
 * Keeps a replay out of a live recording. Its files would pass for the newest there, so retention
 * would remove the real ones first, and every search would find the sample's packets.
 */
#ifndef RCAP_WRITER_ARCHIVE_REPLAY_CHECK_H
#define RCAP_WRITER_ARCHIVE_REPLAY_CHECK_H

#include "base/error.h"

/* Fails if an output under the directory has a newest file that no replay finished. */
int replay_check_directory(const char *directory, struct error *err);

#endif
