/*
 * The file source. One file keeps its own order. Several are merged by time, and each is open only
 * while the merge is within its span. Any number may overlap, whatever the limit on descriptors. A
 * packet that several outputs of `rcap run` hold comes once.
 *
 * It has one queue, for worker 0. The main thread opens it, sets it up before the first receive,
 * and closes it.
 */
#ifndef RCAP_CAPTURE_FILE_FILES_H
#define RCAP_CAPTURE_FILE_FILES_H

#include "base/net/link.h"
#include "capture/file/directory.h"
#include "capture/file/recordings.h"
#include "capture/source.h"
#include "format/index/query.h"
#include "format/pcap/drops.h"
#include "format/pcap/extract.h"

/*
 * Checks that every file is a capture, finds those under each directory, and adds their interfaces
 * to the table. May block on a pipe. Borrows the table and the notifier. A damaged file gives its
 * whole records, and the others go on: see file_source_conclude().
 */
struct source *file_source_open(const char *const *paths, unsigned count, struct time_window window,
				struct file_choice choice, struct link_table *links,
				const struct notifier *notifier, struct error *err);

/* Once its queue has been let go of. Fails if something that it was given could not be read. */
int file_source_conclude(struct source *source, struct error *err);

/*
 * The filter cannot judge packets of this link's type, or those of them that have no direction.
 * They are still delivered, and the files that held any count as unread. For the worker, or before
 * it.
 */
void file_source_refuse_link(struct source *source, unsigned link, const char *reason);
void file_source_refuse_undirected(struct source *source, unsigned link, const char *reason);
/* Whether any input's format can tell a packet's direction. */
bool file_source_may_have_direction(struct source *source);
/* Whether its files are those of capture/file/remote.h, whose recorders must be kept apart. */
bool file_source_is_remote(struct source *source);

/* For an output to files, before the first receive. It lasts as long as the source. */
struct extract *file_source_extract(struct source *source, const struct extract_request *request,
				    struct error *err);

/* Each file that was named or found, in turn, and then NULL. Only regular ones have S_IFREG. */
const struct listed_file *file_source_input(struct source *source, size_t number);

/* It lasts as long as the source. */
struct file_facts {
	const char *path;
	unsigned recording;	   /* as in struct link */
	const struct drops *drops; /* as far as it was read; NULL unless they were kept */
};

/* Before the first receive: keeps what each capture states of its losses. */
int file_source_keep_drops(struct source *source, struct error *err);
/* The inputs that are captures. Once the queue has been let go of. */
size_t file_source_capture_count(struct source *source);
struct file_facts file_source_capture(struct source *source, size_t number);

/* None unless the choice keeps them apart. */
const struct recordings *file_source_recordings(struct source *source);

/* Given terms before the first receive, the source may leave out packets that meet none. */
struct index_query *file_source_query(struct source *source);
/* The link of the first packet under one of the paths, or of the first interface. */
uint16_t file_source_link(struct source *source, unsigned path);
/* Whether one of the paths led to a capture that could be opened. */
bool file_source_reads(struct source *source, unsigned path);
/* Whether an input's format lets an interface with finer stamps come further on. */
bool file_source_may_turn_nano(struct source *source);
/*
 * For an output that follows its inputs: whether any begins with stamps finer than microseconds. If
 * none does, the source warns when it meets such an interface further on.
 */
bool file_source_choose_nano(struct source *source);
/* Any thread may ask. The total is 0 if it cannot be known. */
void file_source_progress(struct source *source, uint64_t *read_bytes, uint64_t *total_bytes);

/* Before the start: outputs may get packets that are longer than the files' snap lengths. */
void file_source_expect_longer(struct source *source);

#endif
