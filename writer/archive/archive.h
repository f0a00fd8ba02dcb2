/*
 * The files of a rules-file output: DIRECTORY/NAME/NAME-<UTC start>-<sequence>.pcap, which sort by
 * name into time order and never collide. The open one ends in .part.
 */
#ifndef RCAP_WRITER_ARCHIVE_ARCHIVE_H
#define RCAP_WRITER_ARCHIVE_ARCHIVE_H

#include "writer/archive/volume.h"
#include "writer/file/file_sink.h"

/* One output's directory. The sinks of its queues share it, from their own threads. */
struct archive;

/*
 * Makes the directory and checks that files can be made there, but changes nothing in it. Takes a
 * reference to the volume.
 */
struct archive *archive_new(struct volume *volume, const char *name,
			    const struct retention_policy *policy, const struct notifier *notifier,
			    struct error *err);
/* After its sinks. */
void archive_free(struct archive *archive);

struct volume *archive_volume(const struct archive *archive);
/* Fails if the disk cannot give its floor. Call it once all outputs have their archives. */
int archive_check_floor(struct archive *archive, struct error *err);
/* Whether a few large writes would fit. Removes old files for them if there is a floor. */
bool archive_has_room(struct archive *archive);

/*
 * Ignores the configuration's path and descriptor, and takes from its policy only the age. Sinks
 * are started in the order of their making, when no sink of an earlier archive of this name is
 * open. Unless it is a replay, a failing disk never fails the sink: it counts the loss, says so,
 * and resumes when it can. Recovered files reach `closed` on another thread.
 */
struct sink *archive_sink_new(struct archive *archive, int queue,
			      const struct file_sink_config *config, struct error *err);

#endif
