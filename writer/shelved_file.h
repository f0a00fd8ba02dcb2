/* One capture in an output's directory that is not being written, with the files beside it. */
#ifndef RCAP_WRITER_SHELVED_FILE_H
#define RCAP_WRITER_SHELVED_FILE_H

#include <sys/queue.h>

#include "writer/archive_name.h"
#include "writer/file_record.h"

struct shelved_file {
	TAILQ_ENTRY(shelved_file) link;
	struct archive_name name;
	bool unfinished;	    /* it still ends in .part */
	uint64_t bytes, disk_bytes; /* with the files beside it */
	uint64_t written_ns;
	enum { RECORD_UNREAD, RECORD_KNOWN, RECORD_UNWRITTEN } record_state;
	struct file_record record;
};

TAILQ_HEAD(shelved_files, shelved_file);

/* The prefix is DIRECTORY/NAME/NAME throughout. */

/* Brings its sizes and time up to date. False with errno: ENOENT if the capture is gone. */
bool shelved_file_measure(struct shelved_file *file, const char *prefix);
/* The stamp of its first packet, or failing that the time in its name; 0 if it is empty. */
uint64_t shelved_file_first_ns(struct shelved_file *file, const char *prefix);
/* Syncs it, writes its record and renames it. Returns 0 or -errno. */
int shelved_file_finish(struct shelved_file *file, const char *prefix, int fd);
/* Writes the record again, if the disk had no room for it. False if it still has none. */
bool shelved_file_mend(struct shelved_file *file, const char *prefix);
/* Returns 0 or -errno. */
int shelved_file_remove(const struct shelved_file *file, const char *prefix);

/* Keeps the list in order of sequence. */
void shelved_files_insert(struct shelved_files *files, struct shelved_file *file);

struct listing {
	struct shelved_files files; /* by sequence; the caller frees each */
	struct archive_name newest; /* of any file with one of rcap's names */
	unsigned strangers;	    /* files with such a name that rcap cannot vouch for */
};

/*
 * Without `in_charge` it only finds the newest name. With it, it also removes records and indexes
 * that have outlived their captures. Returns 0 or -errno; the files are the caller's either way.
 */
int shelved_files_list(const char *prefix, bool in_charge, struct listing *listing);

#endif
